//! What the held topic remembers about events that are not in their topics.

use std::collections::BTreeMap;

use crate::{
    error::Result,
    event::Micros,
    held::{Action, Item},
    kafka::{Cluster, HeldLog},
    roster::{IdDigest, Listed},
    spill::Spool,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub enum Fate {
    Held,
    Dropped,
    /// By a backfill or `recover` that has not ended.
    Sent,
    Skipped,
}

#[derive(Default)]
pub struct Memory {
    /// By name.
    pub rosters: BTreeMap<String, Listed>,
    /// The highest among held events.
    pub generation: u16,
}

impl Memory {
    /// Shows `each` the ids that the topic knows. Blocks.
    pub fn read(cluster: &Cluster, mut each: impl FnMut(IdDigest, Fate) -> Result<()>) -> Result<Self> {
        let (mut memory, mut log) = (Self::default(), HeldLog::open(cluster)?);
        let (mut held, mut dropped, mut rosters) = (BTreeMap::new(), Vec::new(), Spool::default());
        let mut spooled = Ok(());
        log.catch_up_fully(|_, item| match item {
            Item::State(state) => drop(held.insert(state.sequence, IdDigest::of(&state.id))),
            Item::Erased(sequence) => drop(held.remove(&sequence)),
            Item::Decision(decision) if matches!(decision.request.action, Action::Drop(_)) => {
                dropped.extend(decision.event.map(|event| IdDigest::of(&event.id)));
            }
            Item::Roster(roster) if spooled.is_ok() => {
                memory.rosters.insert(roster.name.clone(), roster.listed);
                spooled = rosters.push(&(roster.name, roster.ids));
            }
            Item::RosterErased(name) => drop(memory.rosters.remove(&name)),
            _ => {}
        })?;
        spooled?;
        memory.generation = held.keys().next_back().map_or(0, |sequence| sequence.generation);
        held.into_values().try_for_each(|id| each(id, Fate::Held))?;
        dropped.into_iter().try_for_each(|id| each(id, Fate::Dropped))?;
        for roster in rosters.read()? {
            let (name, ids) = roster?;
            let fate = match memory.rosters.get(&name) {
                Some(Listed::Sent) => Fate::Sent,
                Some(Listed::Skipped { .. }) => Fate::Skipped,
                None => continue,
            };
            ids.into_iter().try_for_each(|id| each(id, fate))?;
        }
        Ok(memory)
    }

    /// When `setup` skipped rows, and the time before which it listed none.
    pub fn skipped(&self) -> Option<(Micros, Option<Micros>)> {
        self.rosters.values().find_map(|listed| match *listed {
            Listed::Skipped { at, older_than } => Some((at, older_than)),
            Listed::Sent => None,
        })
    }

    pub fn sent_rosters(&self) -> impl Iterator<Item = String> {
        self.rosters.iter().filter(|(_, listed)| **listed == Listed::Sent).map(|(name, _)| name.clone())
    }
}
