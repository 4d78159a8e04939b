//! Held events and decisions, as text and as JSON.

use std::{collections::BTreeMap, fmt};

use serde::Serialize;
use serde_json::{Map, Value};

use crate::{
    event::{Cause, Micros},
    held::{Action, Blocks, Content, Decision, State},
    ops::{
        compare::Verdict,
        words::{self, counted, plain},
    },
    position::Sequence,
};

#[derive(Debug, Serialize)]
pub struct Event {
    pub id: String,
    #[serde(rename = "type")]
    pub event_type: Option<String>,
    pub key: Option<String>,
    pub position: Sequence,
    pub committed_at: String,
    pub cause: Cause,
    pub reason: String,
    pub path: String,
    /// The id of the oldest event that must go out first.
    pub waits_for: Option<String>,
    pub holds_stream: bool,
    #[serde(skip)]
    pub commit_time: Micros,
}

impl Event {
    pub fn of(state: State) -> Self {
        Self {
            id: state.id,
            event_type: state.event_type,
            key: state.key,
            position: state.sequence,
            committed_at: words::time(state.commit_time),
            cause: state.fault.cause,
            reason: state.fault.message,
            path: state.fault.path,
            waits_for: None,
            holds_stream: state.blocks == Blocks::Stream,
            commit_time: state.commit_time,
        }
    }

    /// What commands take to mean this event.
    fn name(&self) -> String {
        if self.id.is_empty() { self.position.to_string() } else { plain(&self.id) }
    }

    pub fn why(&self) -> String {
        let path = if self.path.is_empty() { String::new() } else { format!("{}: ", self.path) };
        let stream =
            if self.holds_stream { "; its key cannot be read, so all later events wait" } else { "" };
        plain(&match (self.cause, &self.waits_for) {
            (Cause::Queued, Some(other)) => format!("waits for {other}"),
            (cause, _) => format!("[{}] {path}{}{stream}", cause.name(), self.reason),
        })
    }

    fn labels(&self) -> String {
        let [event_type, key] =
            [&self.event_type, &self.key].map(|text| text.as_deref().map_or("(none)".into(), plain));
        format!("type {event_type}, key {key}, committed {}", self.committed_at)
    }
}

#[derive(Debug, Serialize)]
pub struct Ruling {
    action: &'static str,
    by: String,
    at: String,
    reason: Option<String>,
    /// As it stood then; `None` if the request was for all events, or came too late.
    event: Option<Event>,
}

impl Ruling {
    pub fn of(Decision { request, event }: &Decision) -> Self {
        let action = match request.action {
            Action::RetryAll => "retry_all",
            Action::Retry(_) => "retry",
            Action::Fix(..) => "fix",
            Action::Drop(_) => "drop",
        };
        let (by, at, reason) = (request.by.clone(), words::time(request.at), request.reason.clone());
        Self { action, by, at, reason, event: event.clone().map(Event::of) }
    }
}

impl fmt::Display for Ruling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.at, self.action)?;
        self.event.iter().try_for_each(|event| write!(f, " {}", event.name()))?;
        write!(f, " by {}", plain(&self.by))?;
        self.reason.iter().try_for_each(|reason| write!(f, ": {}", plain(reason)))
    }
}

#[derive(Serialize)]
pub struct Decisions {
    pub(super) decisions: Vec<Ruling>,
}

impl fmt::Display for Decisions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.decisions.iter().try_for_each(|decision| writeln!(f, "{decision}"))?;
        write!(f, "{} on record.", counted(self.decisions.len() as u64, "decision"))
    }
}

#[derive(Serialize)]
pub struct Listing {
    pub(super) held: u64,
    pub(super) by_cause: BTreeMap<Cause, u64>,
    pub(super) open_requests: u64,
    pub(super) events: Vec<Event>,
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.held == 0 {
            return f.write_str("Nothing is held.");
        }
        for event in &self.events {
            writeln!(f, "{}  {}\n    {}", event.name(), event.labels(), event.why())?;
        }
        let causes: Vec<_> =
            self.by_cause.iter().map(|(cause, count)| format!("{count} {}", cause.name())).collect();
        write!(f, "{} held: {}.", counted(self.held, "event"), causes.join(", "))?;
        if self.held > self.events.len() as u64 {
            write!(f, " These are the oldest {}; --limit shows more.", self.events.len())?;
        }
        if self.open_requests > 0 {
            write!(f, " {} queued for the relay.", counted(self.open_requests, "request"))?;
        }
        Ok(())
    }
}

/// What the quarantine knows of one event.
#[derive(Serialize)]
pub struct History {
    /// `None` once it has been released or dropped.
    pub(super) event: Option<Event>,
    pub(super) decisions: Vec<Ruling>,
}

impl History {
    fn last_known(&self) -> Option<&Event> {
        self.event.as_ref().or(self.decisions.last().and_then(|decision| decision.event.as_ref()))
    }

    pub fn origin(&self) -> Option<(Sequence, Micros)> {
        self.last_known().map(|event| (event.position, event.commit_time))
    }

    /// `None` if it was released.
    pub fn verdict(&self) -> Option<Verdict> {
        let is_dropped = self.decisions.iter().any(|decision| decision.action == "drop");
        self.event.as_ref().map(|_| Verdict::Held).or(is_dropped.then_some(Verdict::Dropped))
    }
}

/// Lines to follow others.
impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.event.iter().try_for_each(|event| write!(f, "\nwhy       {}", event.why()))?;
        self.decisions.iter().try_for_each(|decision| write!(f, "\ndecision  {decision}"))
    }
}

#[derive(Serialize)]
pub struct Shown {
    state: Verdict,
    #[serde(flatten)]
    history: History,
    /// Each column as Postgres's text.
    row: Option<Map<String, Value>>,
    fixed_payload: Option<String>,
}

impl Shown {
    pub(super) fn new(history: History, content: Option<Content>) -> Self {
        let row = content.as_ref().map(|Content { row, .. }| {
            row.columns()
                .iter()
                .zip(row.values())
                .map(|(column, value)| (column.name.clone(), value.into()))
                .collect()
        });
        let fixed_payload =
            content.and_then(|it| it.fixed_payload).map(|it| String::from_utf8_lossy(&it).into());
        Self { state: history.verdict().unwrap_or(Verdict::Published), history, row, fixed_payload }
    }
}

impl fmt::Display for Shown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(event) = self.history.last_known() {
            writeln!(
                f,
                "event     {}\n          {}\nposition  {}",
                event.name(),
                event.labels(),
                event.position
            )?;
        }
        write!(f, "state     {}{}", self.state.words(), self.history)?;
        for (column, value) in self.row.iter().flatten() {
            write!(f, "\ncolumn    {} = {}", plain(column), value.as_str().map_or("NULL".into(), plain))?;
        }
        self.fixed_payload.iter().try_for_each(|payload| write!(f, "\nfixed to  {}", plain(payload)))
    }
}
