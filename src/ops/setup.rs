//! Creates what a relay needs. Safe to repeat, and safe to kill.
//!
//! The slot and the first checkpoint are made only when both are absent. A checkpoint in [`Phase::Starting`] goes
//! ahead of the slot, so a slot without any checkpoint is never ours to adopt: its position proves nothing.

use std::{fmt, sync::Arc};

use serde::Serialize;

use super::{provision, take_over::TakeOver};
use crate::{
    checkpoint::{Checkpoint, Existing, Phase, Source},
    config::Config,
    contract::{Contracts, Router},
    crash,
    error::{Error, Result},
    kafka::{Cluster, HeldLog, blocking, checkpoints, checks},
    position::Position,
    postgres::{Database, Replication, Selection},
    preflight,
    relay::{decide::resume, outlet::Outlet},
    report::Finding,
};

#[derive(Clone, Default)]
pub struct Options {
    pub skip_existing: bool,
    pub take_over: Option<TakeOver>,
}

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub created: Vec<String>,
    pub findings: Vec<Finding>,
}

struct Setup {
    config: Arc<Config>,
    contracts: Contracts,
    database: Database,
    cluster: Cluster,
    report: Report,
}

pub async fn setup(config: Config, options: &Options) -> Result<Report> {
    let config = Arc::new(config);
    let (contracts, cluster) = (Contracts::load(&config)?, Cluster::new(&config)?);
    let database = Database::connect(&config).await?;
    let mut report = Report { findings: preflight::server(&database).await?, ..Report::default() };
    report.findings.extend(preflight::kafka(&cluster, &contracts).await?);
    // Two replicas' init containers may well run this at once.
    while !database.try_lock_setup().await? {
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    }
    let mut setup = Setup { config, contracts, database, cluster, report };
    setup.run(options).await?;
    let (cluster, topics) = (setup.cluster, provision::topics(&setup.config, &setup.contracts));
    let findings = blocking(move || {
        let in_use = checkpoints::peek(&cluster)?.map(|checkpoint| checkpoint.partitions);
        checks::topics(&cluster, &topics, &in_use.unwrap_or_default())
    });
    setup.report.findings.extend(findings.await?);
    Ok(setup.report)
}

impl Setup {
    async fn run(&mut self, options: &Options) -> Result<()> {
        let name = self.config.slot();
        let mut replication = Replication::connect(&self.config).await?;
        let server = replication.server().await?;
        let slot = self.database.slot().await?;
        let cluster = self.cluster.clone();
        let has_slot = slot.is_some();
        let checkpoint = blocking(move || checkpoints::for_setup(&cluster, has_slot)).await?;
        let source = Source::of(&server, &name);
        preflight::columns(&self.config, &self.contracts, &self.database).await?;
        self.database.check_only().await?;
        if let Some(take_over) = &options.take_over
            && checkpoint.as_ref().is_none_or(|it| it.phase == Phase::Starting)
        {
            return self.take_over(take_over, source, checkpoint).await;
        }
        match (&checkpoint, &slot) {
            (None, Some(_)) => return Err(resume::no_checkpoint(&self.config.checkpoint_topic(), &name)),
            (None, None) => {}
            (Some(begun), _) if begun.phase == Phase::Starting && begun.source.is_same_database(&source) => {}
            (Some(checkpoint), slot) => {
                resume::on_this_history(checkpoint, &server, &name, self.database.sighting().await?.wal_end)?;
                if slot.as_ref().is_none_or(|slot| slot.lost.is_some()) {
                    return Err(resume::no_slot(&name, checkpoint));
                }
                // A held topic that is gone must be noticed, not made anew.
                let cluster = self.cluster.clone();
                blocking(move || HeldLog::open(&cluster).map(drop)).await?;
                return self.create_objects().await;
            }
        }
        if !options.skip_existing && self.database.has_rows().await? {
            return Err(self.undecided_rows());
        }
        self.create_objects().await?;
        self.start(options, replication, source, checkpoint).await
    }

    async fn create_objects(&mut self) -> Result<()> {
        self.report.created.extend(self.database.install().await?);
        preflight::publication(&self.database).await?;
        let (cluster, topics) = (self.cluster.clone(), provision::topics(&self.config, &self.contracts));
        let created = blocking(move || cluster.create_missing(&topics)).await?;
        self.report.created.extend(created.into_iter().map(|topic| format!("topic {topic}")));
        Ok(())
    }

    async fn take_over(
        &mut self,
        take_over: &TakeOver,
        source: Source,
        expected: Option<Checkpoint>,
    ) -> Result<()> {
        let router = Router::new(&self.config, &self.contracts).await?;
        let mut proof = take_over.prove(&self.database, &self.cluster, router, source).await?;
        self.report.findings.append(&mut proof.findings);
        self.create_objects().await?;
        let at = proof.adopt(&self.cluster, expected).await?;
        self.report.created.push(format!("first checkpoint, where Debezium stopped ({at})"));
        Ok(())
    }

    /// `expected` is the checkpoint on which the decision to start rests.
    async fn start(
        &mut self,
        options: &Options,
        mut replication: Replication,
        source: Source,
        expected: Option<Checkpoint>,
    ) -> Result<()> {
        let raced = || Error::unavailable("another `outboxd setup` of this name is at work", "run it again");
        let existing = if options.skip_existing { Existing::Skipped } else { Existing::None };
        let begun = Checkpoint::starting(source, &self.database.sighting().await?, existing);
        let (cluster, marker) = (self.cluster.clone(), begun.clone());
        let outlet = blocking(move || {
            let (outlet, found) = Outlet::fence(&cluster, Default::default(), Default::default())?;
            if found != expected {
                return Err(raced());
            }
            outlet.record(&marker).map(|()| outlet)
        })
        .await?;
        crash::point("setup_begun");

        // A slot that is there now was made by a setup that was killed, and its snapshot is gone.
        self.database.drop_slot().await?;
        let slot = replication.create_slot().await?.ok_or_else(raced)?;
        crash::point("setup_slot_created");
        if !options.skip_existing {
            let selection = Selection { snapshot: Some(&slot.snapshot), ..Selection::default() };
            if self.database.select(selection).await?.next().await?.is_some() {
                self.database.drop_slot().await?;
                return Err(self.undecided_rows());
            }
        }
        let first = Checkpoint { phase: Phase::Streaming, next: Position::at(slot.start), ..begun };
        blocking(move || outlet.record(&first)).await?;
        self.report.created.extend([format!("slot {}", self.config.slot()), "first checkpoint".into()]);
        Ok(())
    }

    fn undecided_rows(&self) -> Error {
        Error::usage(
            format!("{} already holds rows, which a new slot would never send", self.config.outbox.table),
            "run `outboxd setup --backfill` to publish them, or `outboxd setup --skip-existing` to leave them out",
        )
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.findings.iter().try_for_each(|finding| writeln!(f, "{finding}"))?;
        self.created.iter().try_for_each(|thing| writeln!(f, "created {thing}"))?;
        if self.findings.iter().any(Finding::is_error) {
            return write!(f, "Events will be held until the errors above are mended. Next: outboxd run");
        }
        let state = if self.created.is_empty() { "Everything was in place" } else { "Ready" };
        write!(f, "{state}. Next: outboxd run")
    }
}
