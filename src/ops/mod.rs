//! Jobs that span Postgres, Kafka and the contracts.

pub mod audit;
mod backfill;
mod backlog;
pub mod compare;
pub mod doctor;
mod draft;
pub mod from_table;
pub mod held;
pub mod import;
pub mod infer;
mod memory;
mod progress;
pub mod provision;
pub mod recover;
pub mod sample;
mod send;
pub mod setup;
pub mod standing;
pub mod status;
pub mod tail;
pub mod take_over;
pub mod teardown;
mod words;
