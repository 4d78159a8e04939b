//! Jobs that span Postgres, Kafka and the contracts.

pub mod doctor;
mod draft;
pub mod from_table;
pub mod import;
pub mod infer;
pub mod provision;
pub mod setup;
pub mod standing;
pub mod status;
pub mod tail;
pub mod take_over;
pub mod teardown;
