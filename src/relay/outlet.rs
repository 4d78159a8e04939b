//! The Kafka side of a leader, be that `run`, `setup` or `recover`. Every call blocks.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::decide::{
    Caution, Packer, Topics,
    review::{Broker, Quarantine},
};
use crate::{
    batch::{Batch, Published, Sealed, TopicState},
    checkpoint::Checkpoint,
    config::Config,
    contract::Router,
    error::Result,
    held::{Content, State},
    kafka::{Cluster, DISTANT, HeldLog, RING_SIZE, Ring, Sink, checkpoints},
    ledger::{Entry, Ledger},
    metrics::Metrics,
};

/// Producers that have fenced every earlier leader.
pub struct Outlet {
    pub cluster: Cluster,
    pub sink: Sink,
    /// How many transactional ids a checkpoint must record.
    pub ring: usize,
    pub metrics: Arc<Metrics>,
    topics: Vec<(String, TopicState)>,
    round_trip: Duration,
}

impl Outlet {
    /// Fences, then reads the last checkpoint. `topics` are those that events are expected to go to.
    pub fn fence(
        cluster: &Cluster,
        mut topics: BTreeSet<String>,
        metrics: Arc<Metrics>,
    ) -> Result<(Self, Option<Checkpoint>)> {
        let config = cluster.config();
        topics.insert(config.held_topic());
        let mut states = cluster.describe(topics)?;
        let limits = states.values().filter_map(|state| match state {
            TopicState::Ready(info) => info.max_bytes(),
            TopicState::Missing | TopicState::Forbidden => None,
        });
        let smallest_limit = limits.min();
        states.remove(&config.held_topic());
        let mut ids = RING_SIZE;
        loop {
            let ring = Ring::fence(config, ids, smallest_limit)?;
            let checkpoint = checkpoints::latest(cluster)?;
            let recorded = checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.ring);
            if recorded <= ids {
                let round_trip = ring.round_trip();
                let (sink, topics) = (Sink::start(ring, round_trip)?, states.into_iter().collect());
                return Ok((
                    Self { cluster: cluster.clone(), sink, ring: ids, metrics, topics, round_trip },
                    checkpoint,
                ));
            }
            ids = recorded;
        }
    }

    pub(super) fn is_distant(&self) -> bool {
        self.round_trip >= DISTANT
    }

    /// Commits a checkpoint with no events.
    pub fn record(&self, checkpoint: &Checkpoint) -> Result<()> {
        let checkpoint = Checkpoint { ring: self.ring, ..checkpoint.clone() };
        self.commit(Sealed { batch: Batch::default(), checkpoint })?.outcome.map_err(|failure| failure.error)
    }

    /// A packer that goes on from `checkpoint`. It knows no held key until its first review.
    pub fn packer(
        &self,
        config: &Config,
        router: Router,
        checkpoint: Checkpoint,
        caution: Caution,
    ) -> Packer<Router> {
        let topics = Topics::new(config.kafka.partitioner, config.partition_counts());
        let partitions = self.topics.iter().map(|(_, state)| match state {
            TopicState::Ready(info) => info.partitions as usize,
            TopicState::Missing | TopicState::Forbidden => 0,
        });
        let caution = caution.sized_for(self.round_trip, partitions.sum());
        let mut packer = Packer::new(router, Checkpoint { ring: self.ring, ..checkpoint }, topics, caution);
        for (name, state) in &self.topics {
            packer.learn(name, state);
        }
        packer
    }

    pub(super) fn count(&self, published: &Published) {
        if published.outcome.is_ok() {
            self.metrics.transactions.inc();
            if let Some(last) =
                published.sealed.checkpoint.last_event.filter(|_| !published.sealed.batch.is_empty())
            {
                self.metrics.note_published(last.time);
            }
            for (contract, &count) in &published.sealed.batch.tally {
                self.metrics.count_events(contract, count);
            }
        }
    }
}

impl Broker for Outlet {
    fn commit(&self, sealed: Sealed) -> Result<Published> {
        self.sink.commit(sealed).inspect(|published| self.count(published))
    }

    fn describe(&self, topic: &str) -> Result<TopicState> {
        self.cluster.describe_one(topic)
    }

    fn ask_for(&self, topic: &str) -> Result<TopicState> {
        self.cluster.ask_for(topic)
    }
}

impl Quarantine for HeldLog {
    fn refresh(&mut self) -> Result<()> {
        self.catch_up(|_, _| {})
    }

    fn ledger(&self) -> &Ledger {
        self.ledger()
    }

    fn content(&self, entry: &Entry) -> Result<Content> {
        self.content(entry)
    }

    fn state(&self, entry: &Entry) -> Result<State> {
        self.state(entry)
    }
}
