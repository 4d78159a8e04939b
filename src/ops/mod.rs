//! Jobs that span Postgres, Kafka and the contracts.

mod draft;
pub mod from_table;
pub mod import;
pub mod infer;
pub mod provision;
pub mod setup;
pub mod tail;
pub mod take_over;
pub mod teardown;
