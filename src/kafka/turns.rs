//! The order in which a ring's transactional ids are fenced and used. No I/O, so the simulation runs it too.
//!
//! - To fence is to initialise id 0 and, once that has returned, all the others. The first transaction uses id 0
//!   and always holds a checkpoint, so of two relays that fence at once only the later can commit.
//! - Ids are used strictly in turn, so a deposed relay meets a fenced id before it can use one of its own again.
//! - Nothing in an EndTxn request says which transaction it ends (KAFKA-17754). After a commit that may have been
//!   sent twice, that id gets a new epoch, and the next turn goes to the next id.

use std::ops::Range;

#[derive(Debug)]
pub struct Turns {
    ids: usize,
    current: usize,
    suspect: Option<usize>,
}

impl Turns {
    pub fn new(ids: usize) -> Self {
        // With one id, a deposed relay that renews its epoch would fence its successor and carry on.
        assert!(ids >= 2, "a ring has at least two ids");
        Self { ids, current: 0, suspect: None }
    }

    /// The ids to initialise: those of one round in any order, and all of them before the next round begins.
    pub fn fencing_rounds(&self) -> [Range<usize>; 2] {
        [0..1, 1..self.ids]
    }

    /// An id that must be initialised again before the next transaction begins.
    pub fn take_suspect(&mut self) -> Option<usize> {
        self.suspect.take()
    }

    pub fn current(&self) -> usize {
        self.current
    }

    pub fn committed(&mut self, may_have_been_resent: bool) {
        self.suspect = may_have_been_resent.then_some(self.current);
        self.current = (self.current + 1) % self.ids;
    }
}
