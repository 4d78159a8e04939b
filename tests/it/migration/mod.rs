//! Moving to outboxd: existing tables, Debezium, and from passthrough to a contract.

mod connect;
mod debezium;
mod drafts;
mod recipes;
mod take_over;
