//! Prunes the outbox beside the leader, for as long as it leads. A failure here never stops the relay.

use std::{collections::BTreeMap, time::Duration};

use tokio::{sync::watch, task::JoinHandle};

use crate::{
    checkpoint::{Existing, Start},
    config::Period,
    error::Result,
    event::Micros,
    held::Item,
    kafka::{Cluster, HeldLog, blocking},
    position::Lsn,
    postgres::{Database, Expiry},
};

const PASSES_PER_RETENTION: u32 = 10;
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(3600);

pub struct Retention {
    delivered: watch::Sender<Lsn>,
    task: JoinHandle<()>,
}

impl Retention {
    /// `None` without `outbox.retention`. `sender` is the process that streams to this leader.
    pub fn begin(cluster: &Cluster, start: &Start, sender: i32) -> Option<Self> {
        let Period(period) = cluster.config().outbox.retention?;
        let (delivered, progress) = watch::channel(Lsn(0));
        let skipped_before = (start.existing != Existing::None).then_some(start.time);
        let pruner = Pruner { cluster: cluster.clone(), period, skipped_before, sender, progress };
        Some(Self { delivered, task: tokio::spawn(pruner.run()) })
    }

    /// A committed checkpoint covers every commit before `lsn`.
    pub fn reached(&self, lsn: Lsn) {
        self.delivered.send_replace(lsn);
    }
}

impl Drop for Retention {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Pruner {
    cluster: Cluster,
    period: Duration,
    skipped_before: Option<Micros>,
    sender: i32,
    progress: watch::Receiver<Lsn>,
}

impl Pruner {
    async fn run(mut self) {
        let interval = (self.period / PASSES_PER_RETENTION).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
        let mut last_failure = None;
        loop {
            let failure = self.pass().await.map(|rows| tracing::debug!(rows, "pruned the outbox")).err();
            if let Some(error) = failure.as_ref().filter(|_| failure != last_failure) {
                tracing::warn!(fix = error.fix, "cannot prune the outbox: {}", error.message);
            }
            last_failure = failure;
            tokio::time::sleep(interval).await;
        }
    }

    async fn pass(&mut self) -> Result<u64> {
        let database = Database::connect(self.cluster.config()).await?;
        // On any other server, such as one just promoted, this leader's checkpoints say nothing about the rows.
        if database.slot().await?.is_none_or(|slot| slot.active_pid != Some(self.sender)) {
            return Ok(0);
        }
        let horizon = database.horizon().await?;
        let settled = loop {
            if let Some(settled) = horizon.reached_by(*self.progress.borrow_and_update()) {
                break settled;
            }
            if self.progress.changed().await.is_err() {
                return Ok(0);
            }
        };
        // Read only now, when every event before the horizon is either published or held.
        let cluster = self.cluster.clone();
        let held = blocking(move || held_ids(&cluster)).await?;
        let before = settled.time().saturating_sub(self.period.as_micros().try_into().unwrap_or(Micros::MAX));
        database.prune(settled, &Expiry { before, skipped_before: self.skipped_before, held }).await
    }
}

fn held_ids(cluster: &Cluster) -> Result<Vec<String>> {
    let mut ids = BTreeMap::new();
    HeldLog::open(cluster)?.catch_up(|_, item| match item {
        Item::State(state) => drop(ids.insert(state.sequence, state.id)),
        Item::Erased(sequence) => drop(ids.remove(&sequence)),
        _ => {}
    })?;
    Ok(ids.into_values().collect())
}
