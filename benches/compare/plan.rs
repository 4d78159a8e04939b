//! Who is measured doing what.

use clap::ValueEnum;

use crate::shapes::{self, Shape};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Section {
    OneBroker,
    ThreeBrokers,
    Shapes,
    #[value(name = "round-trip-2ms")]
    RoundTrip2,
    #[value(name = "round-trip-20ms")]
    RoundTrip20,
    Commands,
}

impl Section {
    pub fn brokers(self) -> usize {
        if self == Section::ThreeBrokers { 3 } else { 1 }
    }

    pub fn round_trip_ms(self) -> Option<u32> {
        match self {
            Section::RoundTrip2 => Some(2),
            Section::RoundTrip20 => Some(20),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Contender {
    /// With default settings
    Outboxd,
    /// Exactly once, tuned for rate
    DebeziumRate,
    /// Exactly once, tuned for latency
    DebeziumLatency,
    /// Exactly once, otherwise with default settings
    DebeziumDefaults,
    /// At least once, tuned for rate
    DebeziumAtLeastOnceRate,
    /// At least once, tuned for latency
    DebeziumAtLeastOnceLatency,
    /// SKIP LOCKED in batches; at least once
    Polling,
    /// Reads the slot and sends nothing: the limit on rate
    Discard,
    /// A Kafka transaction of one record: the limit on latency
    BareTransaction,
}

impl Contender {
    pub fn is_peer(self) -> bool {
        !matches!(self, Contender::Outboxd | Contender::Discard | Contender::BareTransaction)
    }

    pub fn is_exactly_once(self) -> bool {
        use Contender::*;
        !matches!(self, DebeziumAtLeastOnceRate | DebeziumAtLeastOnceLatency | Polling)
    }
}

/// The spelling on the command line and in the results.
pub fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().unwrap().get_name().into()
}

#[derive(Clone, Copy)]
pub enum Load {
    Drain { rows_per_commit: u64 },
    Latency { events_per_second: u64 },
    Idle,
    Start,
}

#[derive(Clone)]
pub struct Case {
    pub name: String,
    pub load: Load,
}

/// One contender, started once, and the cases that it goes through.
pub struct Heat {
    pub contender: Contender,
    pub shape: Shape,
    pub cases: Vec<Case>,
}

pub fn heats(section: Section) -> Vec<Heat> {
    use Contender::*;
    let case = |name: String, load| Case { name, load };
    let drain = &[1, 100].map(|n| case(format!("drain-{n}"), Load::Drain { rows_per_commit: n }))[..];
    let latency =
        &[1000, 20].map(|n| case(format!("latency-{n}"), Load::Latency { events_per_second: n }))[..];
    let (idle, start) = (&[case("idle".into(), Load::Idle)][..], &[case("start".into(), Load::Start)][..]);
    let heat =
        |contender, cases: &[&[Case]]| Heat { contender, shape: shapes::orders(), cases: cases.concat() };
    match section {
        Section::OneBroker => vec![
            heat(Outboxd, &[drain, latency, idle, start]),
            heat(Discard, &[drain]),
            heat(BareTransaction, &[latency]),
            heat(DebeziumRate, &[drain, idle, start]),
            heat(DebeziumLatency, &[latency, idle]),
            heat(DebeziumDefaults, &[drain, &latency[..1], idle]),
            heat(DebeziumAtLeastOnceRate, &[drain]),
            heat(DebeziumAtLeastOnceLatency, &[&latency[..1]]),
            heat(Polling, &[drain, &latency[..1], idle, start]),
        ],
        Section::ThreeBrokers => vec![
            heat(Outboxd, &[drain, latency]),
            heat(BareTransaction, &[latency]),
            heat(DebeziumRate, &[drain]),
            heat(DebeziumLatency, &[latency]),
        ],
        Section::RoundTrip2 | Section::RoundTrip20 => vec![
            heat(Outboxd, &[&drain[1..], &latency[..1]]),
            heat(DebeziumRate, &[&drain[1..]]),
            heat(DebeziumLatency, &[&latency[..1]]),
        ],
        Section::Shapes => shapes::all()
            .into_iter()
            .map(|shape| {
                let cases = vec![case(shape.name.into(), Load::Drain { rows_per_commit: 100 })];
                Heat { contender: Outboxd, shape, cases }
            })
            .collect(),
        Section::Commands => Vec::new(),
    }
}
