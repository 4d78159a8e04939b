//! Judges a run by what Postgres committed and what a `read_committed` consumer sees, never by a checkpoint.

use std::collections::{BTreeMap, BTreeSet};

use outboxd::{
    error::Refusal,
    held::{Action, Item},
    position::Lsn,
};

use super::{
    kafka::{Kafka, Payload},
    postgres::Postgres,
};

/// The numbers are events' ids.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Violation {
    Lost(u32),
    Doubled(u32),
    Reordered(u32),
    /// The relay went on, although the database has lost this published event.
    Phantom(u32),
    /// The slot passed an event that was neither published nor held.
    ConfirmedTooEarly(u32),
    CloneFenced,
    NeedlessRefusal(Refusal),
    /// The faults ended, and the relay neither delivered everything nor refused.
    Stuck,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Ending {
    Delivered(usize),
    Refused(Refusal),
}

/// The events that Kafka has, published or held.
fn taken(kafka: &Kafka) -> BTreeSet<u32> {
    let ids = kafka.committed(0..kafka.end_offset()).filter_map(|(_, payload)| match payload {
        Payload::Event { id, .. } => Some(*id),
        Payload::Note(_, item) => match &**item {
            Item::State(state) => state.id.parse().ok(),
            _ => None,
        },
        Payload::Checkpoint(_) => None,
    });
    ids.collect()
}

fn dropped(kafka: &Kafka) -> BTreeSet<u32> {
    let ids = kafka.committed(0..kafka.end_offset()).filter_map(|(_, payload)| {
        let Payload::Note(_, item) = payload else { return None };
        let Item::Decision(decision) = &**item else { return None };
        let event = decision.event.as_ref().filter(|_| matches!(decision.request.action, Action::Drop(_)));
        event?.id.parse().ok()
    });
    ids.collect()
}

pub fn check_confirmation(kafka: &Kafka, postgres: &Postgres, upto: Lsn) -> Result<(), Violation> {
    let mut passed =
        postgres.events().filter(|(commit, _)| (postgres.confirmed..upto).contains(commit)).peekable();
    let taken = passed.peek().map(|_| taken(kafka)).unwrap_or_default();
    let missing = passed.find(|(_, event)| !taken.contains(&event.id));
    missing.map_or(Ok(()), |(_, event)| Err(Violation::ConfirmedTooEarly(event.id)))
}

pub fn phantom(kafka: &Kafka, postgres: &Postgres) -> Option<u32> {
    let committed: BTreeSet<_> = postgres.events().map(|(_, event)| event.id).collect();
    taken(kafka).difference(&committed).next().copied()
}

/// What must hold even of a relay that has refused. Gives the events that were published.
pub fn check_order(kafka: &Kafka, is_exactly_once: bool) -> Result<BTreeSet<u32>, Violation> {
    let (mut seen, mut last_of_key, dropped) = (BTreeSet::new(), BTreeMap::new(), dropped(kafka));
    for (_, payload) in kafka.committed(0..kafka.end_offset()) {
        let &Payload::Event { id, key, sequence } = payload else { continue };
        if !seen.insert(id) {
            if is_exactly_once {
                return Err(Violation::Doubled(id));
            }
            continue;
        }
        // Without transactions, an event that was dropped can be read from the WAL and held once more.
        if key.is_some() && (is_exactly_once || !dropped.contains(&id)) {
            let last = last_of_key.insert(key, (id, sequence));
            if last.is_some_and(|last| last.0 > id || is_exactly_once && last.1 >= sequence) {
                return Err(Violation::Reordered(id));
            }
        }
    }
    Ok(seen)
}

/// What must hold of a relay that has caught up.
pub fn check_complete(kafka: &Kafka, postgres: &Postgres, seen: &BTreeSet<u32>) -> Result<(), Violation> {
    let dropped = dropped(kafka);
    let lost =
        postgres.events().map(|(_, event)| event.id).find(|id| !seen.contains(id) && !dropped.contains(id));
    lost.map(Violation::Lost).or(phantom(kafka, postgres).map(Violation::Phantom)).map_or(Ok(()), Err)
}
