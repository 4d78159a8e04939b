//! `outboxd.toml`, and the names that follow from it.

mod expand;
mod load;
mod values;

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf};

use serde::Deserialize;
pub use values::{Mapping, Period, Secret, check_topic_name, spellings};

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub name: String,
    /// Relative to the configuration file as written; resolved once loaded.
    #[serde(default = "default_schemas")]
    pub schemas: PathBuf,
    pub postgres: Postgres,
    #[serde(default)]
    pub outbox: Outbox,
    pub kafka: Kafka,
    /// By the topic's name without `topic_prefix`.
    #[serde(default)]
    pub topics: BTreeMap<String, Topic>,
    pub registry: Option<Registry>,
    pub passthrough: Option<Passthrough>,
    #[serde(default)]
    pub headers: Headers,
    #[serde(default)]
    pub http: Http,
}

fn default_schemas() -> PathBuf {
    "schemas".into()
}

fn yes() -> bool {
    true
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Postgres {
    pub url: Secret,
    pub slot: Option<String>,
    pub publication: Option<String>,
    /// In place of one in `url`, where it would have to be escaped.
    pub password: Option<Secret>,
    /// A shell command that prints the password; run for each connection.
    pub password_command: Option<Secret>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Outbox {
    pub source: EventSource,
    /// As written in SQL.
    pub table: String,
    pub retention: Option<Period>,
    /// Rows are events only when each of these columns has this value.
    pub only: BTreeMap<String, toml::Value>,
    pub columns: Columns,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EventSource {
    Table,
    /// Transactional logical messages, written by `outbox.emit_message`.
    Messages,
}

impl Outbox {
    pub const OWN_TABLE: &str = "outbox.events";

    pub fn has_table(&self) -> bool {
        self.source == EventSource::Table
    }
}

impl Default for Outbox {
    fn default() -> Self {
        Self {
            source: EventSource::Table,
            table: Self::OWN_TABLE.into(),
            retention: None,
            only: BTreeMap::new(),
            columns: Columns::own_table(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Columns {
    pub id: Mapping,
    /// With `{ payload = "/pointer" }`, the event is that member of the column named by `envelope`.
    pub payload: Mapping,
    /// The column that `{ payload = ... }` points into, when `payload` is not a whole column.
    pub envelope: Option<String>,
    #[serde(rename = "type")]
    pub event_type: Option<Mapping>,
    pub version: Option<Mapping>,
    pub key: Option<Mapping>,
    pub headers: Option<Mapping>,
    pub created_at: Option<Mapping>,
}

impl Columns {
    /// The columns of the table that `setup` creates.
    pub fn own_table() -> Self {
        let column = |name: &str| Mapping::Column(name.into());
        Self {
            id: column("id"),
            payload: column("payload"),
            envelope: None,
            event_type: Some(column("type")),
            version: Some(column("version")),
            key: Some(column("key")),
            headers: Some(column("headers")),
            created_at: Some(column("created_at")),
        }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kafka {
    pub brokers: String,
    #[serde(default)]
    pub delivery: Delivery,
    #[serde(default)]
    pub framing: Framing,
    #[serde(default)]
    pub topic_prefix: String,
    #[serde(default)]
    pub partitioner: Partitioner,
    /// A shell command that prints an OAUTHBEARER token.
    pub token_command: Option<Secret>,
    /// librdkafka settings.
    #[serde(default)]
    pub properties: BTreeMap<String, Secret>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Delivery {
    #[default]
    ExactlyOnce,
    AtLeastOnce,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Framing {
    #[default]
    Confluent,
    SingleObject,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Partitioner {
    /// As Java's producer.
    #[default]
    Murmur2,
    /// As librdkafka's default.
    Crc32,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Topic {
    pub partitions: std::num::NonZeroU16,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Registry {
    pub url: Secret,
    pub username: Option<Secret>,
    pub password: Option<Secret>,
    /// A bearer token.
    pub token: Option<Secret>,
    /// A PEM file of certificates to trust. Relative to the configuration file as written; resolved once loaded.
    pub ca: Option<PathBuf>,
    #[serde(default = "yes")]
    pub register: bool,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Passthrough {
    /// `{column}` stands for that column's value.
    pub topic: String,
    #[serde(default)]
    pub key_format: WireText,
    #[serde(default)]
    pub value_format: WireText,
    pub debezium: Option<Debezium>,
}

/// Makes passthrough follow Debezium's router and Connect's JSON converter, which writes a NULL as `null`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Debezium {
    pub tombstone_on_empty_payload: bool,
    /// Connect's schema, as JSON, to write around each `json-string`.
    pub key_schema: Option<String>,
    pub value_schema: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WireText {
    #[default]
    Raw,
    JsonString,
}

#[derive(Debug, Clone)]
pub struct Headers {
    pub cloudevents: bool,
    /// In the order written. One with a built-in header's name replaces it.
    pub mapped: Vec<(String, Mapping)>,
}

impl Default for Headers {
    fn default() -> Self {
        Self { cloudevents: true, mapped: Vec::new() }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Http {
    pub listen: SocketAddr,
}

impl Default for Http {
    fn default() -> Self {
        Self { listen: ([127, 0, 0, 1], 9464).into() }
    }
}

impl Config {
    pub fn slot(&self) -> String {
        self.postgres.slot.clone().unwrap_or_else(|| self.sql_name())
    }

    pub fn publication(&self) -> String {
        self.postgres.publication.clone().unwrap_or_else(|| self.sql_name())
    }

    fn sql_name(&self) -> String {
        format!("outboxd_{}", self.name.replace('-', "_"))
    }

    /// A topic or subject under `topic_prefix`.
    pub fn prefixed(&self, name: &str) -> String {
        format!("{}{name}", self.kafka.topic_prefix)
    }

    /// What the names of the relay's own topics and transactional ids start with.
    pub fn kafka_namespace(&self) -> String {
        self.prefixed(&format!("outboxd.{}.", self.name))
    }

    pub fn checkpoint_topic(&self) -> String {
        self.kafka_namespace() + "checkpoint"
    }

    pub fn held_topic(&self) -> String {
        self.kafka_namespace() + "held"
    }

    pub fn transactional_id(&self, index: usize) -> String {
        format!("{}{index}", self.kafka_namespace())
    }

    /// The partition counts set under `[topics]`, by each topic's name in Kafka.
    pub fn partition_counts(&self) -> BTreeMap<String, u32> {
        self.topics.iter().map(|(name, topic)| (self.prefixed(name), topic.partitions.get().into())).collect()
    }
}
