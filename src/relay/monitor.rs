//! Keeps the metrics on the slot true, on a connection of its own: also on a standby and while Kafka is down.
//!
//! A working relay confirms the slot within moments, events or none, so while it does two catalog queries are all
//! that this costs. A leader knows the oldest event that it has read; without one, only a slot that stays behind is
//! searched.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    checkpoint::Commit,
    config::Config,
    contract::Only,
    error::Result,
    event::Micros,
    metrics::Metrics,
    position::Lsn,
    postgres::{self, Database},
    source::Sighting,
};

const LOOK_INTERVAL: Duration = Duration::from_secs(2);
/// Longer than a working relay takes to confirm WAL without events. Only a leader sees a shorter wait.
const GRACE: Micros = 5_000_000;
/// Searches take at most one part in this many of the time.
const SEARCH_RARITY: u32 = 20;
const MAX_MARKS: usize = 4096;

pub fn spawn(config: Arc<Config>, metrics: Arc<Metrics>) {
    tokio::spawn(async move {
        loop {
            let Err(error) = watch(&config, &metrics).await;
            // The relay meets the same fault, and logs it.
            tracing::debug!("cannot watch the slot: {}", error.message);
            metrics.postgres_up.set(0);
            metrics.forget_slot();
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
    });
}

async fn watch(config: &Config, metrics: &Metrics) -> Result<std::convert::Infallible> {
    let database = Database::connect(config).await?;
    let (mut lag, mut search) = (Lag::default(), Search::default());
    loop {
        let slot = database.usable_slot().await?;
        let seen = database.sighting().await?;
        metrics.postgres_up.set(1);
        metrics.slot_lost.set(slot.is_none().into());
        let published = metrics.take_published();
        if let Some(slot) = slot {
            metrics.wal_retained.set(slot.retained_bytes as f64);
            metrics.wal_safe.set(slot.safe_bytes.map_or(f64::INFINITY, |bytes| bytes as f64));
            let in_hand = metrics.in_hand().filter(|event| event.lsn >= slot.confirmed);
            let oldest = match lag.observe(slot.confirmed, &seen) {
                _ if in_hand.is_some() => in_hand.map(|event| event.time),
                Pace::Unknown => None,
                Pace::KeepsUp => {
                    search = Search::default();
                    Some(seen.now)
                }
                // A leader that is working off a backlog knows how far it has come.
                Pace::Behind { .. } if published.is_some() => published,
                Pace::Behind { since } => Some(search.oldest(config, slot.confirmed, &seen, since).await),
            };
            metrics.oldest_age.set(oldest.map_or(f64::NAN, |time| (seen.now - time).max(0) as f64 / 1e6));
        } else {
            metrics.forget_slot();
        }
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
}

#[derive(Debug, PartialEq)]
enum Pace {
    /// The slot was behind at the first look, and who knows for how long.
    Unknown,
    KeepsUp,
    Behind {
        since: Micros,
    },
}

/// Where the WAL ended at each look, for as long as the slot has not got there.
#[derive(Default)]
struct Lag {
    marks: VecDeque<(Lsn, Micros)>,
    has_kept_up: bool,
}

impl Lag {
    fn observe(&mut self, confirmed: Lsn, seen: &Sighting) -> Pace {
        if self.marks.len() < MAX_MARKS && self.marks.back().is_none_or(|&(end, _)| end < seen.wal_end) {
            self.marks.push_back((seen.wal_end, seen.now));
        }
        while self.marks.pop_front_if(|(end, _)| *end <= confirmed).is_some() {
            self.has_kept_up = true;
        }
        match self.marks.front() {
            Some(&(_, since)) if seen.now - since > GRACE => Pace::Behind { since },
            _ if self.has_kept_up => Pace::KeepsUp,
            _ => Pace::Unknown,
        }
    }
}

#[derive(Default)]
struct Search {
    found: Option<Commit>,
    /// No event waits before this.
    clear_to: Lsn,
    not_before: Option<Instant>,
    has_failed: bool,
}

impl Search {
    /// When the oldest waiting event committed, or now if none waits. If it cannot tell, `behind_since`.
    async fn oldest(
        &mut self,
        config: &Config,
        confirmed: Lsn,
        seen: &Sighting,
        behind_since: Micros,
    ) -> Micros {
        let still_waits = self.found.is_some_and(|event| event.lsn >= confirmed);
        if !still_waits && self.not_before.is_none_or(|time| Instant::now() >= time) {
            let (started, mut only) = (Instant::now(), Only::new(config));
            let from = confirmed.max(self.clear_to);
            let outcome = postgres::oldest_event(config, from, seen.wal_end, |row| only.takes(row)).await;
            self.not_before = Some(started + started.elapsed() * SEARCH_RARITY);
            match &outcome {
                Ok(None) => self.clear_to = seen.wal_end,
                Err(error) if !self.has_failed => tracing::warn!(
                    fix = error.fix,
                    "the age of the oldest event is an estimate, as the slot cannot be searched: {}",
                    error.message
                ),
                Ok(Some(_)) | Err(_) => {}
            }
            self.has_failed = outcome.is_err();
            self.found = outcome.unwrap_or_default();
        }
        self.found.map_or(if self.has_failed { behind_since } else { seen.now }, |event| event.time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_is_behind_once_it_has_not_reached_an_old_end_of_wal() {
        let behind = |second: i64| Pace::Behind { since: second * 1_000_000 };
        let mut lag = Lag::default();
        for (second, confirmed, wal_end, want) in [
            (0, 5, 10, Pace::Unknown),
            (2, 10, 20, Pace::KeepsUp),
            (4, 20, 20, Pace::KeepsUp),
            (100, 20, 30, Pace::KeepsUp),
            (102, 20, 40, Pace::KeepsUp),
            (106, 20, 40, behind(100)),
            (108, 30, 50, behind(102)),
            (110, 40, 60, Pace::KeepsUp),
        ] {
            let seen =
                Sighting { publication: String::new(), wal_end: Lsn(wal_end), now: second * 1_000_000 };
            assert_eq!(lag.observe(Lsn(confirmed), &seen), want, "at {second} s");
        }
    }
}
