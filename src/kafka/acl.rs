//! The least that a relay must be allowed, and the commands that an administrator is given.

use std::collections::BTreeSet;

use crate::config::{Config, Delivery};

// Read and Write each imply Describe.
pub(super) const WRITE: &str = "Write";
pub(super) const READ: &str = "Read";
pub(super) const DESCRIBE_CONFIGS: &str = "DescribeConfigs";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Acl {
    /// As `kafka-acls.sh` spells it.
    resource: &'static str,
    name: String,
    is_prefix: bool,
    operations: Vec<&'static str>,
}

impl Acl {
    pub fn needed(config: &Config, event_topics: &BTreeSet<String>) -> Vec<Self> {
        let topic = |name| Self::topic(name, vec![WRITE, READ, DESCRIBE_CONFIGS]);
        let own = [config.checkpoint_topic(), config.held_topic()];
        let mut acls: Vec<_> = own.into_iter().chain(event_topics.clone()).map(topic).collect();
        if let Some((constant, _)) =
            config.passthrough.as_ref().and_then(|passthrough| passthrough.topic.split_once('{'))
        {
            let prefix = config.prefixed(constant);
            acls.push(if prefix.is_empty() {
                topic("*".into())
            } else {
                Self { is_prefix: true, ..topic(prefix) }
            });
        }
        if config.kafka.delivery == Delivery::ExactlyOnce {
            acls.push(Self::transactions(config));
        }
        acls
    }

    pub(super) fn topic(name: String, operations: Vec<&'static str>) -> Self {
        Self { resource: "topic", name, is_prefix: false, operations }
    }

    pub(super) fn transactions(config: &Config) -> Self {
        let name = config.kafka_namespace();
        Self { resource: "transactional-id", name, is_prefix: true, operations: vec![WRITE] }
    }

    pub fn command(&self, config: &Config) -> String {
        let user = config.kafka.properties.get("sasl.username").and_then(|user| user.reveal().ok());
        let operations: String =
            self.operations.iter().map(|operation| format!(" --operation {operation}")).collect();
        let pattern = if self.is_prefix { " --resource-pattern-type prefixed" } else { "" };
        format!(
            "{} --add --allow-principal User:{}{operations} --{} '{}'{pattern}",
            tool(config, "kafka-acls.sh"),
            plain_or(user.as_deref().unwrap_or_default(), "NAME"),
            self.resource,
            self.name
        )
    }
}

/// One of Kafka's own tools, pointed at this cluster.
pub(super) fn tool(config: &Config, name: &str) -> String {
    format!("{name} --bootstrap-server {}", plain_or(&config.kafka.brokers.replace(' ', ""), "BROKER"))
}

pub(super) fn alter_command(config: &Config, topic: &str, setting: &str) -> String {
    let tool = tool(config, "kafka-configs.sh");
    format!("{tool} --alter --entity-type topics --entity-name {topic} --add-config {setting}")
}

/// These commands get pasted into shells and sit in SQL comments, so a word that is not plain stays out.
fn plain_or<'a>(word: &'a str, placeholder: &'a str) -> &'a str {
    let is_plain = word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".,:_@-".contains(&byte));
    if is_plain && !word.is_empty() { word } else { placeholder }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_names_the_user_only_if_a_shell_would_read_the_name_as_it_is() {
        for (user, want) in [("relay@shop", "User:relay@shop "), ("$ConnectionString", "User:NAME ")] {
            let text = format!(
                "name='a'\npostgres.url=''\n[kafka]\nbrokers='b:1, c:2'\nproperties.'sasl.username'='{user}'"
            );
            let config = Config::parse(&text, "outboxd.toml".as_ref()).unwrap();
            let command = Acl::transactions(&config).command(&config);
            assert!(command.contains(want) && command.contains("-server b:1,c:2 "), "{command}");
        }
    }
}
