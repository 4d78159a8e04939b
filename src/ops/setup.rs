//! Creates what a relay needs. Safe to repeat, and safe to kill.
//!
//! The slot and the first checkpoint are made only when both are absent. A checkpoint in [`Phase::Starting`] goes
//! ahead of the slot, so a slot without any checkpoint is never ours to adopt: its position proves nothing.

use std::{fmt, sync::Arc};

use serde::Serialize;

use super::{
    backfill::{self, Backfill},
    provision::{self, raced, record_first},
    take_over::TakeOver,
    words::counted,
};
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
    /// The SQL condition for the existing rows to publish.
    pub backfill: Option<String>,
}

impl Options {
    /// Whether it says what to do with rows that are already in the table.
    fn settles_rows(&self) -> bool {
        self.skip_existing || self.backfill.is_some()
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub created: Vec<String>,
    pub backfill: Option<backfill::Report>,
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
    let contracts = Contracts::load(&config)?;
    let (database, cluster) = (Database::connect(&config).await?, Cluster::reach(&config).await?);
    // Two replicas' init containers may well run this at once, and a half-made slot would fail the checks.
    database.lock_setup().await?;
    let mut report = Report { findings: preflight::server(&database).await?, ..Report::default() };
    report.findings.extend(preflight::kafka(&cluster, &contracts).await?);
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
            (Some(begun), _)
                if begun.phase == Phase::Backfilling
                    && begun.source.is_same_database(&source)
                    && options.settles_rows() =>
            {
                self.backfill(options).check().await?;
                let cluster = self.cluster.clone();
                let (outlet, found) =
                    blocking(move || Outlet::fence(&cluster, Default::default(), Default::default())).await?;
                let begun = found.filter(|found| found.phase == Phase::Backfilling).ok_or_else(raced)?;
                let report = self.backfill(options).resume(outlet, begun, replication).await?;
                self.report.backfill = options.backfill.is_some().then_some(report);
                self.report.created.push("first checkpoint".into());
                return Ok(());
            }
            (Some(checkpoint), slot) => {
                resume::on_this_history(checkpoint, &server, &name, self.database.sighting().await?.wal_end)?;
                if slot.as_ref().is_none_or(|slot| slot.lost.is_some()) {
                    return Err(resume::no_slot(&name, checkpoint));
                }
                if options.backfill.is_some() && checkpoint.start.existing == Existing::Skipped {
                    self.report.findings.push(Finding::warning(
                        "BACKFILL_TOO_LATE",
                        "nothing was backfilled: this relay has been set up without the rows that were there",
                        "to publish them after all, insert them again under new ids",
                    ));
                }
                // A held topic that is gone must be noticed, not made anew.
                let cluster = self.cluster.clone();
                blocking(move || HeldLog::open(&cluster).map(drop)).await?;
                return self.create_objects().await;
            }
        }
        if !options.settles_rows() && self.database.has_rows().await? {
            return Err(self.undecided_rows());
        }
        self.create_objects().await?;
        self.backfill(options).check().await?;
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
        let begun = Checkpoint::starting(source, &self.database.sighting().await?, Existing::None);
        let outlet = record_first(&self.cluster, expected, begun.clone()).await?;
        crash::point("setup_begun");

        // A slot that is there now was made by a setup that was killed, and its snapshot is gone.
        self.database.drop_slot().await?;
        let slot = replication.create_slot().await?.ok_or_else(raced)?;
        crash::point("setup_slot_created");
        if options.settles_rows() {
            let report = self.backfill(options).run(outlet, begun, &slot).await?;
            self.report.backfill = options.backfill.is_some().then_some(report);
        } else {
            let selection = Selection { snapshot: Some(&slot.snapshot), ..Selection::default() };
            if self.database.select(selection).await?.next().await?.is_some() {
                self.database.drop_slot().await?;
                return Err(self.undecided_rows());
            }
            let first = Checkpoint { phase: Phase::Streaming, next: Position::at(slot.start), ..begun };
            blocking(move || outlet.record(&first)).await?;
        }
        self.report.created.extend([format!("slot {}", self.config.slot()), "first checkpoint".into()]);
        Ok(())
    }

    fn backfill<'a>(&'a self, options: &'a Options) -> Backfill<'a> {
        let Self { config, contracts, database, cluster, .. } = self;
        Backfill { config, contracts, database, cluster, condition: options.backfill.as_deref() }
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
        if let Some(backfill::Report { sent, held }) = self.backfill {
            let held =
                if held > 0 { format!("; {held} held, see `outboxd held list`") } else { String::new() };
            writeln!(f, "backfilled {}{held}", counted(sent, "row"))?;
        }
        if self.findings.iter().any(Finding::is_error) {
            return write!(f, "Events will be held until the errors above are mended. Next: outboxd run");
        }
        let state = if self.created.is_empty() { "Everything was in place" } else { "Ready" };
        write!(f, "{state}. Next: outboxd run")
    }
}
