//! Follows the replication stream: what to skip, when to end a batch, and how far the slot may advance.
//!
//! - The slot is confirmed only up to a checkpoint that has committed. Postgres may discard what is confirmed.
//! - A batch ends between Postgres transactions, unless one of them alone exceeds the limit.
//! - With no events, keepalives move the checkpoint on a timer; otherwise a quiet outbox would fill the disk.

use std::time::{Duration, Instant};

use super::{Packer, Setback, Step, replay::Replay, resume::forked};
use crate::{
    batch::{Published, Sealed},
    checkpoint::Commit,
    error::{Error, Result},
    event::{Origin, Route, Row, Wal},
    position::{Lsn, Position, Sequence},
    source::Sighting,
};

/// How often progress without events is committed.
const IDLE_INTERVAL: Duration = Duration::from_secs(2);

/// How long a batch may wait to fill while there is a backlog, where few large batches beat many small ones.
const BACKLOG_LINGER: Duration = Duration::from_millis(50);

pub struct Tracker<R> {
    pub packer: Packer<R>,
    replay: Option<Replay>,
    open: Option<Open>,
    /// Whether the batch holds a Postgres transaction that is complete.
    has_complete: bool,
    /// Take no further Postgres transaction into this batch.
    closing: bool,
    /// The quarantine can take no more, so the stream is being discarded and must be started anew.
    stalled: bool,
    sealed: (Position, Instant),
    waiting_since: Option<Instant>,
    delivered: Lsn,
    /// The checkpoint's clock moves to its `now` once the stream has passed its `wal_end`.
    sighting: Option<Sighting>,
}

/// The Postgres transaction being read.
struct Open {
    commit: Commit,
    last: Option<Position>,
    /// What it has added to the current batch.
    load: usize,
}

impl<R: Route> Tracker<R> {
    /// The packer's checkpoint must be in Kafka already. `slot` is where the stream starts.
    pub fn new(packer: Packer<R>, slot: Lsn, now: Instant) -> Self {
        Self {
            replay: Some(Replay::new(&packer.checkpoint, slot)).filter(|replay| !replay.is_over()),
            open: None,
            has_complete: false,
            closing: false,
            stalled: false,
            sealed: (packer.checkpoint.next, now),
            waiting_since: None,
            delivered: packer.checkpoint.next.commit,
            sighting: None,
            packer,
        }
    }

    /// Takes one message. If a topic's name comes back, describe it to the packer and give the message again.
    pub fn take(&mut self, wal: &Wal) -> Result<Option<String>> {
        if self.stalled {
            return Ok(None);
        }
        match (wal, &self.open) {
            (&Wal::Begin { commit, time }, None) => {
                let commit = Commit { lsn: commit, time };
                self.verify(|replay| replay.begin(commit))?;
                self.open = Some(Open { commit, last: None, load: 0 });
            }
            (Wal::Insert { change, row }, Some(_)) => return self.insert(*change, row),
            (&Wal::Commit { end }, Some(open)) => {
                let time = open.commit.time;
                self.open = None;
                self.has_complete = !self.packer.is_empty();
                self.packer.checkpoint.clock = self.packer.checkpoint.clock.max(time);
                self.advance(end)?;
            }
            (&Wal::Progress { upto }, None) => self.advance(upto)?,
            (Wal::Progress { .. }, Some(_)) => {}
            (Wal::Begin { .. }, Some(_)) | (Wal::Insert { .. } | Wal::Commit { .. }, None) => {
                return Err(Error::unavailable(
                    "Postgres sent a transaction out of order",
                    "the relay starts anew",
                ));
            }
        }
        Ok(None)
    }

    fn insert(&mut self, change: Lsn, row: &Row) -> Result<Option<String>> {
        let (packer, Some(open)) = (&mut self.packer, &mut self.open) else { return Ok(None) };
        let position = Position::of_change(open.commit.lsn, change, open.last);
        let sequence = Sequence { generation: packer.checkpoint.generation, position };
        let origin = Origin { sequence, commit_time: open.commit.time };
        if position >= packer.checkpoint.next {
            let before = packer.batch.load;
            let step = if packer.holds.has_unreadable_key() { Step::Full } else { packer.offer(row, origin) };
            match step {
                Step::Describe(topic) => return Ok(Some(topic)),
                Step::Full => self.stalled = true,
                Step::Ignored => {}
                Step::Packed => {
                    open.load += packer.batch.load - before;
                    packer.checkpoint.next = Position { ordinal: position.ordinal + 1, ..position };
                    packer.checkpoint.last_event = Some(open.commit);
                    packer.checkpoint.clock = packer.checkpoint.clock.max(open.commit.time);
                }
            }
        } else if self.replay.as_ref().is_some_and(|replay| replay.expects_no_event(open.commit))
            && packer.is_event(row, origin)
        {
            return Err(forked(format!(
                "the checkpoint has passed the transaction at {} without publishing its events",
                open.commit.lsn
            )));
        }
        open.last = Some(position);
        Ok(None)
    }

    fn advance(&mut self, to: Lsn) -> Result<()> {
        self.verify(|replay| replay.reach(to))?;
        let checkpoint = &mut self.packer.checkpoint;
        checkpoint.next = checkpoint.next.max(Position::at(to));
        if self.replay.is_none()
            && let Some(passed) = self.sighting.take_if(|sighting| sighting.wal_end <= to)
        {
            checkpoint.clock = checkpoint.clock.max(passed.now);
        }
        Ok(())
    }

    fn verify(&mut self, step: impl FnOnce(&mut Replay) -> Result<()>) -> Result<()> {
        self.replay.as_mut().map_or(Ok(()), step)?;
        self.replay.take_if(|replay| replay.is_over());
        Ok(())
    }

    pub fn sighted(&mut self, sighting: Sighting) {
        self.sighting.get_or_insert(sighting);
    }

    /// Whether the batch holds part of a Postgres transaction that is still being read.
    pub fn is_mid_transaction(&self) -> bool {
        !self.stalled && self.open.as_ref().is_some_and(|open| open.load > 0)
    }

    /// Whether to give it more. Memory is bounded only if the caller asks before each message.
    pub fn has_room(&self) -> bool {
        match &self.open {
            _ if self.stalled => true,
            Some(open) if open.load > 0 => open.load < self.packer.caution.split_load,
            _ => !self.closing && !self.packer.is_full(),
        }
    }

    /// When [`Tracker::poll`] may have a batch although no message has come.
    pub fn deadline(&self) -> Option<Instant> {
        let has_moved = self.packer.checkpoint.next != self.sealed.0;
        let idle = has_moved.then(|| self.sealed.1 + IDLE_INTERVAL);
        self.waiting_since.map(|since| since + BACKLOG_LINGER).or(idle).filter(|_| !self.is_mid_transaction())
    }

    /// The next batch, if it is time.
    pub fn poll(&mut self, now: Instant, is_behind: bool) -> Option<Sealed> {
        let is_due = if self.packer.is_empty() {
            self.deadline().is_some_and(|deadline| now >= deadline)
        } else {
            let since = *self.waiting_since.get_or_insert(now);
            !is_behind || !self.has_room() || now >= since + BACKLOG_LINGER
        };
        if !is_due {
            return None;
        }
        if self.is_mid_transaction() && self.has_room() {
            self.closing = self.has_complete;
            return None;
        }
        Some(self.seal(now))
    }

    /// Ends the batch where it stands.
    pub fn seal(&mut self, now: Instant) -> Sealed {
        if let Some(open) = &mut self.open {
            open.load = 0;
        }
        (self.has_complete, self.closing, self.waiting_since) = (false, false, None);
        self.sealed = (self.packer.checkpoint.next, now);
        self.packer.seal()
    }

    pub fn settle(&mut self, published: Published) -> Result<(), Setback> {
        self.delivered = self.packer.settle(published)?.next.commit;
        Ok(())
    }

    /// How far the slot may be confirmed.
    pub fn confirmable(&self) -> Option<Lsn> {
        self.replay.is_none().then_some(self.delivered)
    }

    pub fn is_stalled(&self) -> bool {
        self.stalled
    }

    /// Whether the cause of a stall is gone, so that the stream should be started again from the checkpoint.
    pub fn must_restart(&self) -> bool {
        let holds = self.packer.holds();
        self.stalled && !holds.has_unreadable_key() && holds.events() < self.packer.max_held
    }
}
