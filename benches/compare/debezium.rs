//! Debezium's outbox router on one Kafka Connect worker. It passes the JSON through unparsed.

use serde_json::Value;
use testbed::{Jvm, Port, Process, connect};

use crate::plan::Contender;
use crate::rig::{Rig, on_relay_host, relay_address, server_address};
use crate::stage::Stage;

const TUNED: &str = "
    extended.headers.enabled=false
    producer.override.compression.type=lz4
    producer.override.enable.idempotence=true
    producer.override.max.in.flight.requests.per.connection=5";

const FOR_RATE: &str = "
    max.batch.size=20000
    max.queue.size=100000
    poll.interval.ms=10
    producer.override.linger.ms=20
    producer.override.batch.size=524288";

const FOR_LATENCY: &str = "
    poll.interval.ms=1
    producer.override.linger.ms=0
    producer.override.retry.backoff.ms=2";

/// Starts the worker and, the first time, creates the connector. Later starts find it in Kafka.
pub fn launch(rig: &Rig, stage: &Stage, contender: Contender) -> Process {
    let is_first_start = !stage.world.dir.join("worker.properties").exists();
    let listener = format!("http://{}:{}", relay_address(), Port::reserve());
    let file = stage.world.dir.write("worker.properties", worker(rig, stage, contender, &listener));
    let java = connect::worker_command(Jvm::FullSpeed, &file);
    let process = Process::start("Kafka Connect", &mut on_relay_host(java));
    if is_first_start {
        let (url, config) = (format!("{listener}/connectors/outbox/config"), connector(stage, contender));
        connect::request(&process, "PUT", &url, Some(&config));
    }
    process
}

fn worker(rig: &Rig, stage: &Stage, contender: Contender, listener: &str) -> String {
    let (name, brokers, replicas) = (&stage.world.name, rig.kafka.bootstrap(), rig.brokers);
    let exactly_once = if contender.is_exactly_once() { "enabled" } else { "disabled" };
    connect::worker_properties(name, brokers, replicas, listener)
        + "exactly.once.source.support="
        + exactly_once
}

fn connector(stage: &Stage, contender: Contender) -> Value {
    let (name, slot, table) = (&stage.world.name, stage.world.slot(), stage.table);
    let (host, port) = (server_address(), stage.world.postgres.port());
    let exactly_once = if contender.is_exactly_once() { "required" } else { "requested" };
    let tuning = match contender {
        Contender::DebeziumRate | Contender::DebeziumAtLeastOnceRate => [TUNED, FOR_RATE].concat(),
        Contender::DebeziumLatency | Contender::DebeziumAtLeastOnceLatency => [TUNED, FOR_LATENCY].concat(),
        _ => String::new(),
    };
    let settings = format!(
        "connector.class=io.debezium.connector.postgresql.PostgresConnector
         exactly.once.support={exactly_once}
         database.hostname={host}
         database.port={port}
         database.user=postgres
         database.dbname=postgres
         topic.prefix={name}
         plugin.name=pgoutput
         slot.name={slot}
         publication.name={slot}
         publication.autocreate.mode=disabled
         table.include.list={table}
         snapshot.mode=no_data
         transforms=outbox
         transforms.outbox.type=io.debezium.transforms.outbox.EventRouter
         transforms.outbox.table.field.event.key=key
         transforms.outbox.route.by.field=type
         transforms.outbox.route.topic.replacement={name}.${{routedByValue}}
         {tuning}"
    );
    connect::connector_json(&settings)
}
