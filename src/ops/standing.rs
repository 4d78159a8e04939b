//! Where a relay stands, as far as Postgres and Kafka answer: the part that `status` and `doctor` share.
//! It only reads, and a part that fails becomes a finding without hiding the others.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use crate::{
    checkpoint::Checkpoint,
    config::Config,
    error::{Error, Kind, Refusal, Result},
    held::Blocks,
    kafka::{Cluster, HeldLog, blocking, checkpoints},
    postgres::{Database, Replication},
    relay::decide::{MAX_HELD, resume},
    report::Finding,
    source::{Sighting, Slot},
};

/// The rule of a finding that says that something could not be checked.
pub const UNREACHABLE: &str = "UNREACHABLE";
pub const NOT_SET_UP: &str = "NOT_SET_UP";

/// The value, or else the error as one more finding.
pub fn noting<T>(findings: &mut Vec<Finding>, outcome: Result<T>) -> Option<T> {
    let note = |Error { kind, message, fix }| {
        let rule = match kind {
            Kind::Usage => "CONFIGURATION",
            Kind::Unavailable => UNREACHABLE,
            Kind::Refused(why) => why.id(),
        };
        findings.push(Finding::error(rule, message, fix));
    };
    outcome.map_err(note).ok()
}

/// The outer `None` of a field says that it could not be read, the inner one that there is none.
#[derive(Default)]
pub struct Standing {
    pub slot: Option<Option<Slot>>,
    pub checkpoint: Option<Option<Checkpoint>>,
    pub seen: Option<Sighting>,
    pub held: Option<Held>,
    /// Where `run` would go on from.
    pub resume: Option<Checkpoint>,
    pub findings: Vec<Finding>,
}

#[derive(Debug, Default, Serialize)]
pub struct Held {
    pub events: usize,
    pub keys: usize,
    pub by_cause: BTreeMap<&'static str, usize>,
    pub stops_stream: bool,
}

impl Standing {
    pub async fn read(config: &Config, database: Option<&Database>, cluster: Option<&Cluster>) -> Self {
        let quick = Self::read_with(checkpoints::peek, config, database, cluster).await;
        // The slot can be confirmed a moment before its checkpoint is visible, and only waiting rules that out.
        let is_doubtful = |finding: &Finding| {
            [Refusal::SlotAhead, Refusal::CheckpointLost].iter().any(|why| why.id() == finding.rule)
        };
        if quick.findings.iter().any(is_doubtful) {
            return Self::read_with(checkpoints::latest, config, database, cluster).await;
        }
        quick
    }

    /// In the order that [`resume::resume`] needs.
    async fn read_with(
        read: fn(&Cluster) -> Result<Option<Checkpoint>>,
        config: &Config,
        database: Option<&Database>,
        cluster: Option<&Cluster>,
    ) -> Self {
        let mut it = Self::default();
        if let Some(database) = database {
            it.slot = noting(&mut it.findings, database.slot().await);
        }
        if let Some(cluster) = cluster.cloned() {
            it.checkpoint = noting(&mut it.findings, blocking(move || read(&cluster)).await);
        }
        if let (Some(database), Some(_)) = (database, &it.slot) {
            it.seen = noting(&mut it.findings, database.sighting().await);
        }
        if let (Some(cluster), Some(Some(_))) = (cluster.cloned(), &it.checkpoint) {
            it.held = noting(&mut it.findings, blocking(move || Held::read(&cluster)).await);
        }
        it.judge(config).await;
        it
    }

    async fn judge(&mut self, config: &Config) {
        let name = config.slot();
        let slot = self.slot.as_ref().map(|slot| slot.as_ref().filter(|slot| slot.lost.is_none()));
        let verdict = match (slot, &self.checkpoint, &self.seen) {
            (Some(None), Some(None), _) => {
                let message = format!("there is neither a slot `{name}` nor a checkpoint");
                return self.findings.push(Finding::error(NOT_SET_UP, message, "outboxd setup"));
            }
            (Some(Some(_)), Some(None), _) => Err(resume::no_checkpoint(&config.checkpoint_topic(), &name)),
            (Some(None), Some(Some(checkpoint)), _) => Err(resume::no_slot(&name, checkpoint)),
            (Some(Some(slot)), Some(Some(checkpoint)), Some(seen)) => {
                // With every WAL sender taken, as it may be by the relay itself, the history stays unchecked.
                match async { Replication::connect(config).await?.server().await }.await {
                    Ok(server) => resume::resume(checkpoint, &server, &name, slot, seen).map(Some),
                    Err(Error { message, fix, .. }) => {
                        let message =
                            format!("cannot hold the checkpoint against the server's history: {message}");
                        self.findings.push(Finding::warning("HISTORY_UNCHECKED", message, fix));
                        Ok(None)
                    }
                }
            }
            _ => Ok(None),
        };
        let may_run = verdict.is_ok();
        self.resume = noting(&mut self.findings, verdict).flatten();
        if may_run && slot.flatten().is_some_and(|slot| slot.active_pid.is_none()) {
            let message = format!("no relay holds the slot `{name}`, so events wait and WAL is kept");
            self.findings.push(Finding::warning("NO_LEADER", message, "outboxd run"));
        }
        self.findings.extend(self.held.as_ref().and_then(Held::finding));
    }
}

impl Held {
    fn read(cluster: &Cluster) -> Result<Self> {
        let mut log = HeldLog::open(cluster)?;
        log.catch_up(|_, _| {})?;
        let (mut held, mut keys) = (Self::default(), HashSet::new());
        for entry in log.ledger().entries() {
            held.events += 1;
            *held.by_cause.entry(entry.cause.name()).or_default() += 1;
            match entry.blocks {
                Blocks::Nothing => {}
                Blocks::Key(key) => drop(keys.insert(key)),
                Blocks::Stream => held.stops_stream = true,
            }
        }
        held.keys = keys.len();
        held.stops_stream |= held.events >= MAX_HELD;
        Ok(held)
    }

    fn finding(&self) -> Option<Finding> {
        let fix = "outboxd held list";
        match self.events {
            0 => None,
            _ if self.stops_stream => {
                let message =
                    "the quarantine is full, or holds an event whose key cannot be read, so events stop";
                Some(Finding::error("STREAM_HELD", message, fix))
            }
            count => Some(Finding::warning("EVENTS_HELD", format!("events in the quarantine: {count}"), fix)),
        }
    }
}
