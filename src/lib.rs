//! The code behind the `outboxd` binary. It is not a stable API; docs/architecture.md is its map.

pub mod cli;

pub mod command;
pub mod config;
pub mod contract;
pub mod error;
pub mod event;
pub mod position;
pub mod postgres;
pub mod report;
pub mod source;
