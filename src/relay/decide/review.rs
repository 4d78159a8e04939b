//! Applies people's requests and tries held events again, oldest first.
//!
//! The stream waits meanwhile, and the batch is empty at the start, so the held topic is the whole truth: the
//! set of held keys is rebuilt from it. Were the stream to go on, a busy key would never catch up with itself.

use std::collections::BTreeSet;

use super::{Holds, Packer, Setback, Step};
use crate::{
    batch::{Published, Sealed, TopicState},
    error::Result,
    event::{Cause, Route},
    held::{Action, Content, Decision, Note, State},
    ledger::{Entry, Ledger},
    position::Sequence,
};

/// Kafka, as far as the decisions need it.
pub trait Broker {
    fn commit(&self, sealed: Sealed) -> Result<Published>;
    fn describe(&self, topic: &str) -> Result<TopicState>;

    /// As `describe`, but a broker that creates topics by itself gets the chance to.
    fn ask_for(&self, topic: &str) -> Result<TopicState> {
        self.describe(topic)
    }
}

/// The held topic.
pub trait Quarantine {
    /// Brings the ledger up to the topic's true end.
    fn refresh(&mut self) -> Result<()>;
    fn ledger(&self) -> &Ledger;
    fn content(&self, entry: &Entry) -> Result<Content>;
    fn state(&self, entry: &Entry) -> Result<State>;
}

/// Which held events have a reason to be tried. An event that only waits for another always has.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Scope {
    /// The contracts may differ: every event but those that the broker rejected.
    pub contracts: bool,
    /// Some topic has changed.
    pub topics: bool,
    /// Those that the broker rejected. Only sending can tell, and each refusal costs a restart.
    pub rejected: bool,
}

impl Scope {
    pub const EVERYTHING: Self = Self { contracts: true, topics: true, rejected: true };

    fn covers(self, cause: Cause) -> bool {
        match cause {
            Cause::Rejected => self.rejected,
            Cause::Topic | Cause::TooLarge => self.topics || self.contracts,
            Cause::Payload | Cause::UnknownType | Cause::UnknownVersion | Cause::Queued => self.contracts,
        }
    }
}

/// Commits what the packer has, be it only a checkpoint.
pub fn flush<R: Route>(packer: &mut Packer<R>, broker: &impl Broker) -> Result<(), Setback> {
    let published = broker.commit(packer.seal())?;
    packer.settle(published).map(drop)
}

fn flush_any<R: Route>(packer: &mut Packer<R>, broker: &impl Broker) -> Result<(), Setback> {
    if packer.is_empty() { Ok(()) } else { flush(packer, broker) }
}

/// Repeats `step` for as long as it asks about topics.
pub fn with_topics<R: Route>(
    packer: &mut Packer<R>,
    broker: &impl Broker,
    mut step: impl FnMut(&mut Packer<R>) -> Step,
) -> Result<Step> {
    loop {
        match step(packer) {
            Step::Describe(topic) => {
                let state = if packer.is_passing_through() {
                    broker.ask_for(&topic)
                } else {
                    broker.describe(&topic)
                };
                packer.learn(&topic, &state?);
            }
            done => return Ok(done),
        }
    }
}

/// No batch may be under way. When this returns, all that it decided has been committed.
pub fn review<R: Route>(
    packer: &mut Packer<R>,
    broker: &impl Broker,
    quarantine: &mut impl Quarantine,
    mut scope: Scope,
) -> Result<(), Setback> {
    flush_any(packer, broker)?;
    quarantine.refresh()?;
    let ledger = quarantine.ledger();
    let someone_may_wait = !ledger.requests().is_empty() || scope.contracts && ledger.entries().len() > 0;
    let asked = decide(packer, broker, quarantine, &mut scope)?;

    // One that is rejected again ends the attempt, so each round goes on after the last such event.
    let is_rejected = |entry: &&Entry| entry.cause == Cause::Rejected;
    let newest_rejected =
        quarantine.ledger().entries().filter(is_rejected).last().map(|entry| entry.origin.sequence);
    let tried_upto = packer.caution.last_rejected.filter(|&last| Some(last) < newest_rejected);

    packer.holds = Holds::default();
    for entry in quarantine.ledger().entries() {
        let sequence = entry.origin.sequence;
        let alone = entry.cause == Cause::Rejected;
        let is_due = asked.contains(&sequence)
            || scope.covers(entry.cause) && (!alone || Some(sequence) > tried_upto)
            || entry.cause == Cause::Queued && !packer.holds.delays_held(entry.blocks);
        if !is_due {
            packer.holds.add(entry.blocks, entry.cause);
            continue;
        }
        if alone {
            flush_any(packer, broker)?;
            packer.caution.rejected.remove(&sequence);
        }
        let content = quarantine.content(entry)?;
        let _ = with_topics(packer, broker, |packer| packer.retry(entry, &content))?;
        if alone || packer.is_full() {
            flush_any(packer, broker)?;
        }
    }
    if someone_may_wait {
        packer.batch.note([Note::review_ended()]);
    }
    flush_any(packer, broker)
}

/// Commits a decision on each request ahead of any retry, so that a retry that fails is not asked for again.
/// Returns the events to be tried.
fn decide<R: Route>(
    packer: &mut Packer<R>,
    broker: &impl Broker,
    quarantine: &mut impl Quarantine,
    scope: &mut Scope,
) -> Result<BTreeSet<Sequence>, Setback> {
    let mut asked = BTreeSet::new();
    let mut touched = BTreeSet::new();
    for request in quarantine.ledger().requests().to_vec() {
        let target = request.action.target();
        // A second request on one event must see what the first did.
        if packer.is_full() || target.is_some_and(|target| !touched.insert(target)) {
            flush(packer, broker)?;
            quarantine.refresh()?;
        }
        let entry = target.and_then(|target| quarantine.ledger().get(target));
        let event = entry.map(|entry| quarantine.state(entry)).transpose()?;
        let mut erasure = Vec::new();
        match (&request.action, &event) {
            (Action::RetryAll, _) => *scope = Scope::EVERYTHING,
            (_, None) => {}
            (Action::Drop(_), Some(state)) => erasure = State::erasure(state.sequence, state.row_chunks),
            (Action::Retry(target), Some(_)) => drop(asked.insert(*target)),
            (Action::Fix(target, payload), Some(state)) => {
                packer.batch.note([State { fix: Some(payload.clone()), ..state.clone() }.note()]);
                asked.insert(*target);
            }
        }
        // Without transactions a crash can come between any two notes, and no event may vanish unrecorded.
        packer.batch.note(Decision { request, event }.notes().into_iter().chain(erasure));
    }
    if !packer.is_empty() {
        flush(packer, broker)?;
        quarantine.refresh()?;
    }
    Ok(asked)
}
