//! What one attempt at leading teaches the next: smaller batches, until an event that the broker rejects is alone.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    batch::{Batch, Failure},
    error::Error,
    position::Sequence,
};

/// The batch limit: this many events, where an event counts once more for each KiB.
pub const BATCH_LOAD: usize = 5_000;

/// An outage never makes the relay split a Postgres transaction up to this load.
const ALWAYS_WHOLE_LOAD: usize = 1_000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Caution {
    full_load: usize,
    /// A batch takes no further Postgres transaction once it has this load.
    pub(super) batch_load: usize,
    /// A Postgres transaction is split once it has this load.
    pub(super) split_load: usize,
    /// Events that the broker refused when they were alone, with its reason.
    pub(super) rejected: BTreeMap<Sequence, String>,
    pub(super) last_rejected: Option<Sequence>,
    /// The failed batch's topics, whose size limits the next producers must respect.
    pub topics: BTreeSet<String>,
}

impl Default for Caution {
    fn default() -> Self {
        Self::with_batch_load(BATCH_LOAD)
    }
}

impl Caution {
    pub fn with_batch_load(load: usize) -> Self {
        Self {
            full_load: load,
            batch_load: load,
            split_load: load,
            rejected: BTreeMap::new(),
            last_rejected: None,
            topics: BTreeSet::new(),
        }
    }

    /// For the attempt that is beginning. Should that end with no failed batch, the next starts at full size:
    /// limits left over from an old search would split Postgres transactions for no reason.
    pub fn hand_over(&mut self) -> Self {
        let lesson = self.clone();
        (self.batch_load, self.split_load) = (self.full_load, self.full_load);
        lesson
    }

    pub(super) fn after_success(&mut self) {
        self.batch_load = (self.batch_load * 2).min(self.full_load);
        self.split_load = (self.split_load * 2).min(self.full_load);
    }

    pub(super) fn after_failure(&self, batch: &Batch, failure: Failure) -> Setback {
        let mut caution = self.clone();
        caution.batch_load = (self.batch_load.min(batch.load) / 2).max(1);
        caution.split_load = match failure.rejection {
            Some(_) => caution.batch_load,
            None => (self.split_load / 2).max(ALWAYS_WHOLE_LOAD).min(self.split_load),
        };
        let topics: BTreeSet<_> = batch.events().map(|event| event.topic).collect();
        caution.topics.extend(topics.into_iter().map(str::to_owned));
        let mut events = batch.events();
        let is_search = failure.rejection.is_some() && events.len() > 0;
        if let (Some(reason), Some(event), None) = (failure.rejection, events.next(), events.next()) {
            caution.rejected.insert(event.sequence, reason);
            caution.last_rejected = Some(event.sequence);
        }
        Setback { error: failure.error, caution: Some(Box::new(caution)), is_search }
    }
}

/// Why an attempt at leading ended.
#[derive(Debug)]
pub struct Setback {
    pub error: Error,
    /// For the next attempt, if a batch failed.
    pub caution: Option<Box<Caution>>,
    /// The broker is up and has rejected some event, so there is no reason to back off.
    pub is_search: bool,
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self { error, caution: None, is_search: false }
    }
}
