//! Real servers for outboxd's tests, demo and benchmark. Start with [`World`].
//!
//! - Servers listen on loopback, and neither they nor their files outlive this process.
//! - Every call blocks, is safe inside an async test, and panics with the cause when it fails.
//! - Nothing here depends on outboxd, so what a test reads back is independent of the code under test.

mod certificates;
pub mod connect;
pub mod http;
mod kafka;
mod port;
mod postgres;
mod process;
mod proxy;
mod reader;
mod registry;
mod relay;
mod sql;
mod tools;
mod wait;
mod world;

pub use certificates::{Authority, Identity};
pub use kafka::{Kafka, KafkaBuilder};
pub use port::Port;
pub use postgres::{Postgres, PostgresBuilder};
pub use process::{Output, Process, Signal, TempDir, run, run_with_input, signal};
pub use proxy::Proxy;
pub use reader::{Reader, Record};
pub use registry::Registry;
pub use relay::Relay;
pub use sql::{Sql, literal};
pub use tools::{Jvm, provide, repository};
pub use wait::{OnDrop, PATIENCE, block_on, wait_for, wait_until};
pub use world::{ORDER_SCHEMA, World, WorldBuilder, order_payload};
