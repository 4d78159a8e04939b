//! One contender's database and topics, and the application that writes to them.
//!
//! Event number N has the id N, so a consumer can tell exactly which events it has seen. Markers have a
//! topic of their own: watching it tells when a backlog has gone out, at no cost while it is going.

use std::fs;
use std::ops::Range;

use testbed::{Sql, World, literal};

use crate::rig::Rig;
use crate::shapes::Shape;

pub const MARKER: &str = "marker";
const MARKER_SCHEMA: &str =
    r#"{"type": "record", "name": "Marker", "fields": [{"name": "n", "type": "int"}]}"#;
/// Markers are numbered from here.
const FIRST_MARKER: u64 = 1 << 60;

pub struct Stage {
    pub sql: Sql,
    pub world: World,
    pub shape: Shape,
    pub table: &'static str,
    payloads: Vec<String>,
    events: u64,
    markers: u64,
}

/// A type's name is also the short name of its topic, unless there are more types than topics.
pub fn event_type(index: usize) -> String {
    format!("event{index}")
}

impl Stage {
    pub fn new(rig: &Rig, shape: &Shape) -> Stage {
        let world = rig.world();
        let sql = world.sql();
        fs::remove_dir_all(world.dir.join("schemas")).unwrap();
        world.contract(MARKER, &format!("topic = '{{name}}.{MARKER}'"), &[MARKER_SCHEMA]);
        if shape.passthrough {
            world.configure("passthrough.topic = '{name}.{type}'");
        }
        for index in (0..shape.types).filter(|_| !shape.passthrough) {
            let settings =
                format!("topic = '{{name}}.{}'\nsubject = 'topic-record'", event_type(index % shape.topics));
            world.contract(&event_type(index), &settings, &[&shape.schema(&format!("Event{index}"))]);
        }
        let topics = (0..shape.topics).map(|index| (event_type(index), shape.partitions));
        for (topic, partitions) in topics.chain([(MARKER.into(), 1)]) {
            world.kafka.create_topic(&world.topic(&topic), partitions, &[]);
        }
        sql.execute(include_str!("../../sql/outbox.sql"));
        let table = shape.column.map_or("outbox.events", |column| {
            sql.execute(&format!(
                "create table events (id uuid primary key, type text, key text, payload {column})"
            ));
            world.configure(
                "outbox.table = 'events'
                 outbox.columns = { id = 'id', type = 'type', key = 'key', payload = 'payload' }",
            );
            "events"
        });
        let stage = Stage {
            sql,
            world,
            shape: shape.clone(),
            table,
            payloads: shape.payloads(),
            events: 0,
            markers: 0,
        };
        stage.create_writer();
        stage
    }

    fn create_writer(&self) {
        let (table, Shape { types, keys, other_rows, .. }) = (self.table, &self.shape);
        let (column, pooled) = (self.shape.column.unwrap_or("json"), self.payloads.len());
        let payloads = self.payloads.iter().map(|payload| literal(payload)).collect::<Vec<_>>().join(",");
        self.sql.execute(&format!(
            "create table pool (payload {column}, place bigint primary key);
             insert into pool select * from unnest(array[{payloads}]::{column}[]) with ordinality;
             analyze pool;
             create table other (n bigint, filler text);
             create procedure write(first bigint, last bigint, per_commit int) language plpgsql as $$
             begin
               set plan_cache_mode = force_generic_plan;
               set jit = off;
               for start in first..last by per_commit loop
                 insert into {table} (id, type, key, payload)
                 select lpad(to_hex(n), 32, '0')::uuid, 'event' || n % {types}, 'order-' || n % {keys},
                        (select payload from pool where place = 1 + n % {pooled})
                 from generate_series(start, least(start + per_commit - 1, last)) n;
                 if {other_rows} > 0 then
                   insert into other select n, repeat('x', 100) from generate_series(1, per_commit * {other_rows}) n;
                 end if;
                 commit;
               end loop;
             end $$"
        ));
    }

    pub fn topics(&self) -> Vec<String> {
        (0..self.shape.topics).map(|index| self.world.topic(&event_type(index))).collect()
    }

    /// Sets aside the numbers of the next `count` events.
    pub fn reserve(&mut self, count: u64) -> Range<u64> {
        self.events += count;
        self.events - count..self.events
    }

    pub fn write_backlog(&mut self, count: u64, rows_per_commit: u64) -> Range<u64> {
        let numbers = self.reserve(count);
        self.sql.execute(&format!("call write({}, {}, {rows_per_commit})", numbers.start, numbers.end - 1));
        numbers
    }

    pub fn write_held_events(&self) {
        let (table, count) = (self.table, self.shape.held);
        self.sql.execute(&format!(
            "insert into {table} (id, type, key, payload)
             select gen_random_uuid(), 'unknown', 'held-' || n, '{{}}' from generate_series(1, {count}) n"
        ));
    }

    pub fn write_event(&self, number: u64) {
        self.insert(number, &event_type(0), &self.payloads[number as usize % self.payloads.len()]);
    }

    /// Returns the marker's number.
    pub fn write_marker(&mut self) -> u64 {
        self.markers += 1;
        self.insert(FIRST_MARKER + self.markers, MARKER, r#"{"n": 0}"#);
        FIRST_MARKER + self.markers
    }

    fn insert(&self, number: u64, event_type: &str, payload: &str) {
        let (table, key, payload) = (self.table, number % self.shape.keys, literal(payload));
        self.sql.execute(&format!(
            "insert into {table} (id, type, key, payload) values ('{number:032x}', '{event_type}', 'order-{key}', {payload})"
        ));
    }

    /// For readers other than outboxd, whose `setup` does this.
    pub fn create_slot(&self) {
        let (slot, table) = (self.world.slot(), self.table);
        self.sql.execute(&format!("create publication {slot} for table {table} with (publish = 'insert')"));
        self.sql.execute(&format!("select pg_create_logical_replication_slot('{slot}', 'pgoutput')"));
    }

    pub fn drop_slot(&self) {
        let slot = self.world.slot();
        self.sql.execute(&format!("select pg_drop_replication_slot('{slot}'); drop publication {slot}"));
    }

    pub fn wait_for_idle_slot(&self) {
        self.sql.wait_until("select not bool_or(active) from pg_replication_slots where not temporary");
    }

    pub fn wal_bytes(&self) -> f64 {
        self.sql.value("select pg_current_wal_insert_lsn() - '0/0'").parse().unwrap()
    }
}
