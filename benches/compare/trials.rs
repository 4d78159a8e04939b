//! Takes a contender through its cases.

use std::thread;
use std::time::{Duration, Instant};

use testbed::{Process, Signal, signal};

use crate::consumer::Consumer;
use crate::plan::{Case, Contender, Heat, Load};
use crate::results::{Metric, Sample, percentiles};
use crate::rig::{Rig, on_relay_host};
use crate::stage::{MARKER, Stage};
use crate::usage::cpu_seconds;
use crate::{Options, debezium, discard, polling, transaction};

/// The start of a latency run is left out, while the consumer connects.
const SETTLING: Duration = Duration::from_millis(500);

pub fn run(rig: &Rig, heat: &Heat, cases: &[&Case], options: &Options, record: impl Fn(&Case, Vec<Sample>)) {
    let events = (options.events as f64 * heat.shape.scale).ceil() as u64;
    let repeats = if heat.shape.scale > 1.0 { 1 } else { options.repeats };
    let mut trial: Box<dyn FnMut(Load) -> Sample> = match heat.contender {
        Contender::BareTransaction => {
            Box::new(|load| transaction::trial(&rig.kafka, load, options.duration()))
        }
        Contender::Discard => {
            let mut reader = discard::Trials::new(Stage::new(rig, &heat.shape));
            Box::new(move |load| reader.drain(events, load))
        }
        contender => {
            let mut relay = Relay::start(rig, heat, contender);
            relay.drain(events.min(options.events), 100);
            if let Some(case) = cases.iter().find(|case| matches!(case.load, Load::Latency { .. })) {
                relay.trial(case.load, events, options.duration());
            }
            Box::new(move |load| relay.trial(load, events, options.duration()))
        }
    };
    for case in cases {
        let repeats = if matches!(case.load, Load::Idle) { 1 } else { repeats };
        record(case, (0..repeats).map(|_| trial(case.load)).collect());
    }
}

/// Gaps as between independent customers, so that the load cannot fall into step with a timer.
pub fn arrival_times(events_per_second: u64, duration: Duration) -> Vec<Duration> {
    let mut time = Duration::ZERO;
    let times = std::iter::repeat_with(|| {
        time += Duration::from_secs_f64(-(1.0 - fastrand::f64()).ln() / events_per_second as f64);
        time
    });
    times.take((events_per_second as f64 * duration.as_secs_f64()).ceil() as usize).collect()
}

/// A contender that moves events from Postgres to Kafka.
struct Relay<'a> {
    process: Process,
    contender: Contender,
    rig: &'a Rig,
    stage: Stage,
    events: Consumer,
    markers: Consumer,
}

fn launch(rig: &Rig, stage: &Stage, contender: Contender) -> Process {
    match contender {
        Contender::Outboxd => Process::start("outboxd", &mut on_relay_host(stage.world.command(&["run"]))),
        Contender::Polling => {
            Process::start("the polling relay", &mut on_relay_host(polling::command(stage)))
        }
        _ => debezium::launch(rig, stage, contender),
    }
}

impl<'a> Relay<'a> {
    fn start(rig: &'a Rig, heat: &Heat, contender: Contender) -> Self {
        let stage = Stage::new(rig, &heat.shape);
        match contender {
            Contender::Outboxd => {
                stage.world.setup();
                stage.write_held_events();
            }
            Contender::Polling => {}
            _ => stage.create_slot(),
        }
        let process = launch(rig, &stage, contender);
        if contender != Contender::Polling {
            testbed::wait_until("the relay to stream", || {
                process.assert_running();
                stage.sql.holds("select state = 'streaming' from pg_stat_replication")
            });
        }
        let consumer = |topics: &[String], partitions| {
            Consumer::new(&rig.kafka, topics, partitions, !contender.is_exactly_once())
        };
        let events = consumer(&stage.topics(), heat.shape.partitions);
        let markers = consumer(&[stage.world.topic(MARKER)], 1);
        let mut relay = Relay { process, contender, rig, stage, events, markers };
        let marker = relay.stage.write_marker();
        relay.markers.connect().receive(marker..marker + 1);
        relay
    }

    fn trial(&mut self, load: Load, events: u64, duration: Duration) -> Sample {
        match load {
            Load::Drain { rows_per_commit } => self.drain(events, rows_per_commit),
            Load::Latency { events_per_second } => self.latency(events_per_second, duration),
            Load::Idle => self.idle(duration),
            Load::Start => self.restart(),
        }
    }

    /// CPU seconds so far, of the relay and of the database.
    fn cpu(&self) -> [f64; 2] {
        [self.process.pid(), self.stage.world.postgres.pid()].map(cpu_seconds)
    }

    fn cpu_since(&self, before: [f64; 2]) -> [f64; 2] {
        let now = self.cpu();
        [now[0] - before[0], now[1] - before[1]]
    }

    /// Freezes the relay's source while a backlog is written, and times its way into Kafka.
    fn drain(&mut self, count: u64, rows_per_commit: u64) -> Sample {
        let source = if self.contender == Contender::Polling {
            self.stage.sql.execute(&format!("vacuum {}", self.stage.table));
            self.process.pid()
        } else {
            self.stage
                .sql
                .value("select active_pid from pg_replication_slots where not temporary")
                .parse()
                .unwrap()
        };
        signal(source, Signal::Stop);
        let numbers = self.stage.write_backlog(count, rows_per_commit);
        let marker = self.stage.write_marker();
        let (cpu, wal) = (self.cpu(), self.stage.wal_bytes());
        let mut markers = self.markers.connect();
        let thawed = Instant::now();
        signal(source, Signal::Continue);
        let elapsed = markers.receive(marker..marker + 1)[0] - thawed;
        drop(markers);
        let ([relay, database], wal) = (self.cpu_since(cpu), self.stage.wal_bytes() - wal);
        self.events.connect().receive(numbers);
        let count = count as f64;
        vec![
            (Metric::EventsPerSecond, count / elapsed.as_secs_f64()),
            (Metric::RelayCpuUs, relay * 1e6 / count),
            (Metric::PeakMb, self.process.peak_megabytes()),
            (Metric::DatabaseCpuUs, database * 1e6 / count),
            (Metric::WalBytes, wal / count),
        ]
    }

    /// From just before each INSERT to its arrival at the consumer.
    fn latency(&mut self, events_per_second: u64, duration: Duration) -> Sample {
        let times = arrival_times(events_per_second, SETTLING + duration);
        let numbers = self.stage.reserve(times.len() as u64);
        let (stage, mut consumer) = (&self.stage, self.events.connect());
        let started = Instant::now();
        let write = |(number, due): (u64, &Duration)| {
            thread::sleep(due.saturating_sub(started.elapsed()));
            let sent = Instant::now();
            stage.write_event(number);
            sent
        };
        let (sent, arrived) = thread::scope(|scope| {
            let writer = scope.spawn(|| numbers.clone().zip(&times).map(write).collect::<Vec<_>>());
            let arrived = consumer.receive(numbers.clone());
            (writer.join().unwrap(), arrived)
        });
        let settled = sent.into_iter().zip(arrived).filter(|(sent, _)| *sent - started >= SETTLING);
        percentiles(settled.map(|(sent, arrived)| arrived - sent).collect())
    }

    fn idle(&mut self, duration: Duration) -> Sample {
        // Lets a JVM finish compiling what the last run used.
        thread::sleep(duration / 4);
        let cpu = self.cpu();
        thread::sleep(duration);
        let [relay, database] = self.cpu_since(cpu).map(|seconds| seconds * 100.0 / duration.as_secs_f64());
        vec![(Metric::RelayCpuPercent, relay), (Metric::DatabaseCpuPercent, database)]
    }

    /// From starting the process, after an orderly stop, to the arrival of an event that was waiting.
    fn restart(&mut self) -> Sample {
        self.process.signal(Signal::Terminate);
        self.process.wait();
        let marker = self.stage.write_marker();
        let mut markers = self.markers.connect();
        let started = Instant::now();
        self.process = launch(self.rig, &self.stage, self.contender);
        vec![(Metric::Seconds, (markers.receive(marker..marker + 1)[0] - started).as_secs_f64())]
    }
}
