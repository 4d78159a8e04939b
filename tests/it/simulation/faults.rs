//! What happens around the relays. Each seed enables only some faults, so that rare ones get their turn.

use fastrand::Rng;
use outboxd::held::{Action, Request};

use super::{
    contracts::{Event, LAST_VERSION, LATE, ORDERS, STRICT},
    world::{RELAYS, World},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fault {
    Kill,
    /// A relay stops for so long that Postgres gives the slot to another.
    Freeze,
    RestartPostgres,
    TimeOutTransactions,
    Reload,
    MendTopics,
    Request,
    Promote,
    /// The old primary stays up, and is still written to.
    SplitBrain,
    RestoreSnapshot,
    /// A server is started from a disk snapshot, with a relay of its own.
    RunSnapshot,
    RunClone,
    AdvanceSlot,
    ChangePublication,
}

const EVERYDAY: [Fault; 7] = {
    use Fault::*;
    [Kill, Freeze, RestartPostgres, TimeOutTransactions, Reload, MendTopics, Request]
};
const DISASTERS: [Fault; 7] = {
    use Fault::*;
    [Promote, SplitBrain, RestoreSnapshot, RunSnapshot, RunClone, AdvanceSlot, ChangePublication]
};

#[derive(Debug)]
pub struct Plan {
    faults: Vec<Fault>,
    disaster: Option<Fault>,
    /// One in so many ticks has a fault, one in so many a write, and one in so many events a flaw.
    fault_odds: u32,
    write_odds: u32,
    flaw_odds: u32,
    /// One in so many requests to Kafka is lost, or its reply is.
    pub loss_odds: u32,
    /// One in so many steps of a takeover freezes the relay.
    pub freeze_odds: u32,
    pub delays_commits: bool,
    pub is_exactly_once: bool,
    pub ring: usize,
    pub batch_load: usize,
    pub max_held: usize,
}

impl Plan {
    pub fn new(random: &mut Rng) -> Self {
        let is_exactly_once = random.u8(..6) > 0;
        Self {
            faults: EVERYDAY.into_iter().filter(|_| random.bool()).collect(),
            disaster: random.choice(DISASTERS).filter(|_| is_exactly_once && random.bool()),
            fault_odds: random.u32(10..60),
            write_odds: random.choice([12, 25, 150]).unwrap(),
            flaw_odds: random.choice([6, 20, u32::MAX, u32::MAX]).unwrap(),
            loss_odds: random.choice([30, 200, u32::MAX]).unwrap(),
            freeze_odds: random.choice([4, 20, u32::MAX]).unwrap(),
            delays_commits: random.bool(),
            is_exactly_once,
            ring: random.usize(2..=3),
            batch_load: random.choice([2, 5, 50]).unwrap(),
            max_held: random.choice([3, 1_000]).unwrap(),
        }
    }
}

impl World {
    pub fn happen(&mut self) {
        self.write(self.primary, self.plan.write_odds);
        if let Some(copy) = self.copy.filter(|_| self.plan.disaster != Some(Fault::RestoreSnapshot)) {
            self.write(copy, 300);
        }
        if self.one_in(4) {
            self.kafka.deliver_strays();
        }
        if self.one_in(40) {
            let primary = &mut self.servers[self.primary];
            primary.saved = primary.confirmed;
        }
        let everyday =
            self.random.choice(&self.plan.faults).copied().filter(|_| self.one_in(self.plan.fault_odds));
        for fault in everyday.into_iter().chain(self.plan.disaster.filter(|_| self.one_in(200))) {
            self.tell(format_args!("{fault:?}"));
            self.inflict(fault);
        }
    }

    fn write(&mut self, server: usize, odds: u32) {
        if self.one_in(15) {
            self.servers[server].write_elsewhere(self.random.u64(1..20));
        }
        if self.one_in(odds) {
            let count = if self.one_in(4) { self.random.usize(2..8) } else { 1 };
            let (events, now): (Vec<_>, _) = ((0..count).map(|_| self.event()).collect(), self.now());
            self.tell(format_args!("server {server} commits at {}: {events:?}", self.servers[server].end()));
            self.servers[server].commit(&mut self.random, events, now);
        }
    }

    fn event(&mut self) -> Event {
        self.events += 1;
        let key = Some(self.random.u8(..5)).filter(|&key| key > 0);
        let sound = Event { id: self.events, key, topic: Some(ORDERS), needs: 0, hides_key: false };
        if !self.one_in(self.plan.flaw_odds) {
            return sound;
        }
        match self.random.u8(..6) {
            0 => Event { topic: None, ..sound },
            1 => Event { topic: Some(LATE), ..sound },
            2 => Event { topic: Some(STRICT), ..sound },
            _ => Event { needs: self.random.u8(1..=LAST_VERSION), hides_key: self.one_in(6), ..sound },
        }
    }

    fn inflict(&mut self, fault: Fault) {
        let relay = self.random.usize(..RELAYS - 1);
        let primary = &mut self.servers[self.primary];
        match fault {
            Fault::Kill => self.processes[relay].is_killed = true,
            Fault::Freeze => self.freeze(relay),
            Fault::RestartPostgres => primary.restart(),
            Fault::TimeOutTransactions => self.kafka.time_out_transactions(),
            Fault::Reload => self.contracts = self.random.u8(..=LAST_VERSION),
            Fault::MendTopics => {
                (self.kafka.has_late_topic, self.kafka.is_lenient) = (true, self.random.bool())
            }
            Fault::Request => self.request(),
            Fault::Promote | Fault::SplitBrain => {
                let promoted = primary.fork(primary.end(), self.random.usize(..4)).unwrap();
                match fault {
                    Fault::Promote => primary.restart(),
                    _ => self.copy = Some(self.primary),
                }
                self.servers.push(promoted);
                self.primary = self.servers.len() - 1;
            }
            Fault::RestoreSnapshot | Fault::RunSnapshot if self.copy.is_none() => {
                let mut snapshot = primary.clone();
                snapshot.restart();
                self.servers.push(snapshot);
                (self.copy, self.is_tampered) = (Some(self.servers.len() - 1), true);
            }
            Fault::RestoreSnapshot => {
                primary.restart();
                self.primary = self.copy.take().unwrap();
            }
            Fault::RunSnapshot => {}
            Fault::RunClone => {
                let published = self.kafka.checkpoint(self.kafka.stable_offset(), true).last_event;
                if let Some(mut clone) = published.and_then(|last| primary.fork(last.lsn, 0)) {
                    clone.is_clone = true;
                    self.servers.push(clone);
                    self.copy = Some(self.servers.len() - 1);
                }
            }
            Fault::AdvanceSlot => {
                (primary.holder, primary.confirmed, self.is_tampered) = (None, primary.end(), true);
            }
            Fault::ChangePublication => {
                primary.publication += 1;
                primary.hides_rows ^= true;
                self.is_tampered = true;
            }
        }
    }

    pub fn freeze(&mut self, relay: usize) {
        self.processes[relay].frozen_until = self.tick + self.random.u64(3..50);
        for server in &mut self.servers {
            server.holder.take_if(|connection| *connection as usize % RELAYS == relay);
        }
    }

    fn request(&mut self) {
        let held: Vec<_> = self.kafka.ledger().entries().map(|entry| entry.origin.sequence).collect();
        let Some(target) = self.random.choice(held) else { return };
        let id = self.tick.to_string();
        let (payload, mut notes) = Request::payload_notes(&id, b"mended");
        let actions =
            [Action::RetryAll, Action::Retry(target), Action::Fix(target, payload), Action::Drop(target)];
        let action = self.random.choice(actions).unwrap();
        notes.push(Request { id, action, by: String::new(), at: 0, reason: None }.note());
        notes.iter().for_each(|note| self.kafka.send(None, note.into()).unwrap());
    }

    /// The server that a relay's URL leads to.
    pub fn server_of(&self, relay: usize) -> Option<usize> {
        let is_running = !self.is_healed && self.plan.disaster != Some(Fault::RestoreSnapshot);
        if relay < RELAYS - 1 { Some(self.primary) } else { self.copy.filter(|_| is_running) }
    }

    /// Ends the faults and mends every flaw. The new WAL overtakes any checkpoint, which hides a fork best.
    pub fn heal(&mut self) {
        self.tell(format_args!("the faults end"));
        (self.is_healed, self.contracts) = (true, LAST_VERSION);
        (self.kafka.has_late_topic, self.kafka.is_lenient) = (true, true);
        (self.plan.loss_odds, self.plan.freeze_odds, self.plan.delays_commits) = (u32::MAX, u32::MAX, false);
        self.kafka.strays.clear();
        self.kafka.time_out_transactions();
        for (index, server) in self.servers.iter_mut().enumerate() {
            if index != self.primary {
                server.restart();
            }
        }
        self.write(self.primary, 1);
        self.servers[self.primary].write_elsewhere(10_000);
    }
}
