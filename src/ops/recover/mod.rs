//! Clears a refusal: sends what is provably absent, and writes a checkpoint from which `run` can go on.
//!
//! - The checkpoint is marked before anything else changes, so `run` refuses until this has ended. The mark keeps
//!   the old position, source and clock, so a second run judges by the same evidence.
//! - A slot that still works is never dropped, since its WAL may be the only copy of a row. It is read up to a new
//!   snapshot, and moved there only once everything before that has been sent.

mod report;

use std::{sync::Arc, time::Duration};

pub use report::Report;

use super::{
    backlog::{Troubles, take_slot},
    compare::{Baseline, Comparison, Scope, Survey, Verdict},
    progress::Progress,
    send::{Picks, Sender},
};
use crate::{
    batch::TopicState,
    checkpoint::{Checkpoint, Existing, Phase, Source},
    config::Config,
    contract::{Contracts, Router},
    crash,
    error::{Error, Refusal, Result},
    event::{Micros, Route, Row},
    held::{decode_row, encode_row},
    kafka::{Cluster, NewTopic, blocking, checkpoints},
    postgres::{Database, Replication, Selection},
    preflight,
    relay::outlet::Outlet,
    source::Server,
    spill::Spool,
};

/// Longer than a leader on a database with any activity goes without a checkpoint.
const LEADER_SILENCE: Duration = Duration::from_secs(3);

#[derive(Debug, Clone)]
pub struct Options {
    /// False for only the plan.
    pub act: bool,
    pub scope: Scope,
    pub include_unproven: bool,
}

struct Recovery {
    config: Arc<Config>,
    contracts: Contracts,
    database: Database,
    cluster: Cluster,
    options: Options,
}

/// The events to send, from the table's scan and from the slot's backlog.
#[derive(Default)]
struct Wanted {
    table: Picks,
    slot: Picks,
}

pub async fn recover(config: Config, options: Options) -> Result<Report> {
    let config = Arc::new(config);
    let (contracts, cluster) = (Contracts::load(&config)?, Cluster::reach(&config).await?);
    let database = Database::connect(&config).await?;
    if options.act {
        database.lock_setup().await?;
    }
    preflight::server(&database).await?;
    preflight::columns(&config, &contracts, &database).await?;
    let survey = Survey::new(&config, &contracts, options.scope.clone())?;
    let recovery = Recovery { config, contracts, database, cluster, options };
    if recovery.options.act { recovery.act(survey).await } else { recovery.plan(survey).await }
}

/// On a clone, fencing would depose the real database's relay. Blocks.
fn refuse_if_led_elsewhere(cluster: &Cluster, seen: &Checkpoint) -> Result<()> {
    std::thread::sleep(LEADER_SILENCE);
    if checkpoints::peek(cluster)?.as_ref() == Some(seen) {
        return Ok(());
    }
    Err(Error::refused(
        Refusal::OtherSource,
        "a relay of this name is still writing checkpoints, so it reads another server than this one",
        "if this server is a clone, do not recover it; otherwise stop that relay first",
    ))
}

impl Recovery {
    async fn plan(&self, mut survey: Survey) -> Result<Report> {
        let steps = self.steps().await?;
        let (baseline, troubles) = survey.observe(&self.database, &self.cluster).await?;
        let (comparison, wanted) = self.compare(survey, &baseline).await?;
        Ok(Report::new(self, steps, &baseline, &troubles, &comparison, &wanted))
    }

    /// What must be mended before anything is sent.
    async fn steps(&self) -> Result<Vec<String>> {
        let (cluster, name) = (self.cluster.clone(), self.config.slot());
        let own = [self.config.checkpoint_topic(), self.config.held_topic()];
        let mut topics = blocking(move || cluster.describe(own)).await?;
        topics.retain(|_, state| *state == TopicState::Missing);
        let mut steps: Vec<_> = topics.into_keys().map(|topic| format!("create the topic {topic}")).collect();
        let flaws = self.database.publication_findings().await?.into_iter().filter(|flaw| flaw.is_error());
        steps.extend(flaws.map(|flaw| flaw.fix));
        match self.database.slot().await? {
            None => steps.push(format!("create the slot {name}")),
            Some(slot) if slot.lost.is_some() => steps.push(format!("replace the invalidated slot {name}")),
            Some(_) => {}
        }
        Ok(steps)
    }

    async fn act(&self, mut survey: Survey) -> Result<Report> {
        let (config, database) = (&self.config, &self.database);
        let router = Router::new(config, &self.contracts).await?;
        let steps = self.steps().await?;
        let stream = match database.usable_slot().await? {
            Some(_) => Some(take_slot(config).await?),
            None => None,
        };
        let mut replication = Replication::connect(config).await?;
        let server = replication.server().await?;
        let (mut baseline, marker) = self.mark(&server).await?;
        crash::point("recover_marked");

        database.repair_publication().await?;
        let publication = database.sighting().await?.publication;
        preflight::publication(database).await?;
        // Either waits for open transactions, so none that the publication's fault has touched commits later.
        let fresh = if stream.is_some() {
            replication.snapshot().await?
        } else {
            database.drop_slot().await?;
            let raced =
                || Error::unavailable("another process has created the slot", "run this command again");
            replication.create_slot().await?.ok_or_else(raced)?
        };
        let clock = database.sighting().await?.now;
        crash::point("recover_snapshot");

        survey.read_table(database, Some(&fresh.snapshot)).await?;
        let (mut backlog, mut troubles, keeps_slot) =
            (Spool::default(), Troubles::default(), stream.is_some());
        if let Some(stream) = stream {
            let keep = |row: &Row, commit_time| backlog.push(&(encode_row(row), commit_time));
            troubles = survey.read_slot(stream, fresh.start, &mut baseline, keep).await?;
        }
        let (comparison, wanted) = self.compare(survey, &baseline).await?;

        let (topics, stage) = (self.contracts.topics(config), (Phase::Recovering, comparison.generation));
        let mut sender = Sender::start(&self.cluster, router, topics, &marker, stage).await?;
        self.send(&mut sender, &wanted, &fresh.snapshot, backlog, clock).await?;
        let mut sent = sender.finish().await?;
        if keeps_slot {
            database.advance_slot(fresh.start).await?;
        }
        // A checkpoint that was made anew does not know of them, and retention must go on sparing them.
        if let (Existing::None, Some((time, _))) = (&marker.start.existing, comparison.memory.skipped()) {
            (sent.checkpoint.start.existing, sent.checkpoint.start.time) = (Existing::Skipped, time);
        }
        sent.rosters.extend(comparison.memory.sent_rosters());
        sent.checkpoint =
            Checkpoint { source: Source::of(&server, &config.slot()), clock, publication, ..sent.checkpoint };
        let found_any = comparison.verdicts.keys().any(|verdict| *verdict != Verdict::Skipped)
            || comparison.without_row > 0;
        let held = blocking(move || sent.hand_over(fresh.start, found_any).map(|()| sent.held)).await?;
        Ok(Report { held, ..Report::new(self, steps, &baseline, &troubles, &comparison, &wanted) })
    }

    /// Fences, and commits the checkpoint that says that recovery has begun.
    async fn mark(&self, server: &Server) -> Result<(Baseline, Checkpoint)> {
        // A killed leader's open transaction would hold up a full read until it is fenced.
        let unfenced = Baseline::read(&self.database, &self.cluster, server, checkpoints::peek).await?;
        let [checkpoint_topic, held_topic] = NewTopic::own(&self.config);
        let cluster = self.cluster.clone();
        let (outlet, _) = blocking(move || {
            if unfenced.next.is_none() && unfenced.checkpoint.phase == Phase::Streaming {
                refuse_if_led_elsewhere(&cluster, &unfenced.checkpoint)?;
            }
            cluster.create_missing(&[checkpoint_topic])?;
            Outlet::fence(&cluster, Default::default(), Default::default())
        })
        .await?;
        let baseline = Baseline::read(&self.database, &self.cluster, server, checkpoints::latest).await?;
        blocking(move || {
            let marker = Checkpoint { phase: Phase::Recovering, ..baseline.checkpoint.clone() };
            outlet.record(&marker)?;
            // Only now: were the topic there before the mark, `run` would not notice that it had been lost.
            outlet.cluster.create_missing(&[held_topic])?;
            Ok((baseline, marker))
        })
        .await
    }

    async fn compare(&self, survey: Survey, baseline: &Baseline) -> Result<(Comparison, Wanted)> {
        let (cluster, baseline) = (self.cluster.clone(), baseline.clone());
        let include_unproven = self.options.include_unproven;
        blocking(move || {
            let mut wanted = Wanted::default();
            let comparison = survey.compare(&cluster, &baseline, |event, verdict| {
                if matches!(verdict, Verdict::Missing | Verdict::NotYetDue)
                    || include_unproven && verdict.is_unproven()
                {
                    if event.logged.is_some() { &mut wanted.slot } else { &mut wanted.table }
                        .add(event.ordinal);
                }
            })?;
            Ok((comparison, wanted))
        })
        .await
    }

    /// The backlog keeps its commit order, and the table's rows go in between by their `created_at`.
    async fn send(
        &self,
        sender: &mut Sender,
        wanted: &Wanted,
        snapshot: &str,
        backlog: Spool<(Vec<u8>, Micros)>,
        now: Micros,
    ) -> Result<()> {
        let mut progress = Progress::new("sending", wanted.table.count + wanted.slot.count);
        let mut router = Router::offline(&self.config, &self.contracts)?;
        let mut backlog = wanted.slot.among(backlog.read()?);
        let mut next_logged = || {
            let item = backlog.next().transpose()?;
            item.map(|(row, time)| decode_row(&row).map(|row| (row, time))).transpose()
        };
        let mut logged = next_logged()?;
        if wanted.table.count > 0 {
            let selection =
                Selection { snapshot: Some(snapshot), ordered: true, ..self.options.scope.selection() };
            let (mut scan, mut ordinals) = (self.database.select(selection).await?, 0..);
            while let Some(row) = scan.next().await? {
                if !ordinals.next().is_some_and(|ordinal| wanted.table.has(ordinal)) {
                    continue;
                }
                let created = logged.is_some().then(|| router.identify(&row).created_at).flatten();
                while let Some((earlier, time)) = logged
                    .take_if(|(other, time)| router.identify(other).created_at.or(Some(*time)) < created)
                {
                    sender.send(earlier, time).await?;
                    progress.step();
                    logged = next_logged()?;
                }
                sender.send(row, now).await?;
                progress.step();
            }
        }
        while let Some((row, time)) = logged {
            sender.send(row, time).await?;
            progress.step();
            logged = next_logged()?;
        }
        Ok(())
    }
}
