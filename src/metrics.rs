//! What the relay shows at `/metrics`. Labels come from contracts and fixed lists only, so they are bounded.

use std::sync::{
    Mutex, PoisonError,
    atomic::{AtomicI64, AtomicU64, Ordering::Relaxed},
};

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::{Metric, Registry},
};

use crate::{
    checkpoint::Commit,
    event::{Cause, Micros},
};

type Label = [(&'static str, String); 1];

/// NaN while it is unknown.
pub type Measure = Gauge<f64, AtomicU64>;

pub struct Metrics {
    registry: Registry,
    pub leader: Gauge,
    pub standby: Gauge,
    pub transactions: Counter,
    pub restarts: Counter,
    pub latency: Histogram,
    pub held_keys: Gauge,
    pub stream_held: Gauge,
    pub topics_grown: Gauge,
    pub contracts_stale: Gauge,
    pub postgres_up: Gauge,
    pub slot_lost: Gauge,
    pub oldest_age: Measure,
    pub wal_retained: Measure,
    pub wal_safe: Measure,
    /// The commit time of the last event published since the monitor last asked, or zero.
    published: AtomicI64,
    /// The oldest event that this process had read and not published, when it last led.
    in_hand: Mutex<Option<Commit>>,
    events: Family<Label, Counter>,
    held: Family<Label, Gauge>,
}

impl Default for Metrics {
    fn default() -> Self {
        fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        fn gauge(registry: &mut Registry, name: &str, help: &str) -> Gauge {
            add(registry, name, help, Gauge::default())
        }

        let mut registry = Registry::with_prefix("outboxd");
        let r = &mut registry;
        let buckets = [0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, 600.0];
        let metrics = Self {
            leader: gauge(r, "leader", "1 while this process publishes"),
            standby: gauge(r, "standby", "1 while this process waits for the slot"),
            events: add(r, "events", "Events committed to Kafka, by contract", Family::default()),
            transactions: add(
                r,
                "batches",
                "Batches committed to Kafka, idle checkpoints included",
                Counter::default(),
            ),
            restarts: add(r, "restarts", "Times that a fault made the relay start over", Counter::default()),
            latency: add(
                r,
                "commit_latency_seconds",
                "From the Postgres commit to the Kafka commit",
                Histogram::new(buckets),
            ),
            held: add(r, "held_events", "Events in the quarantine, by cause", Family::default()),
            held_keys: gauge(r, "held_keys", "Keys whose events wait in the quarantine"),
            stream_held: gauge(r, "stream_held", "1 while the quarantine is full or holds an unreadable key"),
            topics_grown: gauge(r, "topics_grown", "Topics with new partitions that no key is placed on yet"),
            contracts_stale: gauge(r, "contracts_stale", "1 while changed contracts could not be loaded"),
            postgres_up: gauge(r, "postgres_up", "1 while the Postgres primary answers"),
            slot_lost: gauge(r, "slot_lost", "1 if the slot is gone or invalidated"),
            oldest_age: add(
                r,
                "oldest_unpublished_age_seconds",
                "How long the oldest event that is neither published nor held has waited",
                Measure::default(),
            ),
            wal_retained: add(r, "wal_retained_bytes", "WAL that the slot keeps", Measure::default()),
            wal_safe: add(
                r,
                "wal_safe_bytes",
                "WAL that may be written before the slot is lost",
                Measure::default(),
            ),
            published: AtomicI64::default(),
            in_hand: Mutex::default(),
            registry,
        };
        metrics.set_held(|_| 0);
        metrics.forget_slot();
        metrics
    }
}

impl Metrics {
    /// Leading or standing by.
    pub fn is_ready(&self) -> bool {
        self.leader.get() + self.standby.get() > 0
    }

    /// An empty `contract` stands for passthrough.
    pub fn count_events(&self, contract: &str, count: u64) {
        // The encoder does not escape label values, and a folder's name can hold anything.
        let label = contract.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let label = if label.is_empty() { "(passthrough)".to_owned() } else { label };
        self.events.get_or_create(&[("type", label)]).inc_by(count);
    }

    pub fn set_held(&self, count: impl Fn(Cause) -> usize) {
        for cause in Cause::ALL {
            self.held.get_or_create(&[("cause", cause.name().to_owned())]).set(count(cause) as i64);
        }
    }

    pub fn forget_slot(&self) {
        for measure in [&self.oldest_age, &self.wal_retained, &self.wal_safe] {
            measure.set(f64::NAN);
        }
    }

    pub fn note_published(&self, commit_time: Micros) {
        self.published.store(commit_time, Relaxed);
    }

    /// The last time noted since the last call.
    pub fn take_published(&self) -> Option<Micros> {
        Some(self.published.swap(0, Relaxed)).filter(|&time| time != 0)
    }

    pub fn note_in_hand(&self, oldest: Option<Commit>) {
        *self.in_hand.lock().unwrap_or_else(PoisonError::into_inner) = oldest;
    }

    pub fn in_hand(&self) -> Option<Commit> {
        *self.in_hand.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// In the OpenMetrics text format.
    pub fn render(&self) -> String {
        let mut text = String::new();
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}
