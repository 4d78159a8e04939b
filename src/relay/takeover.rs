//! From standby to leader. The slot is the lock, and the order of the steps is what makes them safe:
//!
//! 1. Take the slot, so that a standby never fences a working leader.
//! 2. Hold a checkpoint against this server's history and slot, so that a clone or an old primary never does either.
//! 3. Fence, so that the checkpoint can no longer change.
//! 4. Read the slot, the checkpoint and the end of the WAL, in that order, and check again.
//! 5. Commit a checkpoint on the first id, which fails if another relay has fenced since.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::Mutex;

use super::{
    Relay,
    decide::{Setback, Tracker, resume, review},
    leading::{Leader, while_connected},
    outlet::Outlet,
};
use crate::{
    checkpoint::Checkpoint,
    error::{Error, Kind, Result},
    kafka::{Cluster, HeldLog, blocking, checkpoints},
    postgres::{Database, Replication, Stream},
    preflight,
    source::Server,
};

/// How often a standby asks whether the slot is free.
const STANDBY_INTERVAL: Duration = Duration::from_millis(100);

impl Relay {
    pub(super) async fn take_over(&mut self) -> Result<Leader, Setback> {
        let database = Arc::new(Database::connect(&self.config).await?);
        database.require_primary()?;
        let mut warnings = preflight::server(&database).await?;
        let contracts = self.contracts.borrow().contracts.clone();
        preflight::columns(&self.config, &contracts, &database).await?;
        // Before standing by, so that a rollout with wrong Kafka settings never replaces a working leader.
        if !self.has_passed_preflight {
            warnings.extend(preflight::kafka(&Cluster::new(&self.config)?, &contracts).await?);
            for warning in warnings {
                tracing::warn!(rule = warning.rule, fix = warning.fix, "{}", warning.message);
            }
            self.has_passed_preflight = true;
        }
        let (server, stream) = self.take_slot(&database).await?;
        // Only now: a standby may wait for weeks, and a client knows only the credentials that it was made with.
        let cluster = Cluster::new(&self.config)?;
        while_connected(&database, self.take_kafka(&database, cluster, server, stream)).await
    }

    async fn take_slot(&mut self, database: &Database) -> Result<(Server, Stream)> {
        loop {
            let Some(slot) = database.slot().await? else { return Err(self.why_no_slot().await?) };
            // Each failed start is an error in the server's log, and takes one of its senders.
            if slot.active_pid.is_none() {
                let mut replication = Replication::connect(&self.config).await?;
                let server = replication.server().await?;
                if let Some(stream) = replication.start().await? {
                    return Ok((server, stream));
                }
            }
            tokio::time::sleep(STANDBY_INTERVAL).await;
            // After a fault of our own, the slot's holder may be our last connection for a moment more.
            if database.slot().await?.is_some_and(|slot| slot.active_pid.is_some())
                && self.metrics.standby.set(1) == 0
            {
                self.outage.end();
                tracing::info!("standing by: another process holds the slot `{}`", self.config.slot());
            }
        }
    }

    async fn why_no_slot(&self) -> Result<Error> {
        let (slot, cluster) = (self.config.slot(), Cluster::new(&self.config)?);
        Ok(match blocking(move || checkpoints::latest(&cluster)).await? {
            Some(checkpoint) => resume::no_slot(&slot, &checkpoint),
            None => Error::usage(
                format!("this relay has not been set up: there is neither a slot `{slot}` nor a checkpoint"),
                "run `outboxd setup`",
            ),
        })
    }

    async fn take_kafka(
        &mut self,
        database: &Arc<Database>,
        cluster: Cluster,
        server: Server,
        stream: Stream,
    ) -> Result<Leader, Setback> {
        let (config, name) = (self.config.clone(), self.config.slot());
        let no_checkpoint = || resume::no_checkpoint(&config.checkpoint_topic(), &name);
        // While we hold the slot nobody else can move it, so it may be read this early.
        let slot =
            database.slot().await?.filter(|slot| slot.active_pid == Some(stream.pid())).ok_or_else(|| {
                Error::unavailable(
                    "the relay's two connections to Postgres did not reach the same server",
                    "let postgres.url name the primary directly, not a load balancer",
                )
            })?;
        let fits = async |read: fn(&Cluster) -> Result<Option<Checkpoint>>| {
            let cluster = cluster.clone();
            let checkpoint = blocking(move || read(&cluster)).await?.ok_or_else(no_checkpoint)?;
            resume::resume(&checkpoint, &server, &name, &slot, &database.sighting().await?)
        };
        // Waiting for a dead leader's open transaction takes long, so only a refusal is worth that certainty.
        let unfenced = match fits(checkpoints::peek).await {
            Err(Error { kind: Kind::Refused(_), .. }) => fits(checkpoints::latest).await?,
            outcome => outcome?,
        };

        let loaded = self.contracts.borrow_and_update().clone();
        let topics = loaded
            .topics
            .iter()
            .chain(unfenced.partitions.keys())
            .chain(&self.caution.topics)
            .cloned()
            .collect();
        let metrics = self.metrics.clone();
        let (log, (outlet, checkpoint)) = blocking(move || {
            Ok::<_, Error>((HeldLog::open(&cluster)?, Outlet::fence(&cluster, topics, metrics)?))
        })
        .await?;
        let checkpoint = checkpoint.ok_or_else(no_checkpoint)?;
        let checkpoint = resume::resume(&checkpoint, &server, &name, &slot, &database.sighting().await?)?;

        let mut packer = outlet.packer(&config, loaded.router.clone(), checkpoint, self.caution.hand_over());
        let scope = self.first_review;
        let (packer, outlet, log) = blocking(move || {
            let mut log = log;
            review::flush(&mut packer, &outlet)?;
            review::review(&mut packer, &outlet, &mut log, scope)?;
            log.rest()?;
            Ok::<_, Setback>((packer, outlet, log))
        })
        .await?;
        self.first_review.rejected = false;
        let tracker = Tracker::new(packer, slot.confirmed, Instant::now());
        Ok(Leader::new(tracker, stream, database.clone(), Arc::new(outlet), Arc::new(Mutex::new(log))))
    }
}
