//! Turns rows into the next batch: each goes to its topic, or is held along with all later events of its key.
//! A hold and its release are notes in the batch, so they commit with the checkpoint that depends on them.

use super::{Caution, Holds, MAX_HELD, Setback, Topics};
use crate::{
    batch::{Batch, Published, Sealed, TopicState},
    checkpoint::{Checkpoint, Commit},
    event::{Cause, Fault, Key, Origin, Record, Route, Row},
    held::{Blocks, Content, State},
    ledger::Entry,
};

/// How much of an id, type, key or message a held event's state keeps. The row itself is kept whole.
const SHOWN_CHARS: usize = 1_000;

pub struct Packer<R> {
    pub router: R,
    /// True once `batch` has committed.
    pub checkpoint: Checkpoint,
    pub max_held: usize,
    pub(super) batch: Batch,
    pub(super) holds: Holds,
    pub(super) caution: Caution,
    topics: Topics,
    record: Record,
    spare: Batch,
    batches: u32,
    newly_held: Option<State>,
}

/// What became of a row.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub enum Step {
    Packed,
    /// The row is no event.
    Ignored,
    /// Nothing has changed. Describe this topic to [`Packer::learn`], then offer the row again.
    Describe(String),
    /// Nothing has changed: the row must be held, and the quarantine is full.
    Full,
}

impl<R: Route> Packer<R> {
    pub fn new(router: R, checkpoint: Checkpoint, topics: Topics, caution: Caution) -> Self {
        Self {
            router,
            checkpoint,
            max_held: MAX_HELD,
            batch: Batch::default(),
            holds: Holds::default(),
            caution,
            topics,
            record: Record::default(),
            spare: Batch::default(),
            batches: 0,
            newly_held: None,
        }
    }

    pub fn holds(&self) -> &Holds {
        &self.holds
    }

    pub fn topics(&self) -> &Topics {
        &self.topics
    }

    /// Whether the row of the last [`Step::Describe`] has no contract.
    pub fn is_passing_through(&self) -> bool {
        self.record.contract.is_empty()
    }

    /// Whether that was news.
    pub fn learn(&mut self, topic: &str, state: &TopicState) -> bool {
        self.topics.learn(topic, state, &mut self.checkpoint.partitions)
    }

    /// The first event since the last call that was held for a fault of its own.
    pub fn newly_held(&mut self) -> Option<State> {
        self.newly_held.take()
    }

    pub fn is_empty(&self) -> bool {
        self.batch.is_empty()
    }

    pub fn oldest(&self) -> Option<Commit> {
        self.batch.oldest
    }

    pub fn is_full(&self) -> bool {
        self.batch.load >= self.caution.batch_load
    }

    pub(super) fn is_event(&mut self, row: &Row, origin: Origin) -> bool {
        self.router.route(row, origin, &mut self.record) != Ok(false)
    }

    pub fn offer(&mut self, row: &Row, origin: Origin) -> Step {
        let fault = match self.pack(row, origin) {
            Ok(step) => return step,
            Err(fault) => fault,
        };
        if self.holds.events() >= self.max_held {
            return Step::Full;
        }
        let state = self.hold(row, origin, fault);
        if self.newly_held.is_none() && state.fault.cause != Cause::Queued {
            self.newly_held = Some(state.clone());
        }
        self.batch.note(state.notes_with(row));
        Step::Packed
    }

    /// Tries a held event again. Every older one that stays held must have been kept or retried since the holds were cleared.
    pub(super) fn retry(&mut self, entry: &Entry, content: &Content) -> Step {
        let fixed =
            content.fixed_payload.as_ref().map(|payload| self.router.with_payload(&content.row, payload));
        let (row, outcome) = match &fixed {
            Some(Err(fault)) => (&content.row, Err(fault.clone())),
            Some(Ok(row)) => (row, self.pack(row, entry.origin)),
            None => (&content.row, self.pack(&content.row, entry.origin)),
        };
        match outcome {
            Ok(Step::Describe(topic)) => return Step::Describe(topic),
            Ok(_) => self.batch.note(State::erasure(entry.origin.sequence, entry.row_chunks)),
            Err(fault) => {
                let fix = entry.fix.as_ref().map(|fix| fix.chunked.clone());
                let state =
                    State { row_chunks: entry.row_chunks, fix, ..self.hold(row, entry.origin, fault) };
                if !entry.agrees_with(&state) {
                    self.batch.note([state.note()]);
                }
            }
        }
        Step::Packed
    }

    fn pack(&mut self, row: &Row, origin: Origin) -> Result<Step, Fault> {
        if !self.router.route(row, origin, &mut self.record)? {
            return Ok(Step::Ignored);
        }
        let Some(placed) = self.topics.place(&self.record, self.batches) else {
            return Ok(Step::Describe(self.record.topic.clone()));
        };
        let (topic, partition) = placed?;
        if let Some(reason) = self.caution.rejected.get(&origin.sequence) {
            return Err(Fault::new(
                Cause::Rejected,
                format!("the topic `{topic}` rejected the event: {reason}"),
            ));
        }
        if self.holds.delays(self.record.key.get()) {
            return Err(Fault::new(Cause::Queued, "waits for an earlier event that is held"));
        }
        self.batch.push(topic, partition, origin, &self.record);
        Ok(Step::Packed)
    }

    fn hold(&mut self, row: &Row, origin: Origin, fault: Fault) -> State {
        let identity = self.router.identify(row);
        let blocks = Blocks::from(&identity.key);
        self.holds.add(blocks, fault.cause);
        let shown = |text: &str| text.chars().take(SHOWN_CHARS).collect::<String>();
        State {
            sequence: origin.sequence,
            commit_time: origin.commit_time,
            id: shown(&identity.id),
            event_type: identity.event_type.as_deref().map(shown),
            key: match &identity.key {
                Key::Bytes(bytes) => Some(shown(&String::from_utf8_lossy(bytes))),
                Key::Null | Key::Unreadable => None,
            },
            blocks,
            fault: Fault { message: shown(&fault.message), path: shown(&fault.path), ..fault },
            row_chunks: 0,
            fix: None,
        }
    }

    /// Ends the batch. Commit and settle batches in the order of sealing, and none after one that has failed.
    pub fn seal(&mut self) -> Sealed {
        self.batches = self.batches.wrapping_add(1);
        let batch = std::mem::replace(&mut self.batch, std::mem::take(&mut self.spare));
        self.checkpoint.events += batch.event_count();
        Sealed { batch, checkpoint: self.checkpoint.clone() }
    }

    /// Gives the checkpoint that is now in Kafka. After an error the packer is ahead of Kafka and must be dropped.
    pub fn settle(&mut self, Published { sealed, outcome }: Published) -> Result<Checkpoint, Setback> {
        let Sealed { mut batch, checkpoint } = sealed;
        outcome.map_err(|failure| self.caution.after_failure(&batch, failure))?;
        // A bare checkpoint proves nothing about batches, and each attempt at leading starts with one.
        if !batch.is_empty() {
            self.caution.after_success();
        }
        batch.recycle();
        self.spare = batch;
        Ok(checkpoint)
    }
}
