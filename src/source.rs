//! What Postgres says about itself, as plain data for the relay's decisions.

use crate::{event::Micros, position::Lsn};

/// A server's identity and history.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Server {
    pub system_id: u64,
    pub database: String,
    pub timeline: u32,
    /// Each earlier timeline with the LSN at which it was left, oldest first.
    pub history: Vec<(u32, Lsn)>,
}

impl Server {
    /// Where `timeline` began and, unless it is the current one, where it ended. Two promotions of one
    /// primary can share a number, so only the number and the beginning together name a history.
    pub fn span_of(&self, timeline: u32) -> Option<(Lsn, Option<Lsn>)> {
        let mut began = Lsn(0);
        for &(earlier, ended) in &self.history {
            if earlier == timeline {
                return Some((began, Some(ended)));
            }
            began = ended;
        }
        (timeline == self.timeline).then_some((began, None))
    }
}

/// A row of `pg_replication_slots`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Slot {
    pub confirmed: Lsn,
    pub active_pid: Option<i32>,
    /// Why Postgres invalidated the slot, if it did.
    pub lost: Option<String>,
    pub retained_bytes: u64,
    /// How much more WAL may be written before the slot is lost; `None` without a cap.
    pub safe_bytes: Option<u64>,
}

/// One look at the server, taken before each checkpoint commits.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sighting {
    /// Changes whenever the publication or the table changed in a way that could have hidden rows.
    pub publication: String,
    /// The end of flushed WAL.
    pub wal_end: Lsn,
    pub now: Micros,
}
