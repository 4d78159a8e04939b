//! Appends a request for the leader, which alone changes the quarantine, and waits to see what came of it.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use serde::Serialize;

use super::{Search, event, not_held, view::Event};
use crate::{
    config::Config,
    contract::{Contracts, Router},
    error::{Error, Result},
    event::{MAX_ROW_BYTES, Record, Route},
    held::{Action, Item, Request},
    kafka::{Cluster, HeldLog, blocking},
    ledger::Entry,
    ops::words::{counted, plain},
    position::Sequence,
    postgres::Database,
};

const LOOK_INTERVAL: Duration = Duration::from_millis(100);
const MAX_REASON_CHARS: usize = 1_000;

/// Each names its event by id or position.
pub enum Ask {
    RetryAll,
    Retry(String),
    Fix(String, Vec<u8>),
    Drop(String),
}

#[derive(Serialize)]
pub struct Answer {
    outcome: Outcome,
    /// The event, if it is still held.
    event: Option<Event>,
    /// How many of the events held before are no longer, and how many are held now.
    released: u64,
    held: u64,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Published,
    Dropped,
    StillHeld,
    Queued,
}

pub async fn ask(config: Config, ask: Ask, reason: Option<String>, patience: Duration) -> Result<Answer> {
    if reason
        .as_ref()
        .is_some_and(|reason| reason.trim().is_empty() || reason.chars().count() > MAX_REASON_CHARS)
    {
        let message = format!("the reason must have 1 to {MAX_REASON_CHARS} characters");
        return Err(Error::usage(message, "say why in a sentence; it stays on record"));
    }
    let cluster = Cluster::reach(&Arc::new(config)).await?;
    // Without Postgres it cannot be told whether a relay leads, so then waiting has to show it.
    let has_leader = match Database::connect(cluster.config()).await {
        Ok(database) => {
            database.slot().await.map_or(true, |slot| slot.is_some_and(|it| it.active_pid.is_some()))
        }
        Err(_) => true,
    };
    blocking(move || submit(&cluster, &ask, reason, if has_leader { patience } else { Duration::ZERO })).await
}

fn submit(cluster: &Cluster, ask: &Ask, reason: Option<String>, patience: Duration) -> Result<Answer> {
    let id = format!("{:032x}", fastrand::u128(..));
    let search = match ask {
        Ask::RetryAll => Search::new(cluster, "")?,
        Ask::Retry(name) | Ask::Fix(name, _) | Ask::Drop(name) => Search::new(cluster, name)?,
    };
    let (action, mut notes) = match ask {
        Ask::RetryAll => (Action::RetryAll, Vec::new()),
        Ask::Retry(name) => (Action::Retry(target(&search, name)?.origin.sequence), Vec::new()),
        Ask::Drop(name) => (Action::Drop(target(&search, name)?.origin.sequence), Vec::new()),
        Ask::Fix(name, payload) => {
            let entry = target(&search, name)?;
            check(cluster.config(), &search.log, entry, payload)?;
            let (chunked, notes) = Request::payload_notes(&id, payload);
            (Action::Fix(entry.origin.sequence, chunked), notes)
        }
    };
    let mut log = search.log;
    let before: Vec<_> = log.ledger().entries().map(|entry| entry.origin.sequence).collect();
    let target = action.target();
    let mut outcome = Outcome::Published;
    if !before.is_empty() {
        let by =
            format!("{}@{}", whoami::username().unwrap_or_default(), whoami::hostname().unwrap_or_default());
        let request = Request { id, action, by, at: jiff::Timestamp::now().as_microsecond(), reason };
        notes.push(request.note());
        log.append(&notes)?;
        outcome = await_outcome(&mut log, &request, &before, patience)?;
    }
    let ledger = log.ledger();
    let gone = before.iter().filter(|&&sequence| ledger.get(sequence).is_none()).count() as u64;
    Ok(Answer {
        outcome,
        event: target.and_then(|target| ledger.get(target)).map(|entry| event(&log, entry)).transpose()?,
        released: gone.saturating_sub((outcome == Outcome::Dropped).into()),
        held: ledger.entries().len() as u64,
    })
}

fn target<'a>(search: &'a Search, name: &str) -> Result<&'a Entry> {
    match search.entries().collect::<Vec<_>>()[..] {
        [] => Err(not_held(name)),
        [entry] => Ok(entry),
        [oldest, ..] => Err(Error::usage(
            format!("several held events have the id `{}`", plain(name)),
            format!("name one by its position; the oldest is {}", oldest.origin.sequence),
        )),
    }
}

/// Refuses a payload with which the event would only be held again.
fn check(config: &Config, log: &HeldLog, entry: &Entry, payload: &[u8]) -> Result<()> {
    if payload.len() > MAX_ROW_BYTES {
        return Err(Error::usage(
            format!("the payload is larger than {MAX_ROW_BYTES} bytes"),
            "make it smaller",
        ));
    }
    let mut router = Router::offline(config, &Contracts::load(config)?)?;
    let fixed = router.with_payload(&log.content(entry)?.row, payload);
    fixed.and_then(|row| router.route(&row, entry.origin, &mut Record::default())).map(drop).map_err(
        |fault| {
            let message = format!("the new payload does not fit the contract: {}", plain(&fault.to_string()));
            Error::usage(message, "correct it; nothing has been changed")
        },
    )
}

fn await_outcome(
    log: &mut HeldLog,
    request: &Request,
    before: &[Sequence],
    patience: Duration,
) -> Result<Outcome> {
    let (started, target) = (Instant::now(), request.action.target());
    let (mut is_decided, mut is_reviewed, mut is_dropped) = (false, false, false);
    while started.elapsed() < patience {
        std::thread::sleep(LOOK_INTERVAL);
        log.catch_up_fully(|_, item| match item {
            Item::Decision(decision) => {
                is_decided |= decision.request.id == request.id;
                is_dropped |= decision.event.is_some()
                    && Some(&decision.request.action) == target.map(Action::Drop).as_ref();
            }
            Item::ReviewEnded => is_reviewed = is_decided,
            _ => {}
        })?;
        let is_held = |sequence: &Sequence| log.ledger().get(*sequence).is_some();
        let is_gone = target.map_or_else(|| !before.iter().any(is_held), |target| !is_held(&target));
        // An event that left before the leader saw the request gets no review to wait for.
        if is_reviewed || is_gone && !is_decided {
            return Ok(match (is_dropped, is_gone) {
                (true, _) => Outcome::Dropped,
                (false, true) => Outcome::Published,
                (false, false) => Outcome::StillHeld,
            });
        }
    }
    Ok(if is_dropped { Outcome::Dropped } else { Outcome::Queued })
}

impl Answer {
    pub fn is_still_held(&self) -> bool {
        self.outcome == Outcome::StillHeld
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.outcome, &self.event) {
            (Outcome::Queued, _) => {
                return f.write_str(
                    "The request is queued: no relay has answered yet. The next one to lead applies it; \
                     `outboxd held list` shows what came of it.",
                );
            }
            (Outcome::Dropped, _) => write!(f, "Dropped. ")?,
            (_, Some(event)) => writeln!(f, "Still held: {}", event.why())?,
            (_, None) => {}
        }
        write!(f, "{} published, {} held.", counted(self.released, "event"), self.held)
    }
}
