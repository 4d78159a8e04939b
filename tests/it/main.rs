//! All integration tests, as one binary. Those that need servers start them through `testbed`.

mod contract;
mod guarantees;
mod inventory;
mod manual;
mod migration;
mod ops;
mod postgres;
mod relay;
mod repair;
mod servers;
mod simulation;
mod stored_records;
