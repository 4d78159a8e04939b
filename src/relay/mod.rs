//! The relay: its decisions in [`decide`], and around them the code that owns sockets, threads and clocks.
//!
//! There is one way to recover. After any fault the producers and the stream are dropped, and the relay starts
//! over from the checkpoint in Kafka.

mod chores;
mod contracts;
pub mod decide;
mod http;
mod leading;
mod monitor;
pub mod outlet;
mod retention;
mod shutdown;
mod takeover;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

pub use contracts::Loaded;
use decide::{Caution, Setback, review::Scope};
use shutdown::Shutdown;
use tokio::sync::watch;

use crate::{
    config::Config,
    contract::Contracts,
    error::{Error, Kind, Result},
    kafka,
    metrics::Metrics,
};

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);

/// How often an outage that lasts is logged again.
const REMINDER_INTERVAL: Duration = Duration::from_secs(60);

/// What outlives an attempt at leading.
struct Relay {
    config: Arc<Config>,
    metrics: Arc<Metrics>,
    shutdown: Shutdown,
    contracts: watch::Receiver<Arc<Loaded>>,
    caution: Caution,
    /// What to try again when leading begins.
    first_review: Scope,
    outage: Outage,
    /// Whether this process has seen that it may do its work in Kafka, and has logged its warnings.
    has_passed_preflight: bool,
}

/// Relays until a signal, or until an error that waiting cannot cure.
pub async fn run(config: Config) -> Result<()> {
    let (config, metrics) = (Arc::new(config), Arc::new(Metrics::default()));
    let shutdown = Shutdown::on_signals()?;
    kafka::check_properties(&config)?;
    let stamp = crate::contract::stamp(&config);
    let parsed = Arc::new(Contracts::load(&config)?);
    http::serve(config.http.listen, metrics.clone()).await?;
    monitor::spawn(config.clone(), metrics.clone());

    let mut outage = Outage::default();
    let loaded = loop {
        match shutdown.unless_asked(Loaded::new(&config, parsed.clone())).await {
            None => return Ok(()),
            Some(Ok(loaded)) => break loaded,
            Some(Err(error)) => outage.wait_out(error, &shutdown).await?,
        }
    };
    let contracts = contracts::watch(config.clone(), metrics.clone(), loaded, stamp);
    let (caution, first_review) = (Caution::default(), Scope::EVERYTHING);
    let mut relay = Relay {
        config,
        metrics,
        shutdown,
        contracts,
        caution,
        first_review,
        outage,
        has_passed_preflight: false,
    };
    while !relay.shutdown.is_asked() {
        let outcome = relay.attempt().await;
        relay.metrics.leader.set(0);
        relay.metrics.standby.set(0);
        if let Err(setback) = outcome {
            relay.recover(setback).await?;
        }
    }
    tracing::info!("stopped");
    Ok(())
}

impl Relay {
    /// Ends without an error on shutdown, or when the stream is to be started anew.
    async fn attempt(&mut self) -> Result<(), Setback> {
        let shutdown = self.shutdown.clone();
        match shutdown.unless_asked(self.take_over()).await {
            Some(leader) => leader?.lead(self).await,
            None => Ok(()),
        }
    }

    async fn recover(&mut self, Setback { error, caution, is_search }: Setback) -> Result<()> {
        self.metrics.restarts.inc();
        if let Some(caution) = caution {
            self.caution = *caution;
            self.first_review.rejected = false;
        }
        if is_search {
            tracing::debug!("looking for the event that Kafka rejects: {}", error.message);
            return Ok(());
        }
        self.outage.wait_out(error, &self.shutdown).await
    }
}

/// Backs off, and logs the cause when it begins and then at intervals.
#[derive(Default)]
struct Outage(Option<Ongoing>);

struct Ongoing {
    since: Instant,
    logged: Instant,
    backoff: Duration,
}

impl Outage {
    /// Passes on an error that waiting cannot cure.
    async fn wait_out(&mut self, error: Error, shutdown: &Shutdown) -> Result<()> {
        if error.kind != Kind::Unavailable {
            return Err(error);
        }
        let now = Instant::now();
        let ongoing = self.0.get_or_insert_with(|| {
            tracing::warn!(fix = error.fix, "{}; trying again", error.message);
            Ongoing { since: now, logged: now, backoff: FIRST_BACKOFF }
        });
        if now >= ongoing.logged + REMINDER_INTERVAL {
            tracing::warn!(
                fix = error.fix,
                "still failing after {} s: {}",
                (now - ongoing.since).as_secs(),
                error.message
            );
            ongoing.logged = now;
        }
        tracing::debug!("{}", error.message);
        let pause = ongoing.backoff.mul_f32(0.5 + fastrand::f32());
        ongoing.backoff = (ongoing.backoff * 2).min(LONGEST_BACKOFF);
        shutdown.unless_asked(tokio::time::sleep(pause)).await;
        Ok(())
    }

    fn is_ongoing(&self) -> bool {
        self.0.is_some()
    }

    fn end(&mut self) {
        if let Some(ongoing) = self.0.take() {
            tracing::info!("working again after {:.1} s", ongoing.since.elapsed().as_secs_f32());
        }
    }
}
