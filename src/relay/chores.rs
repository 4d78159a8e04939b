//! What the leader does beside the stream: it looks for requests and changed topics, and reports what is held.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::sync::Mutex;

use super::{
    decide::{
        Tracker,
        review::{Quarantine, Scope},
    },
    outlet::Outlet,
};
use crate::{
    batch::TopicState,
    contract::Router,
    error::Result,
    event::Cause,
    kafka::{HeldLog, blocking},
};

const ROUND_INTERVAL: Duration = Duration::from_millis(500);
/// How often topics are described while an event waits for one, and otherwise.
const TOPICS_AWAITED_INTERVAL: Duration = Duration::from_secs(2);
const TOPICS_INTERVAL: Duration = Duration::from_secs(30);
const REJECTED_INTERVAL: Duration = Duration::from_secs(300);
/// A flood of bad events is logged no more often than this.
const HOLD_LOG_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct News {
    has_requests: bool,
    topics: BTreeMap<String, TopicState>,
}

pub struct Chores {
    outlet: Arc<Outlet>,
    log: Arc<Mutex<HeldLog>>,
    round: BoxFuture<'static, Result<News>>,
    described: Instant,
    rejected_tried: Instant,
    hold_logged: Option<Instant>,
    held: usize,
}

impl Chores {
    pub fn new(outlet: Arc<Outlet>, log: Arc<Mutex<HeldLog>>) -> Self {
        let (now, round) = (Instant::now(), async { Ok(News::default()) }.boxed());
        Self { outlet, log, round, described: now, rejected_tried: now, hold_logged: None, held: 0 }
    }

    /// Cancel-safe. Pass what it gives to [`Chores::attend`] before asking again.
    pub async fn next(&mut self) -> Result<News> {
        (&mut self.round).await
    }

    /// Plans the next round, and says whether held events should be reviewed.
    pub fn attend(&mut self, news: News, tracker: &mut Tracker<Router>) -> Option<Scope> {
        let mut scope = Scope::default();
        for (name, state) in &news.topics {
            scope.topics |= tracker.packer.learn(name, state);
        }
        self.report(tracker);

        let holds = tracker.packer.holds();
        let awaits_topic = holds.with_cause(Cause::Topic) + holds.with_cause(Cause::TooLarge) > 0;
        scope.topics &= awaits_topic;
        scope.rejected =
            holds.with_cause(Cause::Rejected) > 0 && is_due(&mut self.rejected_tried, REJECTED_INTERVAL);
        let describe =
            is_due(&mut self.described, if awaits_topic { TOPICS_AWAITED_INTERVAL } else { TOPICS_INTERVAL });
        let topics: Vec<_> = tracker.packer.topics().names().filter(|_| describe).collect();
        let (cluster, log) = (self.outlet.cluster.clone(), (holds.events() > 0).then(|| self.log.clone()));
        self.round = async move {
            tokio::time::sleep(ROUND_INTERVAL).await;
            if log.is_none() && topics.is_empty() {
                return Ok(News::default());
            }
            blocking(move || {
                let mut log = log.as_ref().map(|log| log.blocking_lock());
                log.as_mut().map_or(Ok(()), |log| log.refresh())?;
                let has_requests = log.is_some_and(|log| !log.ledger().requests().is_empty());
                Ok(News { has_requests, topics: cluster.describe(topics)? })
            })
            .await
        }
        .boxed();
        (news.has_requests || scope != Scope::default()).then_some(scope)
    }

    /// Brings the metrics up to date, and logs what has changed.
    pub fn report(&mut self, tracker: &mut Tracker<Router>) {
        let metrics = &self.outlet.metrics;
        let held = tracker.packer.holds().events();
        if self.hold_logged.is_none_or(|logged| logged.elapsed() >= HOLD_LOG_INTERVAL)
            && let Some(state) = tracker.packer.newly_held()
        {
            let (id, cause, fix) = (state.id, state.fault.cause.name(), "see `outboxd held list`");
            tracing::warn!(
                id,
                cause,
                held,
                fix,
                "holding an event: {}",
                state.fault.to_string().escape_debug()
            );
            self.hold_logged = Some(Instant::now());
        }
        if std::mem::replace(&mut self.held, held) > held {
            tracing::info!(held, "held events were released or dropped");
        }
        metrics.set_held(|cause| tracker.packer.holds().with_cause(cause));
        metrics.held_keys.set(tracker.packer.holds().keys() as i64);

        let has_unreadable_key = tracker.packer.holds().has_unreadable_key();
        let is_stream_held = tracker.is_stalled() || has_unreadable_key;
        if metrics.stream_held.set(is_stream_held.into()) == 0 && is_stream_held {
            let why = if has_unreadable_key {
                "a held event's key cannot be read"
            } else {
                "the quarantine is full"
            };
            tracing::error!(
                fix = "mend or drop events that `outboxd held list` shows",
                "no events flow: {why}"
            );
        }

        let grown: Vec<_> = tracker.packer.topics().grown().collect();
        if metrics.topics_grown.set(grown.len() as i64) < grown.len() as i64 {
            for (topic, in_use, live) in grown {
                let fix =
                    format!("to move keys onto all of them, set partitions = {live} for it under [topics]");
                tracing::warn!(
                    fix,
                    "the topic `{topic}` has grown to {live} partitions; keys stay on the first {in_use}"
                );
            }
        }
    }
}

fn is_due(last: &mut Instant, interval: Duration) -> bool {
    let is_due = last.elapsed() >= interval;
    if is_due {
        *last = Instant::now();
    }
    is_due
}
