//! Everything that speaks to Postgres.
//!
//! - Whatever waiting can cure is `Kind::Unavailable`, and no call waits for ever on a stalled link.
//! - A row reads the same from the WAL as from a SELECT, because every session pins the same text formats.

mod backlog;
mod checks;
mod conninfo;
mod database;
mod dial;
mod failure;
mod install;
mod lend;
mod messages;
mod pace;
mod pgoutput;
mod prune;
mod publication;
mod replication;
mod scan;
mod session;
mod settings;
mod slot;
mod stream;
mod table;
#[cfg(test)]
mod tests;
mod tls;

pub use backlog::{Backlog, Entry, oldest_event};
pub use database::Database;
pub use install::setup_sql;
pub use prune::{Expiry, Horizon, Settled};
pub use replication::{NewSlot, Replication};
pub use scan::{Scan, Selection};
pub use slot::Holder;
pub use stream::Stream;
