//! Writers, two relays, three brokers, a primary and a standby, under faults that a seed picks.
//!
//! Three threads disturb the relays, Kafka and Postgres at once. After every second fault a thread waits until
//! events flow again, so faults strike both a system at work and one that is recovering. The seed fixes each
//! thread's choices, but not their timing.

use std::{
    collections::BTreeMap,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
use testbed::{Kafka, OnDrop, Proxy, Relay, World, wait_for, wait_until};

use crate::{
    database::{Database, Servers},
    is_leading,
    journal::{Fate, Journal, LANES},
    witness::Witness,
};

const WRITERS: usize = 4;

struct Chaos {
    world: World,
    database: Database,
    journal: Journal,
    witness: Witness,
    events: usize,
    faults: usize,
    begun: AtomicUsize,
    tally: Mutex<BTreeMap<&'static str, usize>>,
    is_over: AtomicBool,
    started: Instant,
}

fn argument(name: &str) -> Option<u64> {
    std::env::var(name).ok().filter(|text| !text.is_empty()).map(|text| text.parse().expect("a number"))
}

fn sleep_up_to(random: &mut Rng, millis: u64) {
    thread::sleep(Duration::from_millis(random.u64(..millis)));
}

#[test]
fn chaos() {
    let seed = argument("SEED").unwrap_or_else(|| fastrand::u32(..).into());
    let (events, faults) = (argument("EVENTS").unwrap_or(30_000), argument("FAULTS").unwrap_or(20));
    println!("make chaos SEED={seed} EVENTS={events} FAULTS={faults}");
    let kafka = Kafka::builder().brokers(3).proxied();
    let kafka =
        kafka.property("broker.session.timeout.ms", "3000").property("broker.heartbeat.interval.ms", "500");
    let world = crate::ready(World::builder().kafka(kafka.start()).postgres(Database::builder()));
    let chaos = Chaos {
        database: Database::of(&world),
        journal: Journal::default(),
        witness: Witness::start(&world),
        events: events as usize,
        faults: faults as usize,
        begun: AtomicUsize::new(0),
        tally: Mutex::default(),
        is_over: AtomicBool::new(false),
        started: Instant::now(),
        world,
    };
    chaos.run(Rng::with_seed(seed));
}

impl Chaos {
    fn run(&self, mut random: Rng) {
        let mut servers = self.database.add_standby(&self.world.postgres);
        let mut relays = [self.world.start(), self.world.start()];
        let [for_relays, for_kafka, for_postgres] = [(); 3].map(|()| random.fork());
        thread::scope(|writers| {
            let _stop_writers = OnDrop(|| self.is_over.store(true, Relaxed));
            for _ in 0..WRITERS {
                let random = random.fork();
                writers.spawn(|| self.write(random));
            }
            thread::scope(|scope| {
                scope.spawn(|| self.disturb(for_relays, |random| self.disturb_relays(random, &mut relays)));
                scope.spawn(|| self.disturb(for_kafka, |random| disturb_kafka(random, &self.world.kafka)));
                scope.spawn(|| self.disturb(for_postgres, |random| disturb_postgres(random, &mut servers)));
            });
            println!("{} events arrived while the faults lasted", self.witness.total());
            wait_until("the writers to finish", || self.journal.committed() >= self.events);
        });
        relays.iter().for_each(|relay| relay.assert_running());
        self.witness.assert_exactly_once(&self.journal, &servers.primary().sql());
        let tally = self.tally.lock().unwrap();
        tally.iter().for_each(|(fault, count)| println!("{count:5}  {fault}"));
        println!("{:5}  faults in {} s", tally.values().sum::<usize>(), self.started.elapsed().as_secs());
    }

    /// Spreads the events over the faults, and never quite stops.
    fn write(&self, mut random: Rng) {
        while !self.is_over.load(Relaxed) {
            let Some(sql) = self.database.connect() else {
                sleep_up_to(&mut random, 100);
                continue;
            };
            while !self.is_over.load(Relaxed) {
                let due = self.events * self.begun.load(Relaxed).min(self.faults) / self.faults.max(1);
                let backlog = due.saturating_sub(self.journal.committed());
                let count = match random.u16(..500) {
                    _ if backlog == 0 => 1,
                    0 => random.usize(5_000..12_000),
                    1..250 => random.usize(1..200),
                    _ => random.usize(1..4),
                };
                let fate = if random.u8(..10) == 0 { Fate::RolledBack } else { Fate::Committed };
                if self.journal.write(&sql, random.usize(..LANES), count, fate) == Fate::Unknown {
                    break;
                }
                sleep_up_to(&mut random, if backlog > 10_000 { 5 } else { 80 });
            }
        }
    }

    fn disturb(&self, mut random: Rng, mut inflict: impl FnMut(&mut Rng) -> &'static str) {
        let _stop_the_others = OnDrop(|| self.begun.store(self.faults, Relaxed));
        for round in 0.. {
            let before = self.witness.total();
            wait_until("events to flow", || round % 2 == 1 || self.witness.total() > before);
            sleep_up_to(&mut random, 500);
            if self.begun.fetch_add(1, Relaxed) >= self.faults {
                return;
            }
            let fault = inflict(&mut random);
            println!(
                "{:6.1} s {:9} events  {fault}",
                self.started.elapsed().as_secs_f32(),
                self.witness.total()
            );
            *self.tally.lock().unwrap().entry(fault).or_default() += 1;
        }
    }

    fn disturb_relays(&self, random: &mut Rng, relays: &mut [Relay; 2]) -> &'static str {
        let leader = wait_for("a leader", || {
            relays.iter().for_each(|relay| relay.assert_running());
            relays.iter().position(is_leading)
        });
        match random.u8(..10) {
            0..4 => {
                relays[leader].kill();
                relays[leader] = self.world.spawn();
                "SIGKILL to the leader"
            }
            4..6 => {
                for index in [leader, 1 - leader] {
                    relays[index].kill();
                    relays[index] = self.world.spawn();
                    sleep_up_to(random, 600);
                }
                "SIGKILL to the leader, then to its successor"
            }
            6..8 => {
                relays[leader].pause();
                sleep_up_to(random, 5_000);
                relays[leader].resume();
                "SIGSTOP to the leader"
            }
            _ => {
                relays[leader].terminate().success();
                relays[leader] = self.world.spawn();
                "SIGTERM to the leader"
            }
        }
    }
}

fn disturb_kafka(random: &mut Rng, kafka: &Kafka) -> &'static str {
    let broker = random.usize(..3);
    match random.u8(..16) {
        0 => {
            kafka.kill(broker);
            kafka.restart(broker);
            "SIGKILL to a broker"
        }
        1 => {
            kafka.restart(broker);
            "restart of a broker"
        }
        2..4 => {
            kafka.pause(broker);
            sleep_up_to(random, 4_000);
            kafka.resume(broker);
            "SIGSTOP to a broker"
        }
        _ => ["cut link to a broker", "stalled link to a broker", "lost replies from a broker"]
            [disturb_link(random, kafka.proxy(broker))],
    }
}

fn disturb_postgres(random: &mut Rng, servers: &mut Servers) -> &'static str {
    let can_fail_over = servers.standby.has_synced_slot(servers.primary());
    match random.u8(..16) {
        0..2 if can_fail_over => {
            servers.fail_over();
            "failover to the standby"
        }
        0..4 => {
            servers.primary().crash();
            servers.primary().resume();
            "crash of the primary"
        }
        4..6 => {
            servers.primary().restart();
            "restart of the primary"
        }
        6 => {
            servers.standby.restart();
            "restart of the standby"
        }
        _ => ["cut link to Postgres", "stalled link to Postgres", "lost replies from Postgres"]
            [disturb_link(random, servers.link())],
    }
}

/// Gives 0 for a cut, 1 for a stall, and 2 for replies that were held back and then lost.
fn disturb_link(random: &mut Rng, link: &Proxy) -> usize {
    let kind = random.usize(..3);
    [Proxy::cut, Proxy::stall, Proxy::stall_replies][kind](link);
    sleep_up_to(random, 1_500);
    if kind == 2 {
        link.cut();
    }
    link.heal();
    kind
}
