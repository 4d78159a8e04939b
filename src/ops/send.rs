//! Publishes rows that do not come from the stream, for a backfill and for `recover`.
//!
//! - Each batch commits with a roster of its ids, so a command that was killed knows what it had sent, whatever
//!   has since expired or been compacted.
//! - Each run has a generation of its own, so positions rise across runs and into the stream that follows.
//! - Rows stay in memory until their batch has committed, since finding one that the broker rejects takes
//!   several tries. Any other failure ends the command, to be run again.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

use tokio::task::JoinHandle;

use super::words;
use crate::{
    batch::{Batch, Published, Sealed},
    checkpoint::{Checkpoint, Commit, Phase},
    contract::Router,
    crash,
    error::{Error, Refusal, Result},
    event::{MAX_ROW_BYTES, Micros, Origin, Route, Row},
    held::Note,
    kafka::{Cluster, HeldLog, blocking},
    position::{Lsn, Position, Sequence},
    relay::{
        decide::{
            Caution, Packer, Setback, Step,
            review::{self, Broker, Scope},
        },
        outlet::Outlet,
    },
    roster::{IdDigest, Listed, Roster},
};

type Pending = (Row, Origin);

pub struct Sender {
    outlet: Arc<Outlet>,
    packer: Packer<Router>,
    topics: BTreeSet<String>,
    rows: u64,
    rosters: Vec<String>,
    /// Not yet offered to the packer.
    queue: VecDeque<Pending>,
    /// In the packer's batch.
    packed: Vec<Pending>,
    flight: Option<(JoinHandle<Result<Published>>, Vec<Pending>)>,
}

/// The leader's place in Kafka once everything has been sent.
pub struct Sent {
    pub outlet: Arc<Outlet>,
    pub checkpoint: Checkpoint,
    /// The rosters to erase when the command ends.
    pub rosters: Vec<String>,
    pub rows: u64,
    /// All held events, earlier ones too.
    pub held: u64,
}

impl Sender {
    /// Goes on from `marker`, which must be the last checkpoint. `generation` is the highest known to be in use.
    pub async fn start(
        cluster: &Cluster,
        router: Router,
        mut topics: BTreeSet<String>,
        marker: &Checkpoint,
        (phase, generation): (Phase, u16),
    ) -> Result<Self> {
        let generation = generation.max(marker.generation).checked_add(1).ok_or_else(|| {
            Error::usage("this relay has used up its generations", "set up a relay with another `name`")
        })?;
        topics.extend(marker.partitions.keys().cloned());
        let (cluster, marker, to_write) = (cluster.clone(), marker.clone(), topics.clone());
        let (outlet, packer) = blocking(move || {
            lead(&cluster, &router, &to_write, marker, (phase, generation), Caution::default())
        })
        .await?;
        let (rosters, queue, packed) = Default::default();
        Ok(Self { outlet, packer, topics, rows: 0, rosters, queue, packed, flight: None })
    }

    pub async fn send(&mut self, row: Row, commit_time: Micros) -> Result<()> {
        if row.bytes() > MAX_ROW_BYTES {
            let id = words::plain(&self.packer.router.identify(&row).id);
            return Err(Error::refused(
                Refusal::RowTooLarge,
                format!("the row with id `{id}` has {} bytes, and the limit is {MAX_ROW_BYTES}", row.bytes()),
                "delete the row or make it smaller, then run this command again",
            ));
        }
        self.rows += 1;
        // No transaction commits at 0, so these come before the stream's events of the same generation.
        let position = Position { change: Lsn(self.rows), ..Position::default() };
        let sequence = Sequence { generation: self.packer.checkpoint.generation, position };
        self.queue.push_back((row, Origin { sequence, commit_time }));
        self.pack().await
    }

    pub async fn finish(mut self) -> Result<Sent> {
        while self.flight.is_some() || !self.packed.is_empty() {
            self.launch().await?;
            self.pack().await?;
        }
        let held = self.packer.holds().events() as u64;
        let Self { outlet, packer, rosters, rows, .. } = self;
        Ok(Sent { outlet, checkpoint: packer.checkpoint, rosters, rows, held })
    }

    async fn pack(&mut self) -> Result<()> {
        while let Some((row, origin)) = self.queue.front() {
            match self.packer.offer(row, *origin) {
                Step::Packed | Step::Ignored => self.packed.extend(self.queue.pop_front()),
                Step::Describe(topic) => {
                    let (cluster, name) = (self.outlet.cluster.clone(), topic.clone());
                    self.packer.learn(&topic, &blocking(move || cluster.describe_one(&name)).await?);
                }
                Step::Full => {
                    return Err(Error::refused(
                        Refusal::Unfinished,
                        format!("the quarantine is full at {} events", self.packer.max_held),
                        "mend the causes that `outboxd held list` shows, then run this command again",
                    ));
                }
            }
            if self.packer.is_full() {
                self.launch().await?;
            }
        }
        Ok(())
    }

    /// Waits for the batch under way, then sends the next one off.
    async fn launch(&mut self) -> Result<()> {
        if let Some((flight, rows)) = self.flight.take() {
            let published =
                flight.await.unwrap_or_else(|cause| std::panic::resume_unwind(cause.into_panic()))?;
            if let Err(setback) = self.packer.settle(published) {
                return self.start_over(setback, rows).await;
            }
            crash::point("rows_sent");
        }
        if self.packed.is_empty() {
            return Ok(());
        }
        let rows = std::mem::take(&mut self.packed);
        let ids = rows.iter().map(|(row, _)| IdDigest::of(&self.packer.router.identify(row).id));
        let roster = Roster::new(Listed::Sent, ids.collect());
        let (outlet, mut sealed) = (self.outlet.clone(), self.packer.seal());
        sealed.batch.note([roster.note()]);
        self.rosters.push(roster.name);
        self.flight = Some((tokio::task::spawn_blocking(move || outlet.commit(sealed)), rows));
        Ok(())
    }

    async fn start_over(&mut self, setback: Setback, rejected: Vec<Pending>) -> Result<()> {
        let caution = searching(setback)?;
        let (packed, queue) = (std::mem::take(&mut self.packed), std::mem::take(&mut self.queue));
        self.queue = rejected.into_iter().chain(packed).chain(queue).collect();
        let (cluster, router) = (self.outlet.cluster.clone(), self.packer.router.clone());
        let (topics, marker) = (self.topics.clone(), self.packer.checkpoint.clone());
        let stage = (marker.phase, marker.generation);
        (self.outlet, self.packer) =
            blocking(move || lead(&cluster, &router, &topics, marker, stage, caution)).await?;
        Ok(())
    }
}

/// How to go on after the broker has rejected some event, which proves that the batch did not commit.
fn searching(setback: Setback) -> Result<Caution> {
    match setback {
        Setback { is_search: true, caution: Some(caution), .. } => Ok(*caution),
        Setback { error, .. } => Err(Error {
            fix: format!("{}\nthen run this command again; it goes on where it stopped", error.fix),
            ..error
        }),
    }
}

fn lead(
    cluster: &Cluster,
    router: &Router,
    topics: &BTreeSet<String>,
    mut marker: Checkpoint,
    (phase, generation): (Phase, u16),
    mut caution: Caution,
) -> Result<(Arc<Outlet>, Packer<Router>)> {
    let mut log = HeldLog::open(cluster)?;
    loop {
        let (outlet, found) = Outlet::fence(cluster, topics | &caution.topics, Default::default())?;
        if found.is_none_or(|found| (found.phase, found.generation) != (marker.phase, marker.generation)) {
            return Err(Error::unavailable(
                "another outboxd of this name has written a checkpoint meanwhile",
                "stop it, then run this command again",
            ));
        }
        marker = Checkpoint { phase, generation, ..marker };
        let mut packer = outlet.packer(cluster.config(), router.clone(), marker.clone(), caution);
        let scope = Scope { rejected: false, ..Scope::EVERYTHING };
        let outcome = review::flush(&mut packer, &outlet)
            .and_then(|()| review::review(&mut packer, &outlet, &mut log, scope));
        match outcome {
            Ok(()) => return Ok((Arc::new(outlet), packer)),
            Err(setback) => caution = searching(setback)?,
        }
    }
}

impl Sent {
    /// Commits notes with the checkpoint as it stands. Blocks.
    pub fn commit(&self, notes: impl IntoIterator<Item = Note>) -> Result<()> {
        let mut batch = Batch::default();
        batch.note(notes);
        let checkpoint = Checkpoint { ring: self.outlet.ring, ..self.checkpoint.clone() };
        self.outlet.commit(Sealed { batch, checkpoint })?.outcome.map_err(|failure| failure.error)
    }

    /// Commits the checkpoint with which `run` streams from `start`. `found_any` says that the topics held
    /// events before. Blocks.
    pub fn hand_over(&mut self, start: Lsn, found_any: bool) -> Result<()> {
        crash::point("before_hand_over");
        let checkpoint = &mut self.checkpoint;
        (checkpoint.phase, checkpoint.next, checkpoint.start.stream) =
            (Phase::Streaming, Position::at(start), start);
        // A history that forks before `start` may lack rows that have been published.
        checkpoint.last_event = (found_any || checkpoint.last_event.is_some() || !self.rosters.is_empty())
            .then(|| Commit { lsn: Lsn(start.0.saturating_sub(1)), time: checkpoint.clock });
        self.commit(self.rosters.iter().map(|name| Roster::erasure(name)))
    }
}

/// Which rows of a scan to send, by their place in it: one bit each.
#[derive(Default)]
pub struct Picks {
    words: Vec<u64>,
    pub count: u64,
}

impl Picks {
    pub fn add(&mut self, ordinal: u64) {
        let word = (ordinal / 64) as usize;
        self.words.resize(self.words.len().max(word + 1), 0);
        self.words[word] |= 1 << (ordinal % 64);
        self.count += 1;
    }

    /// Keeps errors too, wherever they come.
    pub fn among<T>(&self, items: impl Iterator<Item = Result<T>>) -> impl Iterator<Item = Result<T>> {
        items.zip(0..).filter(|(item, ordinal)| item.is_err() || self.has(*ordinal)).map(|(item, _)| item)
    }

    pub fn has(&self, ordinal: u64) -> bool {
        self.words.get((ordinal / 64) as usize).is_some_and(|word| word >> (ordinal % 64) & 1 == 1)
    }
}
