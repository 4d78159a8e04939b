//! What is kept of each row and record while they are sorted.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    event::Micros,
    held::KeyDigest,
    ops::memory::Fate,
    position::{Position, Sequence},
};

/// What became of an event. Users put the names in scripts, so they never change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Published,
    /// In the slot's backlog, past the checkpoint.
    NotYetDue,
    Held,
    Dropped,
    Skipped,
    /// Absent, but its record would have been deleted by now.
    Expired,
    /// Absent, but its record would have been replaced by a later one of its key.
    Compacted,
    /// Absent, and nothing says whether it should be there.
    Unknown,
    Missing,
}

impl Verdict {
    pub const ALL: [Self; 9] = [
        Self::Published,
        Self::NotYetDue,
        Self::Held,
        Self::Dropped,
        Self::Skipped,
        Self::Expired,
        Self::Compacted,
        Self::Unknown,
        Self::Missing,
    ];

    pub fn words(self) -> &'static str {
        match self {
            Self::Published => "published",
            Self::NotYetDue => "not yet due",
            Self::Held => "held",
            Self::Dropped => "dropped with `held drop`",
            Self::Skipped => "skipped by setup",
            Self::Expired => "expired from the topic",
            Self::Compacted => "compacted away",
            Self::Unknown => "unknown",
            Self::Missing => "missing",
        }
    }

    /// Whether it may have been published, and may not.
    pub fn is_unproven(self) -> bool {
        matches!(self, Self::Expired | Self::Compacted | Self::Unknown)
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Trace {
    Occurrence(Occurrence, String),
    Fate(Fate),
    Logged(Candidate),
    Row(Candidate),
}

/// An event as the table or the slot has it.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Candidate {
    /// Its place in the table's scan or, if it is `logged`, in the backlog.
    pub ordinal: u64,
    pub id: String,
    pub created_at: Option<Micros>,
    /// `None` if today's contracts cannot route it.
    pub(super) topic: Option<usize>,
    /// With the hash that places it.
    pub(super) key: Option<(KeyDigest, u32)>,
    pub logged: Option<Logged>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Logged {
    pub position: Position,
    pub commit_time: Micros,
    /// It lacks a column that the table has, perhaps through a publication's column list.
    pub is_partial: bool,
}

/// A record of an event's topic. These sort in the order in which a consumer meets them.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Occurrence {
    pub topic: usize,
    pub partition: i32,
    pub offset: i64,
    pub timestamp: Micros,
    pub sequence: Option<Sequence>,
    /// Its `ce_time`.
    pub(super) created_at: Option<Micros>,
    pub(super) key: Option<KeyDigest>,
}

impl Occurrence {
    pub(super) fn time(&self) -> Micros {
        self.created_at.unwrap_or(self.timestamp)
    }
}

/// Topics by number, so that a trace need not repeat a name.
#[derive(Debug, Clone, Default)]
pub struct Names {
    pub all: Vec<String>,
    indexes: BTreeMap<String, usize>,
}

impl Names {
    pub fn index(&mut self, name: &str) -> usize {
        self.indexes.get(name).copied().unwrap_or_else(|| {
            self.indexes.insert(name.to_owned(), self.all.len());
            self.all.push(name.to_owned());
            self.all.len() - 1
        })
    }
}
