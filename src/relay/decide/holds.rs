//! Which keys are held.

use std::collections::{BTreeMap, HashSet};

use crate::{
    event::Cause,
    held::{self, Blocks, KeyDigest},
};

/// With this many events held, the next one that must be held stops the stream instead.
pub const MAX_HELD: usize = 200_000;

#[derive(Debug, Default)]
pub struct Holds {
    keys: HashSet<KeyDigest>,
    whole_stream: bool,
    by_cause: BTreeMap<Cause, usize>,
}

impl Holds {
    pub(super) fn add(&mut self, blocks: Blocks, cause: Cause) {
        *self.by_cause.entry(cause).or_default() += 1;
        match blocks {
            Blocks::Nothing => {}
            Blocks::Key(key) => drop(self.keys.insert(key)),
            Blocks::Stream => self.whole_stream = true,
        }
    }

    /// Whether an event with this key must wait.
    pub(super) fn delays(&self, key: Option<&[u8]>) -> bool {
        self.whole_stream
            || !self.keys.is_empty() && key.is_some_and(|key| self.keys.contains(&held::digest(key)))
    }

    /// Whether an event that itself blocks this much must wait.
    pub(super) fn delays_held(&self, blocks: Blocks) -> bool {
        self.whole_stream || matches!(blocks, Blocks::Key(key) if self.keys.contains(&key))
    }

    pub fn has_unreadable_key(&self) -> bool {
        self.whole_stream
    }

    pub fn keys(&self) -> usize {
        self.keys.len()
    }

    pub fn events(&self) -> usize {
        self.by_cause.values().sum()
    }

    pub fn with_cause(&self, cause: Cause) -> usize {
        self.by_cause.get(&cause).copied().unwrap_or_default()
    }
}
