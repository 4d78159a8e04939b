//! The held topic folded into who is held and which requests are open.
//! Rows stay in Kafka and are read back by offset, so memory does not depend on their size.

use std::collections::BTreeMap;

use crate::{
    event::{Cause, Origin},
    held::{self, Blocks, Chunked, Item, Request, State},
    position::Sequence,
};

/// Chunks, and the offset at which they begin.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Located {
    pub chunked: Chunked,
    pub offset: i64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub origin: Origin,
    pub blocks: Blocks,
    pub cause: Cause,
    pub row_chunks: u16,
    pub state_offset: i64,
    pub fix: Option<Box<Located>>,
    row_offset: i64,
    fault_digest: u64,
}

impl Entry {
    pub fn row(&self) -> Located {
        Located { chunked: Chunked::row(self.origin.sequence, self.row_chunks), offset: self.row_offset }
    }

    /// Whether writing `state` would tell nothing new.
    pub fn agrees_with(&self, state: &State) -> bool {
        (self.blocks, self.cause, self.fault_digest) == (state.blocks, state.fault.cause, fault_digest(state))
    }
}

fn fault_digest(state: &State) -> u64 {
    held::digest(state.fault.to_string().as_bytes())
}

#[derive(Debug, Clone, Default)]
pub struct Ledger {
    entries: BTreeMap<Sequence, Entry>,
    /// Rows whose state has not been met yet.
    rows: BTreeMap<Sequence, i64>,
    payloads: BTreeMap<String, i64>,
    requests: Vec<Request>,
}

impl Ledger {
    pub fn apply(&mut self, offset: i64, item: &Item) {
        match item {
            Item::RowBegins(sequence) => drop(self.rows.insert(*sequence, offset)),
            Item::PayloadBegins(name) => drop(self.payloads.insert(name.clone(), offset)),
            Item::State(state) => self.restate(offset, state),
            Item::Erased(sequence) => {
                self.entries.remove(sequence);
                self.rows.remove(sequence);
            }
            Item::Request(request) if !self.requests.contains(request) => self.requests.push(request.clone()),
            Item::RequestErased(id) => self.requests.retain(|request| request.id != *id),
            Item::Request(_) | Item::Decision(_) | Item::ReviewEnded | Item::Other => {}
            Item::Roster(_) | Item::RosterErased(_) => {}
        }
    }

    fn restate(&mut self, offset: i64, state: &State) {
        // Compaction can take chunks ahead of a state whose tombstone is still to come, hence the defaults.
        let known = self.entries.get(&state.sequence).map(|entry| entry.row_offset);
        let fix = state.fix.clone().map(|chunked| {
            Box::new(Located {
                offset: self.payloads.get(&chunked.name).copied().unwrap_or_default(),
                chunked,
            })
        });
        let entry = Entry {
            origin: Origin { sequence: state.sequence, commit_time: state.commit_time },
            blocks: state.blocks,
            cause: state.fault.cause,
            row_chunks: state.row_chunks,
            state_offset: offset,
            fix,
            row_offset: self.rows.remove(&state.sequence).or(known).unwrap_or_default(),
            fault_digest: fault_digest(state),
        };
        self.entries.insert(state.sequence, entry);
    }

    /// Oldest first.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = &Entry> {
        self.entries.values()
    }

    pub fn get(&self, sequence: Sequence) -> Option<&Entry> {
        self.entries.get(&sequence)
    }

    pub fn requests(&self) -> &[Request] {
        &self.requests
    }
}
