//! One Kafka Connect worker with Debezium's Postgres connector.

use std::path::Path;
use std::process::Command;

use serde_json::{Map, Value};

use crate::{Jvm, Process, http, wait_for};

/// The properties of a distributed worker whose group and topics are called `name`. Append to override.
pub fn worker_properties(name: &str, brokers: &str, replicas: usize, listener: &str) -> String {
    format!(
        "bootstrap.servers={brokers}
         listeners={listener}
         group.id={name}
         plugin.discovery=service_load
         key.converter=org.apache.kafka.connect.storage.StringConverter
         value.converter=org.apache.kafka.connect.storage.StringConverter
         config.storage.topic={name}.connect-config
         config.storage.replication.factor={replicas}
         offset.storage.topic={name}.connect-offsets
         offset.storage.replication.factor={replicas}
         offset.storage.partitions=1
         status.storage.topic={name}.connect-status
         status.storage.replication.factor={replicas}
         status.storage.partitions=1
        "
    )
}

pub fn worker_command(jvm: Jvm, properties: &Path) -> Command {
    let mut java = jvm.command(&["kafka", "debezium"]);
    java.args(["-Xmx2g", "org.apache.kafka.connect.cli.ConnectDistributed"]).arg(properties);
    java
}

/// Lines of `name=value` as a connector's JSON.
pub fn connector_json(settings: &str) -> Value {
    let pairs = settings.lines().filter_map(|line| line.trim().split_once('='));
    pairs.map(|(name, value)| (name.into(), value.into())).collect::<Map<_, _>>().into()
}

/// Repeats a request while the worker starts or rebalances, and returns the answer's body.
#[track_caller]
pub fn request(worker: &Process, method: &str, url: &str, body: Option<&Value>) -> String {
    wait_for(&format!("Kafka Connect to accept {method} {url}"), || {
        worker.assert_running();
        let response = http::request(method, url, body)?;
        assert_ne!(response.status, 400, "{}", response.body);
        (response.status < 300).then_some(response.body)
    })
}
