//! The quarantine as people see it. Every call blocks.

mod ask;
mod view;

use std::collections::{BTreeMap, BTreeSet};

pub use ask::{Answer, Ask, ask};
pub use view::{Decisions, History, Listing, Shown};
use view::{Event, Ruling};

use super::words::plain;
use crate::{
    batch::TopicState,
    error::{Error, Result},
    held::{Blocks, Decision, Item, State},
    kafka::{Cluster, HeldLog},
    ledger::Entry,
    position::Sequence,
};

/// The held topic, read for one event.
struct Search {
    log: HeldLog,
    sequences: BTreeSet<Sequence>,
    decisions: Vec<Decision>,
}

impl Search {
    /// `name` is an event's id or, for one whose id is unreadable or shared, its position.
    fn new(cluster: &Cluster, name: &str) -> Result<Self> {
        let (mut log, mut sequences, mut decisions) = (HeldLog::open(cluster)?, BTreeSet::new(), Vec::new());
        let position = name.parse().ok();
        let is_named = |state: &State| state.id == name || Some(state.sequence) == position;
        log.catch_up_fully(|_, item| match item {
            Item::State(state) if is_named(&state) => drop(sequences.insert(state.sequence)),
            Item::Decision(decision) if decision.event.as_ref().is_some_and(is_named) => {
                decisions.push(*decision)
            }
            _ => {}
        })?;
        Ok(Self { log, sequences, decisions })
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.sequences.iter().filter_map(|&sequence| self.log.ledger().get(sequence))
    }

    fn history(&self) -> Result<Option<History>> {
        let event = self.entries().next().map(|entry| event(&self.log, entry)).transpose()?;
        let decisions: Vec<_> = self.decisions.iter().map(Ruling::of).collect();
        Ok((event.is_some() || !decisions.is_empty()).then_some(History { event, decisions }))
    }
}

/// With the event that it waits for, if it does.
fn event(log: &HeldLog, entry: &Entry) -> Result<Event> {
    let mut older = log.ledger().entries().take_while(|other| other.origin.sequence < entry.origin.sequence);
    let blocker = older.find(|other| other.blocks.delays(entry.blocks));
    let waits_for = blocker.map(|blocker| log.state(blocker)).transpose()?.map(|state| state.id);
    Ok(Event { waits_for, ..Event::of(log.state(entry)?) })
}

fn not_held(name: &str) -> Error {
    Error::usage(
        format!("no event `{}` is held", plain(name)),
        "`outboxd held list` shows those that are; `outboxd audit --id` finds any event",
    )
}

/// The oldest `limit` held events.
pub fn list(cluster: &Cluster, limit: usize) -> Result<Listing> {
    let mut log = HeldLog::open(cluster)?;
    log.catch_up_fully(|_, _| {})?;
    let (ledger, mut by_cause, mut heads) = (log.ledger(), BTreeMap::new(), BTreeMap::new());
    ledger.entries().for_each(|entry| *by_cause.entry(entry.cause).or_default() += 1);
    // States lie in the order of their last change, and reading them in any other would seek for each.
    let mut entries: Vec<_> = ledger.entries().take(limit).collect();
    entries.sort_by_key(|entry| entry.state_offset);
    let mut states = entries.into_iter().map(|entry| log.state(entry)).collect::<Result<Vec<_>>>()?;
    states.sort_by_key(|state| state.sequence);
    let events = states.into_iter().map(|state| {
        let blocker = [Blocks::Stream, state.blocks]
            .into_iter()
            .find(|it| it.delays(state.blocks) && heads.contains_key(it));
        let waits_for = blocker.and_then(|blocks| heads.get(&blocks).cloned());
        heads.entry(state.blocks).or_insert_with(|| state.id.clone());
        Event { waits_for, ..Event::of(state) }
    });
    let (held, open_requests) = (ledger.entries().len() as u64, ledger.requests().len() as u64);
    Ok(Listing { held, by_cause, open_requests, events: events.collect() })
}

/// Every decision, oldest first.
pub fn decisions(cluster: &Cluster) -> Result<Decisions> {
    let mut decisions = Vec::new();
    HeldLog::open(cluster)?.catch_up_fully(|_, item| {
        if let Item::Decision(decision) = item {
            decisions.push(Ruling::of(&decision));
        }
    })?;
    Ok(Decisions { decisions })
}

/// `None` if the event is not held, and no decision names it.
pub fn history(cluster: &Cluster, name: &str) -> Result<Option<History>> {
    match cluster.describe_one(&cluster.config().held_topic())? {
        TopicState::Missing => Ok(None),
        _ => Search::new(cluster, name)?.history(),
    }
}

pub fn show(cluster: &Cluster, name: &str) -> Result<Shown> {
    let search = Search::new(cluster, name)?;
    let history = search.history()?.ok_or_else(|| not_held(name))?;
    let content = search.entries().next().map(|entry| search.log.content(entry)).transpose()?;
    Ok(Shown::new(history, content))
}
