//! The leader's loop: read the stream into one batch while the last one is sent and the one before commits.

use std::{
    collections::VecDeque,
    pin::{Pin, pin},
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream::FuturesOrdered};
use tokio::sync::Mutex;

use super::{
    Relay,
    chores::{Chores, News},
    decide::{
        Setback, Tracker, resume,
        review::{self, Scope},
    },
    outlet::Outlet,
    retention::Retention,
};
use crate::{
    batch::{Published, Sealed},
    contract::Router,
    crash,
    error::{Error, Kind, Refusal, Result},
    event::Wal,
    kafka::{Cluster, HeldLog, Readiness, blocking},
    position::Lsn,
    postgres::{Database, Stream},
    preflight,
    source::Sighting,
};

/// After a signal, how long the last batch may take. Leaving it is safe; the next leader finds out what became of it.
const FAREWELL: Duration = Duration::from_secs(10);

/// Leading this long with nothing to send ends an outage too. Taking over does not: a standing fault may allow that.
const SETTLED: Duration = Duration::from_secs(3);

type Flight = Pin<Box<dyn Future<Output = Result<(Published, Sighting)>>>>;

pub(super) struct Leader {
    tracker: Tracker<Router>,
    stream: Stream,
    database: Arc<Database>,
    outlet: Arc<Outlet>,
    log: Arc<Mutex<HeldLog>>,
    chores: Chores,
    retention: Option<Retention>,
    flights: FuturesOrdered<Flight>,
    /// Until the sink can take another batch. The longer one fills meanwhile, the fewer transactions it takes.
    sink_busy: Option<Readiness>,
    confirmed: Option<Lsn>,
    since: Instant,
    /// Why to stop reading and publish what has been read.
    pause: Option<Pause>,
}

enum Pause {
    Review(Scope),
    Shutdown,
    /// The stream can go no further, but what came before is sound.
    End(Error),
}

/// Fails `work` when the connection ends. A fast shutdown ends ordinary connections first and then waits for
/// the replication stream, so this is how a relay that is not reading learns that it must let go.
pub(super) async fn while_connected<T>(
    database: &Database,
    work: impl Future<Output = Result<T, Setback>>,
) -> Result<T, Setback> {
    let outcome = tokio::select! {
        biased;
        outcome = work => outcome,
        () = database.closed() => {
            Err(Error::unavailable("Postgres closed the connection", "check that Postgres is up").into())
        }
    };
    match outcome {
        Err(setback) => Err(Setback { error: explained(setback.error, database).await, ..setback }),
        done => done,
    }
}

/// Adds what is wrong with the publication now, and the SQL that mends it, to a refusal because it has changed.
async fn explained(mut error: Error, database: &Database) -> Error {
    if error.kind == Kind::Refused(Refusal::PublicationChanged)
        && let Err(now) = preflight::publication(database).await
        && now.kind == error.kind
    {
        error.message = format!("{}: {}", error.message, now.message);
        error.fix = format!("{}\nthen {}", now.fix, error.fix);
    }
    error
}

impl Leader {
    pub fn new(
        tracker: Tracker<Router>,
        stream: Stream,
        database: Arc<Database>,
        outlet: Arc<Outlet>,
        log: Arc<Mutex<HeldLog>>,
    ) -> Self {
        let chores = Chores::new(outlet.clone(), log.clone());
        let retention = Retention::begin(&outlet.cluster, &tracker.packer.checkpoint.start, stream.pid());
        Self {
            tracker,
            stream,
            database,
            outlet,
            log,
            chores,
            retention,
            flights: FuturesOrdered::new(),
            sink_busy: None,
            confirmed: None,
            since: Instant::now(),
            pause: None,
        }
    }

    pub async fn lead(mut self, relay: &mut Relay) -> Result<(), Setback> {
        relay.metrics.leader.set(1);
        relay.metrics.standby.set(0);
        if !relay.outage.is_ongoing() {
            tracing::info!("leading from {}", self.tracker.packer.checkpoint.next.commit);
        }
        let (database, shutdown) = (self.database.clone(), relay.shutdown.clone());
        let work = async {
            loop {
                match self.stream_until_paused(relay).await? {
                    Pause::Review(scope) => self = self.review(relay, scope).await?,
                    Pause::Shutdown => break,
                    Pause::End(error) => return Err(error.into()),
                }
                if self.tracker.must_restart() {
                    break;
                }
            }
            self.stream.close().await;
            Ok(())
        };
        let too_long = async {
            shutdown.asked().await;
            tokio::time::sleep(FAREWELL).await;
        };
        tokio::select! {
            outcome = while_connected(&database, work) => outcome,
            () = too_long => Ok(()),
        }
    }

    /// Returns when there is a reason to pause, and everything that was read has been committed.
    async fn stream_until_paused(&mut self, relay: &mut Relay) -> Result<Pause, Setback> {
        let shutdown = relay.shutdown.clone();
        let mut asked = pin!(shutdown.asked());
        let mut alarm = pin!(tokio::time::sleep(Duration::ZERO));
        let (mut has_read_all, mut oldest_in_flight) = (false, VecDeque::new());
        loop {
            if self.wants_wal() && !has_read_all {
                has_read_all = self.read_buffered().await?;
            }
            if self.can_send()
                && let Some(sealed) = self.next_batch()
            {
                oldest_in_flight.push_back(sealed.batch.oldest);
                self.publish(sealed);
            }
            self.confirm();
            let oldest = oldest_in_flight.iter().find_map(|oldest| *oldest);
            relay.metrics.note_in_hand(oldest.or(self.tracker.packer.oldest()));
            if self.flights.is_empty()
                && self.tracker.packer.is_empty()
                && let Some(pause) = self.pause.take()
            {
                return Ok(pause);
            }
            let deadline =
                self.tracker.deadline().filter(|_| self.can_send() && self.pause.is_none()).map(Into::into);
            if let Some(deadline) = deadline.filter(|&deadline| deadline != alarm.deadline()) {
                alarm.as_mut().reset(deadline);
            }
            let (wants_wal, is_running) = (self.wants_wal(), self.pause.is_none());
            tokio::select! {
                biased;
                Some(landed) = self.flights.next() => {
                    oldest_in_flight.pop_front();
                    let (published, sighting) = landed?;
                    self.tracker.settle(published)?;
                    self.tracker.sighted(sighting);
                    relay.outage.end();
                }
                () = or_never(self.sink_busy.as_mut()) => self.sink_busy = None,
                () = &mut asked, if is_running => self.pause = Some(Pause::Shutdown),
                Ok(()) = relay.contracts.changed(), if is_running => {
                    self.pause = Some(Pause::Review(Scope { contracts: true, ..Scope::default() }));
                }
                news = self.chores.next(), if is_running => self.attend(news?, relay),
                () = &mut alarm, if deadline.is_some() => {}
                filled = self.stream.fill(), if wants_wal && has_read_all => {
                    filled?;
                    has_read_all = false;
                }
                // More is buffered. Yielding lets the connections' own tasks run.
                () = tokio::task::yield_now(), if wants_wal && !has_read_all => {}
            }
        }
    }

    /// A batch that is not full sets out before the last has committed only where that wait is the network's. Nearby,
    /// it would merely give busy brokers more transactions.
    fn can_send(&self) -> bool {
        let is_urgent = self.outlet.is_distant() || !self.tracker.has_room();
        self.sink_busy.is_none() && (self.flights.is_empty() || is_urgent)
    }

    fn wants_wal(&self) -> bool {
        self.tracker.has_room()
            && match self.pause {
                None => true,
                Some(Pause::End(_)) => false,
                Some(_) => self.tracker.is_mid_transaction(),
            }
    }

    /// Whether the stream's buffer has run out.
    async fn read_buffered(&mut self) -> Result<bool> {
        while self.wants_wal() {
            match self.stream.try_next() {
                Ok(Some(wal)) => self.take(&wal).await?,
                Ok(None) => return Ok(true),
                Err(error) if error.kind == Kind::Refused(Refusal::RowTooLarge) => {
                    self.pause = Some(Pause::End(error))
                }
                Err(error) => return Err(error),
            }
        }
        Ok(false)
    }

    async fn take(&mut self, wal: &Wal) -> Result<()> {
        while let Some(topic) = self.tracker.take(wal)? {
            let (cluster, name) = (self.outlet.cluster.clone(), topic.clone());
            let describe = if self.tracker.packer.is_passing_through() {
                Cluster::ask_for
            } else {
                Cluster::describe_one
            };
            let state = blocking(move || describe(&cluster, &name)).await?;
            self.tracker.packer.learn(&topic, &state);
        }
        Ok(())
    }

    fn next_batch(&mut self) -> Option<Sealed> {
        let now = Instant::now();
        match self.pause {
            None => self.tracker.poll(now, self.stream.is_behind()),
            Some(_) if self.wants_wal() || self.tracker.packer.is_empty() => None,
            Some(_) => Some(self.tracker.seal(now)),
        }
    }

    /// The publication is looked at after the batch's rows were read and before they commit, while they are being sent.
    fn publish(&mut self, sealed: Sealed) {
        let (outlet, database) = (self.outlet.clone(), self.database.clone());
        let fingerprint = sealed.checkpoint.publication.clone();
        let (readiness, ticket) = outlet.sink.stage(sealed);
        self.sink_busy = Some(readiness);
        self.flights.push_back(Box::pin(async move {
            let gate = async {
                let sighting = database.sighting().await?;
                resume::same_publication(&fingerprint, &sighting).map(|()| (sighting, Instant::now()))
            };
            let (published, (sighting, seen)) = ticket.commit_if(gate).await?;
            outlet.count(&published);
            if published.outcome.is_ok() {
                // On the server's clock, so that skew between the two hosts does not count.
                let now = sighting.now + seen.elapsed().as_micros() as i64;
                for event in published.sealed.batch.events() {
                    outlet.metrics.latency.observe((now - event.commit_time).max(0) as f64 / 1e6);
                }
            }
            Ok((published, sighting))
        }));
    }

    fn confirm(&mut self) {
        if let Some(lsn) = self.tracker.confirmable().filter(|&lsn| Some(lsn) > self.confirmed) {
            crash::point("before_confirm");
            self.stream.confirm(lsn);
            self.retention.iter().for_each(|retention| retention.reached(lsn));
            self.confirmed = Some(lsn);
        }
    }

    fn attend(&mut self, news: News, relay: &mut Relay) {
        if let Some(scope) = self.chores.attend(news, &mut self.tracker) {
            self.pause = Some(Pause::Review(scope));
        }
        if self.flights.is_empty() && self.since.elapsed() > SETTLED {
            relay.outage.end();
        }
    }

    async fn review(mut self, relay: &mut Relay, scope: Scope) -> Result<Self, Setback> {
        if scope.contracts {
            self.tracker.packer.router = relay.contracts.borrow_and_update().router.clone();
        }
        // The stream stays here, so that it is dropped at once should Postgres shut down meanwhile.
        let (mut tracker, outlet, log) = (self.tracker, self.outlet.clone(), self.log.clone());
        self.tracker = blocking(move || {
            let mut log = log.blocking_lock();
            review::review(&mut tracker.packer, &*outlet, &mut *log, scope)?;
            log.rest()?;
            Ok::<_, Setback>(tracker)
        })
        .await?;
        self.chores.report(&mut self.tracker);
        Ok(self)
    }
}

async fn or_never<T>(future: Option<impl Future<Output = T>>) -> T {
    match future {
        Some(future) => future.await,
        None => std::future::pending().await,
    }
}
