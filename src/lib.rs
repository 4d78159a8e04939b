//! The code behind the `outboxd` binary. It is not a stable API; docs/architecture.md is its map.

pub mod cli;

pub mod ops;

pub mod relay;

pub mod preflight;

pub mod contract;
pub mod kafka;
pub mod postgres;

pub mod batch;
pub mod checkpoint;
pub mod command;
pub mod config;
pub mod crash;
pub mod error;
pub mod event;
pub mod held;
pub mod ledger;
pub mod metrics;
pub mod position;
pub mod report;
pub mod roster;
pub mod source;
pub mod spill;
pub mod stored;
