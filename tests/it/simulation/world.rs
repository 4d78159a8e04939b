//! The servers, the relays, and a scheduler that lets one relay take one step at a time.

use std::{
    cell::RefCell,
    pin::{Pin, pin},
    rc::Rc,
    task::{Context, Poll, Waker},
};

use fastrand::Rng;
use outboxd::{
    checkpoint::{Checkpoint, Existing, Phase, Source},
    error::Refusal,
    event::Micros,
    position::Position,
};

use super::{
    faults::Plan,
    kafka::{Kafka, Payload},
    oracle::{self, Ending, Violation},
    postgres::{Postgres, SLOT, START},
    relay::{Bug, Relay},
};

const FAULTY_TICKS: u64 = 600;
const LAST_TICK: u64 = 20_000;
const TICK: Micros = 50_000;
/// The last relay runs only against a copy of the database.
pub const RELAYS: usize = 3;

#[derive(Default, Clone, Copy)]
pub struct Process {
    pub frozen_until: u64,
    pub is_killed: bool,
}

pub struct World {
    pub random: Rng,
    pub plan: Plan,
    pub tick: u64,
    pub kafka: Kafka,
    pub servers: Vec<Postgres>,
    pub primary: usize,
    /// A disk snapshot, or a server that was started from one.
    pub copy: Option<usize>,
    pub processes: [Process; RELAYS],
    pub contracts: u8,
    pub events: u32,
    /// Whether something was done after which the relay may refuse even if no event is missing.
    pub is_tampered: bool,
    pub is_healed: bool,
    /// By an attempt that began after the faults had ended.
    pub refusal: Option<Refusal>,
    pub violation: Option<Violation>,
    tells: bool,
}

impl World {
    fn new(seed: u64, tells: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let (plan, postgres, mut kafka) = (Plan::new(&mut random), Postgres::new(), Kafka::default());
        let begun =
            Checkpoint::starting(Source::of(&postgres.server, SLOT), &postgres.sighting(0), Existing::None);
        let first = Checkpoint { phase: Phase::Streaming, next: Position::at(START), ..begun };
        kafka.send(None, Payload::Checkpoint(Box::new(first))).unwrap();
        Self {
            random,
            plan,
            tick: 0,
            kafka,
            servers: vec![postgres],
            primary: 0,
            copy: None,
            processes: Default::default(),
            contracts: 0,
            events: 0,
            is_tampered: false,
            is_healed: false,
            refusal: None,
            violation: None,
            tells,
        }
    }

    pub fn now(&self) -> Micros {
        self.tick as Micros * TICK
    }

    pub fn one_in(&mut self, odds: u32) -> bool {
        self.random.u32(..odds) == 0
    }

    pub fn tell(&self, what: std::fmt::Arguments<'_>) {
        if self.tells {
            println!("{:5} {what}", self.tick);
        }
    }

    fn ending(&self) -> Option<Result<Ending, Violation>> {
        let primary = &self.servers[self.primary];
        let has_caught_up = self.is_healed
            && primary.holder.is_some()
            && primary.confirmed >= primary.end()
            && self.kafka.ledger().entries().len() == 0;
        let is_over =
            has_caught_up || self.violation.is_some() || self.refusal.is_some() || self.tick > LAST_TICK;
        is_over.then(|| {
            let seen = oracle::check_order(&self.kafka, self.plan.is_exactly_once)?;
            self.violation.clone().map_or(Ok(()), Err)?;
            match self.refusal {
                Some(why) if self.is_tampered || oracle::phantom(&self.kafka, primary).is_some() => {
                    Ok(Ending::Refused(why))
                }
                Some(why) => Err(Violation::NeedlessRefusal(why)),
                None if !has_caught_up => Err(Violation::Stuck),
                None => oracle::check_complete(&self.kafka, primary, &seen)
                    .map(|()| Ending::Delivered(seen.len())),
            }
        })
    }
}

type Task = Pin<Box<dyn Future<Output = ()>>>;

pub struct Simulation {
    pub world: RefCell<World>,
    tasks: [RefCell<Option<Task>>; RELAYS],
}

impl Simulation {
    pub fn run(seed: u64, bug: Option<Bug>, tells: bool) -> Result<Ending, Violation> {
        let world = World::new(seed, tells);
        world.tell(format_args!("{:?}", world.plan));
        let simulation = Rc::new(Self { world: RefCell::new(world), tasks: Default::default() });
        for (index, task) in simulation.tasks.iter().enumerate() {
            task.replace(Some(Box::pin(Relay::new(simulation.clone(), index, bug).run())));
        }
        let ending = loop {
            simulation.step();
            if let Some(ending) = simulation.world.borrow().ending() {
                break ending;
            }
        };
        simulation.tasks.iter().for_each(|task| drop(task.take()));
        ending
    }

    fn step(&self) {
        let mut world = self.world.borrow_mut();
        world.tick += 1;
        match world.tick {
            ..FAULTY_TICKS => world.happen(),
            FAULTY_TICKS => world.heal(),
            _ => {}
        }
        drop(world);
        for (index, task) in self.tasks.iter().enumerate() {
            // A task that is borrowed is further up the stack, in `block_on`.
            if let Ok(mut task) = task.try_borrow_mut()
                && self.may_step(index)
            {
                let _ = task.as_mut().unwrap().as_mut().poll(&mut Context::from_waker(Waker::noop()));
            }
        }
    }

    fn may_step(&self, relay: usize) -> bool {
        let mut world = self.world.borrow_mut();
        world.processes[relay].frozen_until <= world.tick && !world.one_in(5)
    }

    /// For the relay's blocking calls: the rest of the world goes on between the steps of `work`.
    pub fn block_on<T>(&self, relay: usize, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            if self.may_step(relay)
                && let Poll::Ready(value) = work.as_mut().poll(&mut Context::from_waker(Waker::noop()))
            {
                return value;
            }
            self.step();
        }
    }
}
