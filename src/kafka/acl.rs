//! The least that a relay must be allowed.

use std::collections::BTreeSet;

use crate::config::{Config, Delivery};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Acl {
    /// As `kafka-acls.sh` spells it: `topic` or `transactional-id`.
    pub resource: &'static str,
    pub name: String,
    pub is_prefix: bool,
    /// Read and Write each imply Describe.
    pub operations: &'static [&'static str],
}

impl Acl {
    pub fn needed(config: &Config, event_topics: &BTreeSet<String>) -> Vec<Self> {
        let topic = |name: String, is_prefix| Self {
            resource: "topic",
            name,
            is_prefix,
            operations: &["Write", "Read", "DescribeConfigs"],
        };
        let own = [config.checkpoint_topic(), config.held_topic()];
        let mut acls: Vec<_> =
            own.into_iter().chain(event_topics.clone()).map(|name| topic(name, false)).collect();
        if let Some((constant, _)) =
            config.passthrough.as_ref().and_then(|passthrough| passthrough.topic.split_once('{'))
        {
            let prefix = config.prefixed(constant);
            acls.push(if prefix.is_empty() { topic("*".into(), false) } else { topic(prefix, true) });
        }
        if config.kafka.delivery == Delivery::ExactlyOnce {
            let name = config.kafka_namespace();
            acls.push(Self { resource: "transactional-id", name, is_prefix: true, operations: &["Write"] });
        }
        acls
    }

    pub fn command(&self) -> String {
        let operations: String =
            self.operations.iter().map(|operation| format!(" --operation {operation}")).collect();
        let pattern = if self.is_prefix { " --resource-pattern-type prefixed" } else { "" };
        format!(
            "kafka-acls.sh --bootstrap-server BROKER --add --allow-principal User:NAME{operations} --{} '{}'{pattern}",
            self.resource, self.name
        )
    }
}
