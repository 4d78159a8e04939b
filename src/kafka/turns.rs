//! The order in which a ring's transactional ids are fenced and used. No I/O, so the simulation runs it too.
//!
//! - To fence is to initialise id 0 and, once that has returned, all the others. The first transaction uses id 0
//!   and always holds a checkpoint, so of two relays that fence at once only the later can commit.
//! - Ids commit strictly in turn, so a deposed relay meets a fenced id before it can commit on one that it has
//!   initialised again.

use std::ops::Range;

#[derive(Debug)]
pub struct Turns {
    ids: usize,
    next: usize,
}

impl Turns {
    pub fn new(ids: usize) -> Self {
        // With one id, a deposed relay that renews its epoch would fence its successor and carry on.
        assert!(ids >= 2, "a ring has at least two ids");
        Self { ids, next: 0 }
    }

    /// The ids to initialise: those of one round in any order, and all of them before the next round begins.
    pub fn fencing_rounds(&self) -> [Range<usize>; 2] {
        [0..1, 1..self.ids]
    }

    /// The id for the next transaction.
    pub fn take(&mut self) -> usize {
        let id = self.next;
        self.next = (id + 1) % self.ids;
        id
    }
}
