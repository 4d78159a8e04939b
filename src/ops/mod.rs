//! Jobs that span Postgres, Kafka and the contracts.

pub mod provision;
pub mod setup;
pub mod tail;
pub mod teardown;
