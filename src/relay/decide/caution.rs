//! What one attempt at leading teaches the next: smaller batches, until an event that the broker rejects is alone.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crate::{
    batch::{Batch, Failure},
    error::Error,
    position::Sequence,
};

/// The batch limit: this many events, where an event counts once more for each KiB.
/// Each further thousand costs about 5 MB of memory, and gains a few percent of rate.
pub const BATCH_LOAD: usize = 3_000;

/// A transaction also costs round trips, and a request and a marker per partition. Where those dominate,
/// batches grow in step with them, up to these loads.
const LOAD_PER_ROUND_TRIP_MS: usize = 1_000;
const DISTANT_LOAD: usize = 8_000;
const LOAD_PER_PARTITION: usize = 40;
const SCATTERED_LOAD: usize = 6_000;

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

    /// Sets the full size for a cluster this far away, with this many partitions to write to.
    pub fn sized_for(mut self, round_trip: Duration, partitions: usize) -> Self {
        let distant = (round_trip.as_millis() as usize * LOAD_PER_ROUND_TRIP_MS).min(DISTANT_LOAD);
        let full_load = BATCH_LOAD.max(distant).max((partitions * LOAD_PER_PARTITION).min(SCATTERED_LOAD));
        for load in [&mut self.batch_load, &mut self.split_load] {
            *load = if *load == self.full_load { full_load } else { full_load.min(*load) };
        }
        Self { full_load, ..self }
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
        let is_search = failure.rejection.is_some() && batch.event_count() > 0;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_grow_with_distance_and_partitions_but_keep_a_lesson() {
        for (millis, partitions, load) in [(0, 6, 3_000), (5, 6, 5_000), (200, 6, 8_000), (0, 300, 6_000)] {
            let sized = Caution::default().sized_for(Duration::from_millis(millis), partitions);
            assert_eq!((sized.batch_load, sized.split_load), (load, load));
        }
        let taught = Caution { batch_load: 7, ..Caution::default() }.sized_for(Duration::from_millis(20), 6);
        assert_eq!((taught.batch_load, taught.split_load), (7, 8_000));
    }
}
