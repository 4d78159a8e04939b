//! What `setup` does with the rows that are older than the slot: it sends some, and records the rest as skipped.
//!
//! The slot's snapshot sees exactly the rows that the slot will never send. A backfill that was killed has lost that
//! snapshot but keeps the slot: in a later snapshot, they are the rows that are neither in the slot's backlog nor on
//! a roster.
//!
//! The user's condition may depend on the clock, so two scans with it need not give the same rows. The rows to send
//! are therefore read once in each run.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    backlog,
    memory::{Fate, Memory},
    progress::Progress,
    send::{Picks, Sender, Sent},
};
use crate::{
    checkpoint::{Checkpoint, Existing, Phase},
    config::Config,
    contract::{Contracts, Router},
    error::{Error, Result},
    event::{Micros, Route, Row},
    held::{decode_row, encode_row},
    kafka::{Cluster, blocking},
    position::Lsn,
    postgres::{Database, NewSlot, Replication, Scan, Selection},
    relay::outlet::Outlet,
    roster::{IdDigest, Listed, ROSTER_IDS, Roster},
    spill::{Sorter, Spool},
};

/// Skipped rows older than this are recorded as one date, so that a large table costs little.
const LISTED_AGE: Micros = 24 * 3_600_000_000;

pub struct Backfill<'a> {
    pub config: &'a Arc<Config>,
    pub contracts: &'a Contracts,
    pub database: &'a Database,
    pub cluster: &'a Cluster,
    /// The SQL condition for the rows to send; `None` skips them all.
    pub condition: Option<&'a str>,
}

#[derive(Debug, Serialize)]
pub struct Report {
    /// By this run, held ones included.
    pub sent: u64,
    pub held: u64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Mark {
    /// Sent already, or in the slot's backlog.
    Known,
    Wanted {
        ordinal: u64,
    },
    Unwanted,
}

type Marks = Sorter<(IdDigest, Mark)>;

/// Of those that meet the condition.
enum Rows {
    All(Box<Scan>),
    Unsent(Spool<Vec<u8>>, Picks),
}

impl Backfill<'_> {
    /// Refuses a condition that Postgres cannot run, while nothing has been begun.
    pub async fn check(&self) -> Result<()> {
        let Some(condition) = self.condition else { return Ok(()) };
        let selection = Selection { condition: Some(condition), ..Selection::default() };
        self.database.select(selection).await.map(drop)
    }

    /// `slot` has just been created, and `marker` is the last checkpoint.
    pub async fn run(&self, outlet: Outlet, mut marker: Checkpoint, slot: &NewSlot) -> Result<Report> {
        marker.clock = self.database.sighting().await?.now;
        marker.start.time = marker.clock;
        self.deal_with_rows(outlet, marker, Marks::default(), &slot.snapshot, slot.start).await
    }

    /// Goes on from a `marker` in [`Phase::Backfilling`].
    pub async fn resume(
        &self,
        outlet: Outlet,
        marker: Checkpoint,
        mut replication: Replication,
    ) -> Result<Report> {
        let busy =
            || Error::unavailable("another process holds the slot", "stop it, then run this command again");
        let Some(slot) = self.database.usable_slot().await? else {
            self.database.drop_slot().await?;
            return self.run(outlet, marker, &replication.create_slot().await?.ok_or_else(busy)?).await;
        };
        let now = replication.snapshot().await?;
        let stream = backlog::take_slot(self.config).await?;
        let (mut marks, mut router) = (Marks::default(), Router::offline(self.config, self.contracts)?);
        backlog::read(stream, now.start, None, |row, _, _| {
            if !router.is_event(&row) {
                return Ok(());
            }
            marks.push((IdDigest::of(&router.identify(&row).id), Mark::Known))
        })
        .await?;
        self.deal_with_rows(outlet, marker, marks, &now.snapshot, slot.confirmed).await
    }

    async fn deal_with_rows(
        &self,
        outlet: Outlet,
        mut marker: Checkpoint,
        mut marks: Marks,
        snapshot: &str,
        start: Lsn,
    ) -> Result<Report> {
        let (cluster, is_resumed) = (self.cluster.clone(), marker.phase == Phase::Backfilling);
        let (memory, mut marks) = blocking(move || {
            let memory = Memory::read(&cluster, |id, fate| match fate {
                Fate::Sent if is_resumed => marks.push((id, Mark::Known)),
                _ => Ok(()),
            });
            memory.map(|memory| (memory, marks))
        })
        .await?;
        let wanted = Selection {
            snapshot: Some(snapshot),
            condition: self.condition,
            ordered: true,
            ..Selection::default()
        };
        // Begun first, so that a row which ages out of the condition meanwhile is still sent or skipped.
        let mut scan = match self.condition {
            Some(_) => Some(self.database.select(wanted).await?),
            None => None,
        };
        let older_than = self.mark_unwanted(&mut marks, wanted, marker.start.time - LISTED_AGE).await?;
        let mut spooled = Spool::default();
        if let Some(scan) = scan.take_if(|_| is_resumed) {
            let mark = |row: &Row| {
                let ordinal = spooled.count();
                spooled.push(&encode_row(row)).map(|()| Mark::Wanted { ordinal })
            };
            self.mark(&mut marks, scan, mark).await?;
        }
        let (picks, skipped) = blocking(move || sift(marks)).await?;

        let mut sent = if self.condition.is_some() {
            marker.start.existing = Existing::Backfilled;
            let rows = scan.map_or(Rows::Unsent(spooled, picks), |scan| Rows::All(Box::new(scan)));
            self.send(&marker, memory.generation, rows).await?
        } else {
            marker.start.existing = Existing::Skipped;
            Sent { outlet: Arc::new(outlet), checkpoint: marker, rosters: Vec::new(), rows: 0, held: 0 }
        };
        sent.rosters.extend(memory.rosters.into_keys());
        blocking(move || {
            record_skipped(&sent, skipped, older_than)?;
            sent.hand_over(start, false)?;
            Ok(Report { sent: sent.rows, held: sent.held })
        })
        .await
    }

    /// Returns `recent` if rows older than that were left unmarked.
    async fn mark_unwanted(
        &self,
        marks: &mut Marks,
        wanted: Selection<'_>,
        recent: Micros,
    ) -> Result<Option<Micros>> {
        let mut unwanted = Selection { inverted: true, ordered: false, ..wanted };
        if self.database.has_created_at().await?
            && self
                .database
                .select(Selection { until: Some(recent), ..unwanted })
                .await?
                .next()
                .await?
                .is_some()
        {
            unwanted.since = Some(recent);
        }
        self.mark(marks, self.database.select(unwanted).await?, |_| Ok(Mark::Unwanted)).await?;
        Ok(unwanted.since)
    }

    async fn mark(
        &self,
        marks: &mut Marks,
        mut scan: Scan,
        mut mark: impl FnMut(&Row) -> Result<Mark>,
    ) -> Result<()> {
        let mut router = Router::offline(self.config, self.contracts)?;
        let mut progress = Progress::new("listing rows", scan.estimate());
        while let Some(row) = scan.next().await? {
            marks.push((IdDigest::of(&router.identify(&row).id), mark(&row)?))?;
            progress.step();
        }
        Ok(())
    }

    async fn send(&self, marker: &Checkpoint, generation: u16, rows: Rows) -> Result<Sent> {
        let (router, topics) =
            (Router::new(self.config, self.contracts).await?, self.contracts.topics(self.config));
        let mut sender =
            Sender::start(self.cluster, router, topics, marker, (Phase::Backfilling, generation)).await?;
        // A record stamped with its row's age could expire before anyone has read it.
        let now = self.database.sighting().await?.now;
        match rows {
            Rows::All(mut scan) => {
                let mut progress = Progress::new("backfilling", scan.estimate());
                while let Some(row) = scan.next().await? {
                    sender.send(row, now).await?;
                    progress.step();
                }
            }
            Rows::Unsent(spooled, picks) => {
                let mut progress = Progress::new("backfilling", picks.count);
                for row in picks.among(spooled.read()?) {
                    sender.send(decode_row(&row?)?, now).await?;
                    progress.step();
                }
            }
        }
        sender.finish().await
    }
}

/// The wanted and the unwanted rows that are not known.
fn sift(marks: Marks) -> Result<(Picks, Spool<IdDigest>)> {
    let (mut picks, mut skipped) = (Picks::default(), Spool::default());
    // A table need not keep its ids unique, so each mention accounts for one row.
    let mut known = None;
    for mark in marks.read()? {
        let (id, mark) = mark?;
        let mentions = known.filter(|&(other, _)| other == id).map_or(0, |(_, mentions)| mentions);
        match mark {
            Mark::Known => known = Some((id, mentions + 1)),
            _ if mentions > 0 => known = Some((id, mentions - 1)),
            Mark::Wanted { ordinal } => picks.add(ordinal),
            Mark::Unwanted => skipped.push(&id)?,
        }
    }
    Ok((picks, skipped))
}

/// Writes one roster at least: with none, it could not be told whether the held topic has lost them.
fn record_skipped(sent: &Sent, skipped: Spool<IdDigest>, older_than: Option<Micros>) -> Result<()> {
    let rosters = skipped.count().div_ceil(ROSTER_IDS as u64).max(1);
    let mut ids = skipped.read()?;
    (0..rosters).try_for_each(|_| {
        let ids = ids.by_ref().take(ROSTER_IDS).collect::<Result<_>>()?;
        sent.commit([Roster::new(Listed::Skipped { at: sent.checkpoint.start.time, older_than }, ids).note()])
    })
}
