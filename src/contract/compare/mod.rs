//! What a change of schema does to consumers.
//!
//! `readable` gives Java Avro's verdict and nothing else; `reading` says why, and `meaning` what Java overlooks.
//! A finding of kind `compatibility` is made exactly when Java would refuse.

mod meaning;
mod readable;
mod reading;

use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
    str::FromStr,
};

use serde::{Deserialize, Serialize, Serializer};

use super::{
    finding::Finding,
    schema::{Id, Schema},
};

/// Confluent's compatibility levels.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Level {
    /// The new schema reads what older ones wrote.
    backward: bool,
    /// Older schemas read what the new one writes.
    forward: bool,
    /// Every older version counts, not only the last.
    transitive: bool,
}

const LEVELS: [(&str, Level); 7] = [
    ("none", Level::NONE),
    ("backward", Level { backward: true, forward: false, transitive: false }),
    ("backward-transitive", Level { backward: true, forward: false, transitive: true }),
    ("forward", Level { backward: false, forward: true, transitive: false }),
    ("forward-transitive", Level { backward: false, forward: true, transitive: true }),
    ("full", Level { backward: true, forward: true, transitive: false }),
    ("full-transitive", Level { backward: true, forward: true, transitive: true }),
];

impl Level {
    pub const NONE: Self = Self { backward: false, forward: false, transitive: false };

    /// As a registry spells it.
    pub fn upper_case(self) -> String {
        self.to_string().to_uppercase().replace('-', "_")
    }
}

impl Default for Level {
    fn default() -> Self {
        Self { backward: true, forward: true, transitive: true }
    }
}

impl FromStr for Level {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.to_lowercase().replace('_', "-");
        let level = LEVELS.iter().find(|level| level.0 == name).map(|level| level.1);
        level.ok_or_else(|| format!("`{text}` is not one of {}", LEVELS.map(|level| level.0).join(", ")))
    }
}

impl TryFrom<String> for Level {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl Serialize for Level {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(LEVELS.iter().find(|level| level.1 == *self).map_or("", |level| level.0))
    }
}

/// A schema, and what messages call it.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub schema: &'a Schema,
    /// The type to compare.
    pub top: Id,
    pub label: &'a str,
}

impl<'a> Side<'a> {
    pub fn new(schema: &'a Schema, label: &'a str) -> Self {
        Self { schema, top: schema.root.id, label }
    }
}

/// Compares `new` with its `history`, oldest first. A rule and path make one finding, however many versions it hurts.
/// `stands` is asked about each finding with the index of the older schema, and may waive it.
pub fn with_history(
    history: &[Side],
    new: Side,
    level: Level,
    mut stands: impl FnMut(&Finding, usize) -> bool,
) -> Vec<Finding> {
    let (mut merged, mut indexes) = (Vec::new(), BTreeMap::new());
    let reach = if level.transitive { history.len() } else { 1 };
    let directions = [level.backward.then_some(true), level.forward.then_some(false)];
    for (index, &old) in history.iter().enumerate().rev().take(reach) {
        for is_backward in directions.into_iter().flatten() {
            let change = reading::Change { old, new, is_backward, is_adjacent: index + 1 == history.len() };
            for finding in change.findings().into_iter().filter(|finding| stands(finding, index)) {
                let at = *indexes.entry((finding.rule.id, finding.path.clone())).or_insert_with(|| {
                    merged.push(Break { finding, writers: VecDeque::new(), readers: VecDeque::new() });
                    merged.len() - 1
                });
                let labels = if is_backward { &mut merged[at].writers } else { &mut merged[at].readers };
                if labels.front() != Some(&old.label) {
                    labels.push_front(old.label);
                }
            }
        }
    }
    merged.into_iter().map(|it| it.into_finding(new.label)).collect()
}

/// A finding, with the older schemas that it concerns.
struct Break<'a> {
    finding: Finding,
    writers: VecDeque<&'a str>,
    readers: VecDeque<&'a str>,
}

impl Break<'_> {
    fn into_finding(self, new: &str) -> Finding {
        let [writers, readers] = [self.writers, self.readers].map(|labels| Vec::from(labels).join(", "));
        let groups: Vec<_> = [(new, &*writers), (&*readers, new)]
            .into_iter()
            .filter(|(on, with)| !on.is_empty() && !with.is_empty())
            .map(|(on, with)| format!("consumers on {on} that read events written with {with}"))
            .collect();
        self.finding.breaking(groups.join("; "))
    }
}
