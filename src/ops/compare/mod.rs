//! Compares the table and the slot's backlog with the topics, by event id, for `audit` and `recover`.
//!
//! - The order of reading makes it sound beside a running relay: table and slot, then the checkpoint, then the held
//!   topic, then the topics. An event moves only in that direction, so none can slip between two of them.
//! - Everything read becomes a small trace, and traces are sorted on disk, so memory is bounded.

mod absence;
mod baseline;
mod join;
mod topics;
mod trace;

use std::sync::Arc;

pub use baseline::Baseline;
pub use join::{Comparison, Tally};
pub use trace::{Candidate, Occurrence, Verdict};
use trace::{Logged, Names, Trace};

use super::{
    backlog::{self, Troubles},
    memory::Memory,
    progress::Progress,
};
use crate::{
    batch::TopicState,
    config::Config,
    contract::{Contracts, Router, id_header},
    error::Result,
    event::{Column, Identity, Key, Micros, Route, Row},
    held,
    kafka::{Cluster, checkpoints},
    position::Lsn,
    postgres::{Database, Replication, Selection, Stream},
    relay::decide::key_hash,
    roster::IdDigest,
    spill::Sorter,
};

/// Which events to compare.
#[derive(Debug, Clone, Default)]
pub struct Scope {
    pub since: Option<Micros>,
    pub until: Option<Micros>,
    pub id: Option<String>,
    /// The bounds apply to the table alone, and all of the slot and the topics is compared.
    pub bounds_table_only: bool,
    /// How many events of each kind to name.
    pub examples: usize,
}

impl Scope {
    pub fn selection(&self) -> Selection<'_> {
        Selection { since: self.since, until: self.until, id: self.id.as_deref(), ..Selection::default() }
    }

    fn covers(&self, time: Micros) -> bool {
        self.bounds_table_only
            || self.since.is_none_or(|since| time >= since) && self.until.is_none_or(|until| time < until)
    }
}

pub struct Survey {
    config: Arc<Config>,
    router: Router,
    scope: Scope,
    topics: Names,
    columns: Option<Arc<[Column]>>,
    traces: Sorter<(IdDigest, Trace)>,
    /// What the row says about itself, when the scope is one id.
    pub identity: Option<Identity>,
}

impl Survey {
    pub fn new(config: &Arc<Config>, contracts: &Contracts, scope: Scope) -> Result<Self> {
        let mut topics = Names::default();
        contracts.topics(config).iter().for_each(|name| _ = topics.index(name));
        let router = Router::offline(config, contracts)?;
        let traces = Sorter::default();
        Ok(Self { config: config.clone(), router, scope, topics, columns: None, traces, identity: None })
    }

    /// Reads table and slot while a relay may be running, and changes nothing.
    pub async fn observe(&mut self, database: &Database, cluster: &Cluster) -> Result<(Baseline, Troubles)> {
        let mut replication = Replication::connect(&self.config).await?;
        let server = replication.server().await?;
        self.read_table(database, None).await?;
        let stream = match database.usable_slot().await? {
            Some(_) => Some(replication.start_on_copy(Lsn(0)).await?),
            None => None,
        };
        let mut baseline = Baseline::read(database, cluster, &server, checkpoints::latest).await?;
        let troubles = match stream {
            Some(stream) => {
                self.read_slot(stream, database.wal_horizon().await?, &mut baseline, |_, _| Ok(())).await?
            }
            None => Troubles::default(),
        };
        Ok((baseline, troubles))
    }

    /// In a snapshot, rows are numbered as an ordered scan of the same scope gives them.
    pub async fn read_table(&mut self, database: &Database, snapshot: Option<&str>) -> Result<()> {
        self.columns = database.table_columns().await?;
        let selection = Selection { snapshot, ordered: snapshot.is_some(), ..self.scope.selection() };
        let mut scan = database.select(selection).await?;
        let (mut progress, mut ordinal) = (Progress::new("reading the table", scan.estimate()), 0);
        while let Some(row) = scan.next().await? {
            if let Some((identity, candidate)) = self.candidate(&row, ordinal) {
                // The id as the topics spell it, which for a uuid need not be as it was typed.
                if self.scope.id.is_some() {
                    (self.scope.id, self.identity) = (Some(identity.id.clone()), Some(identity));
                }
                self.traces.push((IdDigest::of(&candidate.id), Trace::Row(candidate)))?;
            }
            ordinal += 1;
            progress.step();
        }
        Ok(())
    }

    /// Comes after the table. `keep` sees each event with its commit time, in the order of their ordinals.
    pub async fn read_slot(
        &mut self,
        stream: Stream,
        upto: Lsn,
        baseline: &mut Baseline,
        mut keep: impl FnMut(&Row, Micros) -> Result<()>,
    ) -> Result<Troubles> {
        let mut ordinal = 0;
        let troubles = backlog::read(stream, upto, baseline.replay(), |row, position, commit_time| {
            let Some((identity, mut candidate)) = self.candidate(&row, ordinal) else { return Ok(()) };
            let mut columns = self.columns.iter().flat_map(|columns| columns.iter());
            let is_partial = columns.any(|column| row.index_of(&column.name).is_none());
            // Where a column list has hidden the id, only the table's copy of the row can be used.
            if is_partial && identity.id.is_empty()
                || self.scope.id.as_ref().is_some_and(|id| *id != identity.id)
            {
                return Ok(());
            }
            if self.scope.id.is_some() {
                self.identity.get_or_insert(identity);
            }
            candidate.logged = Some(Logged { position, commit_time, is_partial });
            ordinal += 1;
            keep(&row, commit_time)?;
            self.traces.push((IdDigest::of(&candidate.id), Trace::Logged(candidate)))
        })
        .await?;
        baseline.learn(&troubles);
        Ok(troubles)
    }

    fn candidate(&mut self, row: &Row, ordinal: u64) -> Option<(Identity, Candidate)> {
        if !self.router.is_event(row) {
            return None;
        }
        let topic = self.router.topic_of(row).map(|name| self.topics.index(&name));
        let identity = self.router.identify(row);
        let key = match &identity.key {
            Key::Bytes(key) => Some((held::digest(key), key_hash(self.config.kafka.partitioner, key))),
            Key::Null | Key::Unreadable => None,
        };
        let (id, created_at) = (identity.id.clone(), identity.created_at);
        Some((identity, Candidate { ordinal, id, created_at, topic, key, logged: None }))
    }

    /// Reads Kafka and shows `judged` each event. Blocks.
    pub fn compare(
        mut self,
        cluster: &Cluster,
        baseline: &Baseline,
        judged: impl FnMut(&Candidate, Verdict),
    ) -> Result<Comparison> {
        let memory = match cluster.describe_one(&self.config.held_topic())? {
            TopicState::Missing => Memory::default(),
            _ => Memory::read(cluster, |id, fate| self.traces.push((id, Trace::Fate(fate))))?,
        };
        baseline.checkpoint.partitions.keys().for_each(|name| _ = self.topics.index(name));
        let since = self.scope.since.filter(|_| !self.scope.bounds_table_only);
        let from = since.or(self.identity.and_then(|identity| identity.created_at));
        let mut join = join::Join::new(&self.config, self.scope, self.topics.clone(), self.traces);
        let shelves = topics::read(cluster, &self.topics, baseline, from, |id, copy| join.add(id, copy))?;
        let judge = absence::Judge::new(baseline, &memory, shelves, id_header(&self.config).is_some());
        join.run(&judge, memory, judged)
    }
}
