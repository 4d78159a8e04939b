//! Drives the real decisions as the daemon does. At each `await` anything may happen, a crash included.

use std::{
    cell::{Cell, RefCell, RefMut},
    collections::{BTreeMap, VecDeque},
    future::poll_fn,
    rc::Rc,
    task::Poll,
    time::{Duration, Instant},
};

use futures_util::{FutureExt, StreamExt, stream::FuturesOrdered};
use outboxd::{
    batch::{Failure, Published, Sealed, TopicInfo, TopicState},
    checkpoint::{Checkpoint, Source},
    config::Partitioner,
    error::{Error, Kind, Result},
    event::Cause,
    held::{self, Content, Item, State},
    kafka::Turns,
    ledger::{Entry, Ledger},
    position::Lsn,
    relay::decide::{
        Caution, Packer, Setback, Topics, Tracker, resume,
        review::{self, Broker, Quarantine, Scope},
    },
    source::Sighting,
};

use super::{
    contracts::{Contracts, LATE, STRICT},
    kafka::{Payload, Producer},
    oracle::{self, Violation},
    postgres::SLOT,
    world::{RELAYS, Simulation, World},
};

/// A mistake that is planted to show that the simulation notices it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bug {
    CheckpointApart,
    NoOrdinal,
    ConfirmsWhatWasRead,
    IgnoresSlotAhead,
    ReadsBeforeFencing,
    FencesBackwards,
    FencesBeforeChecking,
    IgnoresHistory,
    ResendsAfterError,
    KeepsSuspectEpoch,
    StagesTooSoon,
    CommitsTooSoon,
    ForgetsHolds,
}

pub struct Relay {
    simulation: Rc<Simulation>,
    index: usize,
    bug: Option<Bug>,
    epoch: Instant,
}

/// One attempt at leading: the connections to Postgres, and the producers.
struct Attempt<'a> {
    relay: &'a Relay,
    server: usize,
    boots: u32,
    connection: u64,
    turns: RefCell<Turns>,
    producers: RefCell<BTreeMap<usize, Producer>>,
    /// How many batches have been begun, staged and committed.
    progress: [Cell<usize>; 3],
}

fn outage(what: &str) -> Error {
    Error::unavailable(what, "")
}

impl Relay {
    pub fn new(simulation: Rc<Simulation>, index: usize, bug: Option<Bug>) -> Self {
        Self { simulation, index, bug, epoch: Instant::now() }
    }

    fn world(&self) -> RefMut<'_, World> {
        self.simulation.world.borrow_mut()
    }

    fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    fn now(&self) -> Instant {
        self.epoch + Duration::from_micros(self.world().now() as u64)
    }

    /// Lets the rest of the world move. A relay that was killed does nothing more.
    async fn pause(&self) -> Result<()> {
        let mut has_waited = false;
        poll_fn(|context| {
            context.waker().wake_by_ref();
            if std::mem::replace(&mut has_waited, true) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        if self.world().processes[self.index].is_killed { Err(outage("killed")) } else { Ok(()) }
    }

    pub async fn run(self) {
        let fresh = (Caution::with_batch_load(self.world().plan.batch_load), Scope::EVERYTHING);
        let (mut caution, mut scope) = fresh.clone();
        loop {
            if self.pause().await.is_err() {
                self.world().processes[self.index].is_killed = false;
                (caution, scope) = fresh.clone();
            }
            let Some(attempt) = self.take_slot() else { continue };
            let was_healed = self.world().is_healed;
            let outcome = attempt.lead(&mut caution, &mut scope).await;
            let mut world = self.world();
            world.servers[attempt.server].holder.take_if(|holder| *holder == attempt.connection);
            let Err(setback) = outcome else { continue };
            world.tell(format_args!("relay {} stops: {}", self.index, setback.error.message));
            if let Some(learnt) = setback.caution {
                (caution, scope.rejected) = (*learnt, false);
            }
            if let Kind::Refused(why) = setback.error.kind {
                world.refusal = world.refusal.or(was_healed.then_some(why));
                world.processes[self.index].is_killed = true;
            }
        }
    }

    fn take_slot(&self) -> Option<Attempt<'_>> {
        let mut world = self.world();
        let server = world.server_of(self.index).filter(|&server| world.servers[server].holder.is_none())?;
        let connection = world.tick * RELAYS as u64 + self.index as u64;
        world.servers[server].holder = Some(connection);
        world.tell(format_args!("relay {} takes the slot on server {server}", self.index));
        let (boots, turns) = (world.servers[server].boots, RefCell::new(Turns::new(world.plan.ring)));
        Some(Attempt {
            relay: self,
            server,
            boots,
            connection,
            turns,
            producers: RefCell::default(),
            progress: Default::default(),
        })
    }
}

impl Attempt<'_> {
    fn world(&self) -> RefMut<'_, World> {
        self.relay.world()
    }

    fn is_exactly_once(&self) -> bool {
        self.world().plan.is_exactly_once
    }

    fn holds_slot(&self) -> bool {
        self.world().servers[self.server].holder == Some(self.connection)
    }

    fn sighting(&self) -> Result<Sighting> {
        let world = self.world();
        let postgres = &world.servers[self.server];
        if postgres.boots == self.boots {
            Ok(postgres.sighting(world.now()))
        } else {
            Err(outage("Postgres is gone"))
        }
    }

    /// One request to Kafka, which may be lost on its way there or back.
    async fn call<T>(&self, request: impl FnOnce(&mut World) -> Result<T>) -> Result<T> {
        self.relay.pause().await?;
        let mut world = self.world();
        let odds = world.plan.loss_odds;
        if world.one_in(odds) {
            return Err(outage("the request was lost"));
        }
        let reply = request(&mut world)?;
        if world.one_in(odds) { Err(outage("the reply was lost")) } else { Ok(reply) }
    }

    /// The log's true end, once every transaction before it has been decided.
    async fn settled_end(&self) -> Result<usize> {
        let end = self.call(|world| Ok(world.kafka.end_offset())).await?;
        for _ in 0..20 {
            if self.world().kafka.stable_offset() >= end {
                return Ok(end);
            }
            self.relay.pause().await?;
        }
        self.world().kafka.time_out_transactions();
        Ok(end)
    }

    fn checkpoint(&self, end: usize) -> Checkpoint {
        let is_fenced = self.is_exactly_once();
        self.world().kafka.checkpoint(end, is_fenced)
    }

    async fn initialise(&self, id: usize) -> Result<()> {
        let producer = self.call(|world| Ok(world.kafka.initialise(id))).await?;
        self.producers.borrow_mut().insert(id, producer);
        let mut world = self.world();
        world.tell(format_args!("relay {} initialises id {id}", self.relay.index));
        if world.servers[self.server].is_clone {
            world.violation = Some(Violation::CloneFenced);
        }
        let odds = world.plan.freeze_odds;
        if world.one_in(odds) {
            world.freeze(self.relay.index);
        }
        Ok(())
    }

    async fn fence(&self) -> Result<()> {
        let mut rounds = self.turns.borrow().fencing_rounds();
        if self.relay.has(Bug::FencesBackwards) {
            rounds.reverse();
        }
        for round in rounds.into_iter().filter(|_| self.is_exactly_once()) {
            let mut ids: Vec<_> = round.collect();
            self.world().random.shuffle(&mut ids);
            for id in ids {
                self.initialise(id).await?;
            }
        }
        Ok(())
    }

    async fn take_over(&self) -> Result<(Checkpoint, Lsn)> {
        let has = |bug| self.relay.has(bug);
        let server = self.world().servers[self.server].server.clone();
        let mut slot = self.world().servers[self.server].slot();
        let from = slot.confirmed;
        if has(Bug::IgnoresSlotAhead) {
            slot.confirmed = Lsn(0);
        }
        let fit =
            |checkpoint: &Checkpoint| resume::resume(checkpoint, &server, SLOT, &slot, &self.sighting()?);
        let stable = self.call(|world| Ok(world.kafka.stable_offset())).await?;
        let peeked = self.checkpoint(stable);
        if !has(Bug::FencesBeforeChecking) && !has(Bug::IgnoresHistory) && fit(&peeked).is_err() {
            fit(&self.checkpoint(self.settled_end().await?))?;
        }
        self.fence().await?;
        let end = self.settled_end().await?;
        let mut checkpoint = if has(Bug::ReadsBeforeFencing) { peeked } else { self.checkpoint(end) };
        match self.relay.bug {
            Some(Bug::NoOrdinal) => checkpoint.next.ordinal = 0,
            Some(Bug::IgnoresHistory) => {
                let source = Source::of(&server, SLOT);
                return Ok((Checkpoint { source, ..checkpoint.clone() }, checkpoint.next.commit));
            }
            _ => {}
        }
        self.relay.pause().await?;
        Ok((fit(&checkpoint)?, from))
    }

    async fn lead(&self, caution: &mut Caution, first_review: &mut Scope) -> Result<(), Setback> {
        let mut sent = self.world().servers[self.server].confirmed;
        let (checkpoint, from) = self.take_over().await?;
        let contracts = Contracts { version: self.world().contracts };
        let topics = Topics::new(Partitioner::Murmur2, BTreeMap::new());
        let mut packer = Packer::new(contracts, checkpoint, topics, caution.hand_over());
        packer.max_held = self.world().plan.max_held;
        let mut log = HeldLog { attempt: self, ledger: Ledger::default(), end: 0 };
        review::flush(&mut packer, self)?;
        if !self.relay.has(Bug::ForgetsHolds) {
            review::review(&mut packer, self, &mut log, *first_review)?;
        }
        first_review.rejected = false;

        let mut tracker = Tracker::new(packer, from, self.relay.now());
        let (mut buffer, mut flights, mut pause) = (VecDeque::new(), FuturesOrdered::new(), None);
        loop {
            self.relay.pause().await?;
            let wants_wal = |it: &Tracker<_>| it.has_room() && (pause.is_none() || it.is_mid_transaction());
            let messages = self.world().random.u8(..6);
            for _ in 0..messages {
                if !wants_wal(&tracker) {
                    break;
                }
                if buffer.is_empty() && self.holds_slot() {
                    let world = &mut *self.world();
                    world.servers[self.server].stream(&mut world.random, &mut sent, &mut buffer);
                }
                let wal = buffer.pop_front().ok_or_else(|| outage("the stream has ended"))?;
                while let Some(topic) = tracker.take(&wal)? {
                    tracker.packer.learn(&topic, &self.describe(&topic)?);
                }
            }
            if let Some(Some(landed)) = flights.next().now_or_never() {
                let (published, sighting) = landed?;
                tracker.settle(published)?;
                tracker.sighted(sighting);
            } else if let Some(scope) = pause.filter(|_| tracker.packer.is_empty() && flights.is_empty()) {
                self.review(&mut tracker, &mut log, scope)?;
                if tracker.must_restart() {
                    return Ok(());
                }
                pause = None;
            } else if flights.is_empty() || flights.len() == 1 && self.is_staged() {
                let (now, is_behind) = (self.relay.now(), self.world().one_in(3));
                let sealed = match pause {
                    None => tracker.poll(now, is_behind),
                    Some(_) if wants_wal(&tracker) || tracker.packer.is_empty() => None,
                    Some(_) => Some(tracker.seal(now)),
                };
                flights.extend(sealed.map(|sealed| self.publish_if_unchanged(sealed)));
            }
            self.confirm(&tracker);
            if pause.is_none() && self.world().one_in(20) {
                pause = self.reason_to_review(&mut tracker, &mut log)?;
            }
        }
    }

    fn is_staged(&self) -> bool {
        let [begun, staged, _] = &self.progress;
        staged == begun || self.relay.has(Bug::StagesTooSoon)
    }

    fn confirm(&self, tracker: &Tracker<Contracts>) {
        let read = tracker.packer.checkpoint.next.commit;
        let upto = if self.relay.has(Bug::ConfirmsWhatWasRead) { Some(read) } else { tracker.confirmable() };
        let Some(upto) = upto.filter(|_| self.holds_slot()) else { return };
        let world = &mut *self.world();
        let postgres = &mut world.servers[self.server];
        if upto > postgres.confirmed {
            let verdict = oracle::check_confirmation(&world.kafka, postgres, upto);
            world.violation = world.violation.take().or(verdict.err());
            postgres.confirmed = upto;
        }
    }

    fn reason_to_review(&self, tracker: &mut Tracker<Contracts>, log: &mut HeldLog) -> Result<Option<Scope>> {
        let stable = self.world().kafka.stable_offset();
        log.read_to(stable);
        let topics = tracker.packer.learn(LATE, &self.describe(LATE)?);
        let mut world = self.world();
        let rejected = tracker.packer.holds().with_cause(Cause::Rejected) > 0 && world.one_in(4);
        let scope = Scope { contracts: tracker.packer.router.version != world.contracts, topics, rejected };
        // Where nothing fences, a deposed leader's holds come to light only at the next review.
        let has_strangers = !world.plan.is_exactly_once && log.ledger.entries().len() > 0 && world.one_in(4);
        let is_due = scope != Scope::default() || !log.ledger.requests().is_empty();
        Ok(if has_strangers { Some(Scope::EVERYTHING) } else { is_due.then_some(scope) })
    }

    fn review(
        &self,
        tracker: &mut Tracker<Contracts>,
        log: &mut HeldLog,
        scope: Scope,
    ) -> Result<(), Setback> {
        if scope.contracts {
            tracker.packer.router.version = self.world().contracts;
        }
        review::review(&mut tracker.packer, self, log, scope)
    }

    async fn publish_if_unchanged(&self, sealed: Sealed) -> Result<(Published, Sighting)> {
        let sighting = self.sighting()?;
        resume::same_publication(&sealed.checkpoint.publication, &sighting)?;
        Ok((self.publish(sealed).await, sighting))
    }

    async fn publish(&self, sealed: Sealed) -> Published {
        let [begun, _, committed] = &self.progress;
        let place = begun.replace(begun.get() + 1);
        let mut outcome = self.send_batch(&sealed, place).await;
        if outcome.is_err() && self.relay.has(Bug::ResendsAfterError) {
            outcome = self.send_batch(&sealed, place).await;
        }
        committed.set(committed.get() + usize::from(outcome.is_ok()));
        let (relay, next) = (self.relay.index, sealed.checkpoint.next);
        let (events, notes, is_ok) = (sealed.batch.event_count(), sealed.batch.notes.len(), outcome.is_ok());
        self.world()
            .tell(format_args!("relay {relay} sent {events} events, {notes} notes, {next:?}: {is_ok}"));
        Published { sealed, outcome }
    }

    /// `place` is how many batches came before it.
    async fn send_batch(&self, Sealed { batch, checkpoint }: &Sealed, place: usize) -> Result<(), Failure> {
        let [_, staged, committed] = &self.progress;
        let id = self.turns.borrow_mut().take();
        let producer = self.producers.borrow().get(&id).copied();
        let send = |producer, payload| self.call(move |world| world.kafka.send(producer, payload));
        let checkpoint = Payload::Checkpoint(Box::new(checkpoint.clone()));
        let is_together = producer.is_some() && !self.relay.has(Bug::CheckpointApart);
        if is_together {
            send(producer, checkpoint.clone()).await?;
        }
        // In the one log that all topics share, order shows across partitions too.
        let mut events: Vec<_> = batch.events().collect();
        events.sort_by_key(|event| event.sequence);
        for event in events {
            if event.topic == STRICT && !self.world().kafka.is_lenient {
                return Err(Failure { error: outage("rejected"), rejection: Some("invalid".into()) });
            }
            let id = u32::from_be_bytes(event.value.unwrap().try_into().unwrap());
            let (key, sequence) = (event.key.map(|key| key[0]), event.sequence);
            send(producer, Payload::Event { id, key, sequence }).await?;
        }
        for note in &batch.notes {
            send(producer, note.into()).await?;
        }
        if let Some(producer) = producer {
            staged.set(place + 1);
            while committed.get() < place && !self.relay.has(Bug::CommitsTooSoon) {
                self.relay.pause().await?;
            }
            let slowness = self.world().random.u8(..6);
            for _ in 0..slowness {
                self.relay.pause().await?;
            }
            let was_resent = self.call(|world| {
                world.kafka.commit(producer)?;
                let was_resent = world.plan.delays_commits && world.one_in(6);
                world.kafka.strays.extend(was_resent.then_some(producer));
                Ok(was_resent)
            });
            if was_resent.await? && !self.relay.has(Bug::KeepsSuspectEpoch) {
                self.initialise(id).await?;
            }
        }
        if !is_together {
            send(None, checkpoint).await?;
        }
        Ok(())
    }
}

impl Broker for Attempt<'_> {
    fn commit(&self, sealed: Sealed) -> Result<Published> {
        Ok(self.relay.simulation.block_on(self.relay.index, self.publish(sealed)))
    }

    fn describe(&self, topic: &str) -> Result<TopicState> {
        let exists = topic != LATE || self.world().kafka.has_late_topic;
        let info = TopicInfo { partitions: 3, ..TopicInfo::default() };
        Ok(if exists { TopicState::Ready(info) } else { TopicState::Missing })
    }
}

struct HeldLog<'a> {
    attempt: &'a Attempt<'a>,
    ledger: Ledger,
    end: usize,
}

impl HeldLog<'_> {
    fn read_to(&mut self, end: usize) {
        self.attempt.world().kafka.fold_into(&mut self.ledger, self.end..end);
        self.end = self.end.max(end);
    }

    fn value(&self, key: &str, from: i64) -> Result<Vec<u8>> {
        let world = self.attempt.world();
        let found = world.kafka.committed(from as usize..self.end).find_map(|(_, payload)| match payload {
            Payload::Note(note, _) if note.key == key => note.value.clone(),
            _ => None,
        });
        found.ok_or_else(|| outage("a held event is no longer there"))
    }
}

impl Quarantine for HeldLog<'_> {
    fn refresh(&mut self) -> Result<()> {
        let relay = self.attempt.relay;
        let end = relay.simulation.block_on(relay.index, self.attempt.settled_end())?;
        self.read_to(end);
        Ok(())
    }

    fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    fn content(&self, entry: &Entry) -> Result<Content> {
        let read = |at: &outboxd::ledger::Located| self.value(&at.chunked.keys().next().unwrap(), at.offset);
        let fixed_payload = entry.fix.as_deref().map(read).transpose()?;
        Ok(Content { row: held::decode_row(&read(&entry.row())?)?, fixed_payload })
    }

    fn state(&self, entry: &Entry) -> Result<State> {
        let key = format!("state/{}", entry.origin.sequence);
        match Item::parse(key.as_bytes(), Some(&self.value(&key, entry.state_offset)?))? {
            Item::State(state) => Ok(state),
            other => panic!("{other:?} is no state"),
        }
    }
}
