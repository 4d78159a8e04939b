//! Where the relay stands. Everything comes from Postgres and Kafka, so the relay need not be running.

use std::{fmt, sync::Arc, time::Duration};

use indicatif::BinaryBytes;
use serde::Serialize;

use super::standing::{Held, Standing, noting};
use crate::{
    checkpoint::{Checkpoint, Commit},
    config::Config,
    contract::Only,
    event::Micros,
    kafka::{Cluster, blocking, checkpoints},
    position::Lsn,
    postgres::{self, Database, Holder},
    report::Finding,
    source::{Sighting, Slot},
};

/// Rates are averages over this long.
const WINDOW: Duration = Duration::from_secs(60);

/// What could not be found out is `None`, and a finding says why.
#[derive(Debug, Default, Serialize)]
pub struct Status {
    pub name: String,
    pub has_leader: Option<bool>,
    pub leader: Option<Holder>,
    /// Zero when no event waits. Held events do not count.
    pub oldest_unpublished_age_seconds: Option<f64>,
    /// False when the age is only an upper bound.
    pub age_is_exact: bool,
    pub events_published: Option<u64>,
    pub events_per_second: Option<f64>,
    pub checkpoint: Option<Lsn>,
    pub wal: Option<Wal>,
    pub held: Option<Held>,
    pub findings: Vec<Finding>,
}

#[derive(Debug, Serialize)]
pub struct Wal {
    pub retained_bytes: u64,
    /// `None` without a cap.
    pub safe_bytes: Option<u64>,
    pub bytes_per_second: Option<f64>,
    /// Were the slot to stand still from now on.
    pub seconds_until_cap: Option<f64>,
}

/// Keeps its connections from one look to the next.
pub struct Watcher {
    config: Arc<Config>,
    cluster: Option<Cluster>,
    database: Option<Database>,
}

impl Watcher {
    pub fn new(config: Config) -> Self {
        Self { config: Arc::new(config), cluster: None, database: None }
    }

    pub async fn look(&mut self) -> Status {
        let mut status = Status { name: self.config.name.clone(), ..Status::default() };
        let database = match self.database.take() {
            Some(database) => Some(database),
            None => noting(&mut status.findings, Database::connect(&self.config).await),
        };
        let cluster = match self.cluster.take() {
            Some(cluster) => Some(cluster),
            None => noting(&mut status.findings, Cluster::reach(&self.config).await),
        };
        let standing = Standing::read(&self.config, database.as_ref(), cluster.as_ref()).await;
        let Standing { slot, checkpoint, seen, held, resume, findings } = standing;
        status.findings.extend(findings);
        status.held = held;

        let earlier = match cluster.clone().zip(checkpoint.flatten()) {
            Some((cluster, checkpoint)) => Self::rate(cluster, &checkpoint, &mut status).await,
            None => None,
        };
        status.has_leader =
            slot.as_ref().map(|slot| slot.as_ref().is_some_and(|slot| slot.active_pid.is_some()));
        if let (Some(database), Some(Some(slot)), Some(seen)) = (&database, &slot, &seen) {
            if let Some(pid) = slot.active_pid {
                status.leader = noting(&mut status.findings, database.holder(pid).await);
            }
            let oldest = self.age(slot, resume.as_ref(), seen, &mut status).await;
            let earlier = earlier.filter(|_| resume.is_some());
            let earlier = earlier.map(|earlier| Commit { lsn: earlier.next.commit, time: earlier.clock });
            status.wal = Some(Wal::new(slot, seen, earlier.or(oldest)));
        }
        // The next look connects anew after a failure, in case a secret has been rotated.
        self.cluster = cluster.filter(|_| status.held.is_some());
        self.database = database.filter(|_| seen.is_some());
        status
    }

    /// Also gives the checkpoint from which the rate was taken.
    async fn rate(cluster: Cluster, checkpoint: &Checkpoint, status: &mut Status) -> Option<Checkpoint> {
        (status.checkpoint, status.events_published) =
            (Some(checkpoint.next.commit), Some(checkpoint.events));
        let then = jiff::Timestamp::now() - WINDOW;
        let earlier = blocking(move || checkpoints::as_of(&cluster, then.as_millisecond())).await;
        let earlier = noting(&mut status.findings, earlier)?;
        let is_new = checkpoint.start.time >= then.as_microsecond();
        let before = earlier.as_ref().map(|earlier| earlier.events).or(is_new.then_some(0));
        status.events_per_second =
            before.map(|before| checkpoint.events.saturating_sub(before) as f64 / WINDOW.as_secs_f64());
        earlier
    }

    /// Without a checkpoint the slot's own position will do, as the relay confirms it within moments.
    async fn age(
        &self,
        slot: &Slot,
        checkpoint: Option<&Checkpoint>,
        seen: &Sighting,
        status: &mut Status,
    ) -> Option<Commit> {
        if slot.lost.is_some() {
            return None;
        }
        let from = checkpoint.map_or(slot.confirmed, |checkpoint| checkpoint.next.commit);
        let mut only = Only::new(&self.config);
        match postgres::oldest_event(&self.config, from, seen.wal_end, |row| only.takes(row)).await {
            Ok(oldest) => {
                let time = oldest.map_or(seen.now, |event| event.time);
                (status.oldest_unpublished_age_seconds, status.age_is_exact) = (Some(age(time, seen)), true);
                oldest
            }
            Err(error) => {
                status.oldest_unpublished_age_seconds =
                    checkpoint.map(|checkpoint| age(checkpoint.clock, seen));
                let message =
                    format!("cannot search a copy of the slot for the oldest event: {}", error.message);
                status.findings.push(Finding::warning("AGE_INEXACT", message, error.fix));
                None
            }
        }
    }
}

fn age(time: Micros, seen: &Sighting) -> f64 {
    (seen.now - time).max(0) as f64 / 1e6
}

impl Wal {
    /// `earlier` is where the WAL stood at some earlier time.
    fn new(slot: &Slot, seen: &Sighting, earlier: Option<Commit>) -> Self {
        let rate = earlier
            .filter(|earlier| earlier.time < seen.now)
            .map(|earlier| seen.wal_end.0.saturating_sub(earlier.lsn.0) as f64 / age(earlier.time, seen));
        let until =
            slot.safe_bytes.zip(rate.filter(|&rate| rate > 0.0)).map(|(safe, rate)| safe as f64 / rate);
        Self {
            retained_bytes: slot.retained_bytes,
            safe_bytes: slot.safe_bytes,
            bytes_per_second: rate,
            seconds_until_cap: until,
        }
    }
}

fn period(seconds: f64) -> String {
    match seconds {
        ..120.0 => format!("{seconds:.1} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        ..172_800.0 => format!("{:.1} h", seconds / 3600.0),
        _ => format!("{:.0} days", seconds / 86_400.0),
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let no_leader = (self.has_leader == Some(false)).then(|| "none".to_owned());
        let leader = self.leader.as_ref().map(|Holder { pid, address, connected_seconds }| {
            let address = address.as_ref().map(|address| format!("{address}, ")).unwrap_or_default();
            let since = connected_seconds.map(|time| format!(", for {}", period(time))).unwrap_or_default();
            format!("{address}Postgres process {pid}{since}")
        });
        let waiting = self.oldest_unpublished_age_seconds.map(|age| match self.age_is_exact {
            true if age == 0.0 => "nothing".to_owned(),
            true => format!("the oldest event for {}", period(age)),
            false => format!("perhaps nothing; no event for longer than {}", period(age)),
        });
        let published = self.events_published.map(|count| match self.events_per_second {
            Some(rate) => format!("{count} in all, {rate:.2} a second over the last minute"),
            None => format!("{count} in all"),
        });
        write!(f, "relay      {}", self.name)?;
        for (label, value) in [
            ("leader", leader.or(no_leader)),
            ("waiting", waiting),
            ("published", published),
            ("held", self.held.as_ref().map(Held::to_string)),
            ("WAL kept", self.wal.as_ref().map(Wal::to_string)),
        ] {
            write!(f, "\n{label:<11}{}", value.as_deref().unwrap_or("unknown"))?;
        }
        self.findings.iter().try_for_each(|finding| write!(f, "\n\n{finding}"))
    }
}

impl fmt::Display for Wal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", BinaryBytes(self.retained_bytes))?;
        let Some(safe) = self.safe_bytes else { return f.write_str(", with no cap") };
        write!(f, ", and {} more until the cap", BinaryBytes(safe))?;
        self.seconds_until_cap.map_or(Ok(()), |time| write!(f, ": {} without a working relay", period(time)))
    }
}

impl fmt::Display for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.events == 0 {
            return f.write_str("nothing");
        }
        let causes: Vec<_> = self.by_cause.iter().map(|(cause, count)| format!("{cause} {count}")).collect();
        write!(f, "events {}, keys {} ({})", self.events, self.keys, causes.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_until_the_cap_follows_from_how_fast_wal_was_written() {
        let slot = Slot {
            confirmed: Lsn(0),
            active_pid: None,
            lost: None,
            retained_bytes: 2048,
            safe_bytes: Some(1 << 20),
        };
        let seen = Sighting { publication: String::new(), wal_end: Lsn(7000), now: 70_000_000 };
        let wal = |lsn| Wal::new(&slot, &seen, Some(Commit { lsn: Lsn(lsn), time: 10_000_000 })).to_string();
        assert_eq!(wal(1000), "2.00 KiB, and 1.00 MiB more until the cap: 2.9 h without a working relay");
        assert_eq!(wal(7000), "2.00 KiB, and 1.00 MiB more until the cap");
    }
}
