//! The record that says how far the relay has come. It commits in the same Kafka transaction as the events.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    event::Micros,
    position::{Lsn, Position},
    source::{Server, Sighting},
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub phase: Phase,
    /// Raised by `recover`; the first part of every event's sequence.
    pub generation: u16,
    /// Every change before this position is published or held. The slot may be confirmed to `next.commit`.
    pub next: Position,
    pub source: Source,
    /// The last transaction that held an event. A history without it has lost published events.
    pub last_event: Option<Commit>,
    /// How many events have been published. Only for statistics.
    #[serde(default)]
    pub events: u64,
    /// On the server's clock: no transaction before `next` committed later than this.
    pub clock: Micros,
    /// [`Sighting::publication`] when the relay was set up or last recovered.
    pub publication: String,
    /// The partition count by which each topic's keys are placed.
    pub partitions: BTreeMap<String, u32>,
    /// How many transactional ids a successor must fence.
    pub ring: usize,
    pub start: Start,
}

/// `run` accepts only [`Phase::Streaming`]; the others mark a command that must be run again to its end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Starting,
    Backfilling,
    Recovering,
    Streaming,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    /// Text, since many JSON readers round large numbers.
    pub system_id: String,
    pub timeline: u32,
    pub timeline_began: Lsn,
    pub database: String,
    pub slot: String,
}

impl Source {
    pub fn of(server: &Server, slot: &str) -> Self {
        Self {
            system_id: server.system_id.to_string(),
            timeline: server.timeline,
            timeline_began: server.history.last().map_or(Lsn(0), |&(_, ended)| ended),
            database: server.database.clone(),
            slot: slot.to_owned(),
        }
    }

    pub fn is_same_database(&self, other: &Self) -> bool {
        (&self.system_id, &self.database, &self.slot) == (&other.system_id, &other.database, &other.slot)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    pub lsn: Lsn,
    pub time: Micros,
}

/// When the relay was set up, and what became of the rows that were there.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Start {
    pub time: Micros,
    pub existing: Existing,
    /// Where the stream began after the last backfill or `recover`. What came before was not read from the WAL.
    #[serde(default)]
    pub stream: Lsn,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Existing {
    None,
    Skipped,
    /// Those that met the condition were sent, and the rest skipped.
    Backfilled,
}

impl Checkpoint {
    /// The record that `setup` has begun.
    pub fn starting(source: Source, sighting: &Sighting, existing: Existing) -> Self {
        Self {
            phase: Phase::Starting,
            generation: 0,
            next: Position::default(),
            source,
            last_event: None,
            events: 0,
            clock: sighting.now,
            publication: sighting.publication.clone(),
            partitions: BTreeMap::new(),
            ring: 0,
            start: Start { time: sighting.now, existing, stream: Lsn(0) },
        }
    }

    /// Rises with each checkpoint of a relay, also when a failover takes `next` back to the fork.
    pub fn progress(&self) -> impl Ord + use<> {
        (self.generation, self.source.timeline, self.next)
    }
}
