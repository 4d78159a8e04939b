//! A Postgres server: its WAL, its history and the relay's slot.

use std::collections::VecDeque;

use fastrand::Rng;
use outboxd::{
    event::{Micros, Wal},
    position::Lsn,
    source::{Server, Sighting, Slot},
};

use super::contracts::Event;

pub const SLOT: &str = "slot";
pub const START: Lsn = Lsn(100);

#[derive(Debug, Clone)]
pub struct Transaction {
    pub commit: Lsn,
    end: Lsn,
    time: Micros,
    pub rows: Vec<(Lsn, Event)>,
    /// Whether the publication left it out.
    is_hidden: bool,
}

#[derive(Debug, Clone)]
pub struct Postgres {
    pub server: Server,
    pub transactions: Vec<Transaction>,
    /// Where each WAL record of this timeline ends.
    boundaries: Vec<Lsn>,
    pub confirmed: Lsn,
    /// Where the slot stands after a crash.
    pub saved: Lsn,
    /// The connection that holds the slot.
    pub holder: Option<u64>,
    /// Connections end when this changes.
    pub boots: u32,
    pub publication: u32,
    pub hides_rows: bool,
    /// Whether it was forked off before an event that had already been published.
    pub is_clone: bool,
}

impl Postgres {
    pub fn new() -> Self {
        Self {
            server: Server { system_id: 1, database: "shop".into(), timeline: 1, history: Vec::new() },
            transactions: Vec::new(),
            boundaries: vec![START],
            confirmed: START,
            saved: START,
            holder: None,
            boots: 0,
            publication: 0,
            hides_rows: false,
            is_clone: false,
        }
    }

    pub fn end(&self) -> Lsn {
        *self.boundaries.last().unwrap()
    }

    pub fn write_elsewhere(&mut self, bytes: u64) {
        self.boundaries.push(Lsn(self.end().0 + bytes));
    }

    /// Rows may have been written before earlier commits, and may share an LSN as those of a COPY do.
    pub fn commit(&mut self, random: &mut Rng, events: Vec<Event>, now: Micros) {
        let commit = Lsn(self.end().0 + random.u64(0..2));
        let mut changes: Vec<_> = events.iter().map(|_| Lsn(commit.0 - 1 - 9 * random.u64(0..4))).collect();
        changes.sort();
        let (end, time) = (Lsn(commit.0 + 4), now - random.i64(0..1_000));
        let rows = changes.into_iter().zip(events).collect();
        self.transactions.push(Transaction { commit, end, time, rows, is_hidden: self.hides_rows });
        self.boundaries.push(end);
    }

    pub fn events(&self) -> impl Iterator<Item = (Lsn, Event)> {
        let rows =
            self.transactions.iter().flat_map(|it| it.rows.iter().map(|&(_, event)| (it.commit, event)));
        rows.filter(|(_, event)| event.topic.is_some())
    }

    pub fn restart(&mut self) {
        (self.holder, self.confirmed, self.boots) = (None, self.saved, self.boots + 1);
    }

    /// A promoted standby that had fallen `lag` records behind the last one that ends by `upto`.
    pub fn fork(&self, upto: Lsn, lag: usize) -> Option<Self> {
        let reached = self.boundaries.iter().rposition(|&boundary| boundary <= upto)?;
        let fork = self.boundaries[reached.saturating_sub(lag)];
        let mut new = Self { boundaries: vec![fork], saved: self.saved.min(fork), ..self.clone() };
        new.transactions.retain(|transaction| transaction.end <= fork);
        new.server.history.push((self.server.timeline, fork));
        new.server.timeline += 1;
        new.restart();
        Some(new)
    }

    pub fn slot(&self) -> Slot {
        Slot { confirmed: self.confirmed, active_pid: None, lost: None, retained_bytes: 0, safe_bytes: None }
    }

    pub fn sighting(&self, now: Micros) -> Sighting {
        Sighting { publication: self.publication.to_string(), wal_end: self.end(), now }
    }

    /// Sends the first transaction that commits at or after `sent`, or a keepalive.
    pub fn stream(&self, random: &mut Rng, sent: &mut Lsn, out: &mut VecDeque<Wal>) {
        let Some(next) = self.transactions.iter().find(|it| it.commit >= *sent && !it.is_hidden) else {
            *sent = self.end().max(*sent);
            return out.push_back(Wal::Progress { upto: *sent });
        };
        let keepalive = Wal::Progress { upto: next.commit };
        out.extend(random.bool().then(|| keepalive.clone()));
        out.push_back(Wal::Begin { commit: next.commit, time: next.time });
        out.extend(next.rows.iter().map(|&(change, event)| Wal::Insert { change, row: event.row() }));
        out.extend(random.bool().then_some(keepalive));
        out.push_back(Wal::Commit { end: next.end });
        *sent = next.end;
    }
}
