//! Watches the part of the stream that the checkpoint already covers.
//!
//! A restored disk snapshot keeps its system id, timeline and slot, and its new WAL soon overtakes the
//! checkpoint. Only the replay can tell: it must show the last published transaction, and nothing newer.
//! The other way round, a relay on such a copy can take the checkpoint past the original's events without
//! publishing anything, so the replay must also show no event later than the last one published.
//! Until it has, the slot is not confirmed, as that would destroy the evidence.

use super::resume::forked;
use crate::{
    checkpoint::{Checkpoint, Commit},
    error::Result,
    event::Micros,
    position::{Lsn, Position},
};

pub struct Replay {
    until: Position,
    clock: Micros,
    set_up: Micros,
    last_event: Option<Lsn>,
    awaited: Option<Commit>,
    reached: Lsn,
}

impl Replay {
    /// `from` is where the slot stands.
    pub fn new(checkpoint: &Checkpoint, from: Lsn) -> Self {
        let awaited = checkpoint.last_event.filter(|last| last.lsn >= from.max(checkpoint.start.stream));
        Self {
            until: checkpoint.next,
            clock: checkpoint.clock,
            set_up: checkpoint.start.time,
            last_event: checkpoint.last_event.map(|last| last.lsn),
            awaited,
            reached: from,
        }
    }

    pub fn is_over(&self) -> bool {
        self.awaited.is_none() && self.reached >= self.until.commit
    }

    pub fn begin(&mut self, commit: Commit) -> Result<()> {
        if Position::at(commit.lsn) < self.until && commit.time > self.clock {
            return Err(forked(format!(
                "the transaction at {} is newer than the checkpoint that covers it",
                commit.lsn
            )));
        }
        self.awaited.take_if(|awaited| *awaited == commit);
        self.reach(commit.lsn)
    }

    /// Whether the checkpoint passed this transaction in the belief that it held no event.
    /// What came before `setup` may have been published by another tool.
    pub fn expects_no_event(&self, commit: Commit) -> bool {
        Some(commit.lsn) > self.last_event && commit.time > self.set_up
    }

    /// The stream has shown every transaction that commits before `lsn`.
    pub fn reach(&mut self, lsn: Lsn) -> Result<()> {
        self.reached = self.reached.max(lsn);
        match self.awaited {
            Some(awaited) if awaited.lsn < lsn => Err(forked(format!(
                "the published transaction at {} is not in this server's WAL",
                awaited.lsn
            ))),
            _ => Ok(()),
        }
    }
}
