//! The real binary in a project folder of its own, with a fresh Postgres and a broker.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::{env, fs};

use toml::{Table, Value};

use crate::relay::LISTEN_VARIABLE;
use crate::{
    Kafka, Output, Port, Postgres, PostgresBuilder, Reader, Record, Registry, Relay, Sql, TempDir, literal,
    run,
};

/// Version 1 of `order.placed`, the contract that every world starts with.
pub const ORDER_SCHEMA: &str = r#"{
  "type": "record",
  "name": "OrderPlaced",
  "namespace": "shop",
  "doc": "A customer placed an order.",
  "fields": [
    {"name": "order_id", "type": "string"},
    {"name": "total", "type": {"type": "bytes", "logicalType": "decimal", "precision": 10, "scale": 2}},
    {"name": "note", "type": ["null", "string"], "default": null}
  ]
}
"#;

/// A payload that fits [`ORDER_SCHEMA`].
pub fn order_payload(order_id: &str) -> String {
    serde_json::json!({"order_id": order_id, "total": "19.90"}).to_string()
}

#[derive(Default)]
pub struct WorldBuilder {
    postgres: PostgresBuilder,
    kafka: Option<Arc<Kafka>>,
    registry: Option<String>,
}

impl WorldBuilder {
    pub fn postgres(mut self, postgres: PostgresBuilder) -> Self {
        self.postgres = postgres;
        self
    }

    /// In place of the shared broker.
    pub fn kafka(mut self, kafka: Arc<Kafka>) -> Self {
        self.kafka = Some(kafka);
        self
    }

    /// The URL of a registry, in place of the shared one.
    pub fn registry(mut self, url: &str) -> Self {
        self.registry = Some(url.into());
        self
    }

    /// Starts the servers and writes the project's files, but does not run `setup`.
    pub fn build(self) -> World {
        let world = World {
            name: format!("w{:010x}", fastrand::u64(..1 << 40)),
            dir: TempDir::new("world"),
            kafka: self.kafka.unwrap_or_else(Kafka::shared),
            postgres: self.postgres.start(),
            http: Port::reserve(),
        };
        let registry = self.registry.unwrap_or_else(|| Registry::shared().url().into());
        world.dir.write("outboxd.toml", "");
        world.configure(&format!(
            "name = '{{name}}'
             postgres.url = '{}'
             kafka.brokers = '{}'
             registry.url = '{registry}'
             http.listen = '${{{LISTEN_VARIABLE}}}'",
            world.postgres.url(),
            world.kafka.bootstrap(),
        ));
        world.contract("order.placed", "topic = '{name}.orders'", &[ORDER_SCHEMA]);
        world
    }
}

/// Worlds share a broker and a registry, so their topics are named `{name}.orders` and so on. `{name}` is
/// replaced in configuration and contracts, and the methods here take the short name, `orders`.
pub struct World {
    /// The relay's name, which no other world has.
    pub name: String,
    /// Holds `outboxd.toml` and `schemas/`. Commands run in it.
    pub dir: TempDir,
    pub postgres: Postgres,
    pub kafka: Arc<Kafka>,
    http: Port,
}

impl World {
    pub fn builder() -> WorldBuilder {
        WorldBuilder::default()
    }

    /// A world in which `setup` has not run yet.
    pub fn bare() -> World {
        World::builder().build()
    }

    /// A world in which `setup` has run.
    pub fn ready() -> World {
        let world = World::bare();
        world.setup();
        world
    }

    /// `OUTBOXD_BIN`, or else the binary that cargo built along with this program.
    pub fn binary() -> PathBuf {
        match env::var_os("OUTBOXD_BIN") {
            Some(path) => fs::canonicalize(path).expect("OUTBOXD_BIN names a file"),
            None => env::current_exe().unwrap().ancestors().nth(2).unwrap().join("outboxd"),
        }
    }

    /// Merges TOML into `outboxd.toml`.
    #[track_caller]
    pub fn configure(&self, toml: &str) {
        let extra = toml.replace("{name}", &self.name).parse().unwrap();
        self.edit_config(|config| merge(config, extra));
    }

    /// Removes a top-level key or table from `outboxd.toml`.
    pub fn unconfigure(&self, key: &str) {
        self.edit_config(|config| drop(config.remove(key)));
    }

    fn edit_config(&self, edit: impl FnOnce(&mut Table)) {
        let mut config = fs::read_to_string(self.dir.join("outboxd.toml")).unwrap().parse().unwrap();
        edit(&mut config);
        self.dir.write("outboxd.toml", config.to_string());
    }

    /// Writes a contract's `event.toml` and its schemas, from version 1 up.
    pub fn contract(&self, event_type: &str, event_toml: &str, schemas: &[&str]) {
        for (index, schema) in schemas.iter().enumerate() {
            self.dir.write(&format!("schemas/{event_type}/v{}.avsc", index + 1), schema);
        }
        self.dir.write(&format!("schemas/{event_type}/event.toml"), event_toml.replace("{name}", &self.name));
    }

    /// The full name of one of this world's topics.
    pub fn topic(&self, short_name: &str) -> String {
        format!("{}.{short_name}", self.name)
    }

    pub fn checkpoint_topic(&self) -> String {
        format!("outboxd.{}.checkpoint", self.name)
    }

    pub fn held_topic(&self) -> String {
        format!("outboxd.{}.held", self.name)
    }

    /// The name of the slot and of the publication.
    pub fn slot(&self) -> String {
        format!("outboxd_{}", self.name)
    }

    /// `outboxd ARGUMENTS`, for [`run`], `run_with_input`, `Process::start` or [`Relay::spawn`].
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(World::binary());
        command.args(arguments).current_dir(&*self.dir).env(LISTEN_VARIABLE, self.http.address());
        command
    }

    /// Runs `outboxd ARGUMENTS` to its end.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Output {
        run(&mut self.command(arguments))
    }

    #[track_caller]
    pub fn setup(&self) {
        self.run(&["setup"]).success();
    }

    /// Starts a relay and does not wait for it.
    pub fn spawn(&self) -> Relay {
        Relay::spawn(&mut self.command(&["run"]))
    }

    /// Starts a relay and waits until it leads or stands by.
    #[track_caller]
    pub fn start(&self) -> Relay {
        let relay = self.spawn();
        relay.wait_until_ready();
        relay
    }

    /// A new session as the superuser.
    pub fn sql(&self) -> Sql {
        self.postgres.sql()
    }

    /// Commits one event and returns its id.
    #[track_caller]
    pub fn emit(&self, event_type: &str, key: &str, payload: &str) -> String {
        let [event_type, key, payload] = [event_type, key, payload].map(literal);
        self.sql().value(&format!("select outbox.emit({event_type}, {key}, {payload}::json)"))
    }

    /// Commits one `order.placed` and returns its id.
    #[track_caller]
    pub fn order(&self, key: &str) -> String {
        self.emit("order.placed", key, &order_payload(key))
    }

    /// Commits `count` orders in one transaction, with keys from `order-1` up, and returns their ids.
    #[track_caller]
    pub fn orders(&self, count: usize) -> Vec<String> {
        self.sql().column(&format!(
            "insert into outbox.events (type, key, payload)
             select 'order.placed', 'order-' || n, json_build_object('order_id', 'order-' || n, 'total', '19.90')
             from generate_series(1, {count}) n returning id"
        ))
    }

    pub fn reader(&self, short_name: &str) -> Reader {
        Reader::new(&self.kafka, &self.topic(short_name))
    }

    /// Waits for `count` records, then reads on to the topic's true end, so that any surplus shows.
    #[track_caller]
    pub fn records(&self, short_name: &str, count: usize) -> Vec<Record> {
        let mut reader = self.reader(short_name);
        reader.read_until(|records| records.len() >= count);
        reader.read_to_end()
    }

    /// Waits until the slot is confirmed up to where the WAL ends now. With no new events that takes as
    /// long as the relay's idle timer.
    #[track_caller]
    pub fn wait_until_confirmed(&self) {
        let sql = self.sql();
        let end = sql.value("select pg_current_wal_lsn()");
        let slot = self.slot();
        sql.wait_until(&format!(
            "select confirmed_flush_lsn >= '{end}' from pg_replication_slots where slot_name = '{slot}'"
        ));
    }
}

fn merge(into: &mut Table, from: Table) {
    for (key, value) in from {
        match (into.get_mut(&key), value) {
            (Some(Value::Table(into)), Value::Table(from)) => merge(into, from),
            (_, value) => drop(into.insert(key, value)),
        }
    }
}
