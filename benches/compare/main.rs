//! Measures outboxd beside Debezium, a polling relay and the limits that Postgres and Kafka set.
//! docs/benchmarks.md gives the method. Linux only, since CPU time and memory come from `/proc`.

mod chart;
mod commands;
mod consumer;
mod debezium;
mod discard;
mod link;
mod plan;
mod polling;
mod results;
mod rig;
mod shapes;
mod stage;
mod tables;
mod transaction;
mod trials;
mod usage;

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use clap::{Parser, Subcommand, ValueEnum};

use plan::{Contender, Load, Section};
use results::Results;
use rig::Rig;

/// Runs the benchmark and merges what it measures into results.json, results.md and chart.svg.
#[derive(Parser)]
#[command(name = "compare")]
struct Options {
    /// outboxd and the two limits on one broker, without the peers and with fewer, shorter runs
    #[arg(long)]
    quick: bool,
    /// [default: all]
    #[arg(long, value_delimiter = ',')]
    sections: Vec<Section>,
    /// [default: all]
    #[arg(long, value_delimiter = ',')]
    contenders: Vec<Contender>,
    /// Such as drain-1, drain-100, latency-1000, latency-20, idle, start, or a shape or command [default: all]
    #[arg(long, value_delimiter = ',')]
    cases: Vec<String>,
    /// Events in a backlog
    #[arg(long, default_value_t = 300_000, default_value_if("quick", "true", "150000"), value_parser = clap::value_parser!(u64).range(1..))]
    events: u64,
    /// Length of a latency run and of an idle run
    #[arg(long, default_value_t = 4, default_value_if("quick", "true", "2"), value_parser = clap::value_parser!(u64).range(1..))]
    seconds: u64,
    /// Runs of each case, after one that warms up
    #[arg(long, default_value_t = 3, default_value_if("quick", "true", "2"), value_parser = clap::value_parser!(u64).range(1..))]
    repeats: u64,
    /// The folder for the results
    #[arg(long, default_value = "target/bench")]
    out: PathBuf,
    /// Only write the table and the chart again
    #[arg(long)]
    report: bool,
    /// The one section to run, inside the network namespace that was made for it
    #[arg(long, hide = true)]
    inside: Option<Section>,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
    #[command(subcommand)]
    role: Option<Role>,
}

/// Contenders that live in this program run as processes of their own, to be measured like the others.
/// So does the delayed link.
#[derive(Subcommand)]
enum Role {
    #[command(hide = true)]
    Poll(polling::Arguments),
    #[command(hide = true)]
    Discard(discard::Arguments),
    #[command(hide = true)]
    Link(link::Arguments),
}

impl Options {
    fn duration(&self) -> Duration {
        Duration::from_secs(self.seconds)
    }

    fn wants_section(&self, section: Section) -> bool {
        match self.sections.is_empty() {
            true => !self.quick || section == Section::OneBroker,
            false => self.sections.contains(&section),
        }
    }

    fn wants_contender(&self, contender: Contender) -> bool {
        match self.contenders.is_empty() {
            true => !self.quick || !contender.is_peer(),
            false => self.contenders.contains(&contender),
        }
    }

    fn wants_case(&self, name: &str) -> bool {
        self.cases.is_empty() || self.cases.iter().any(|case| case == name)
    }
}

fn main() {
    let options = Options::parse();
    let results = Results::at(&options.out);
    match (&options.role, options.inside) {
        (Some(Role::Poll(arguments)), _) => polling::relay(arguments),
        (Some(Role::Discard(arguments)), _) => discard::read(arguments).expect("reading the slot"),
        (Some(Role::Link(arguments)), _) => link::carry(arguments).expect("attaching to the devices"),
        (None, Some(section)) => run_section(section, &options, &results),
        (None, None) => {
            for &section in Section::value_variants() {
                match section.round_trip_ms() {
                    _ if options.report || !options.wants_section(section) => {}
                    Some(round_trip) => run_in_namespace(section, round_trip),
                    None => run_section(section, &options, &results),
                }
            }
            println!(
                "{}\nThe table, the chart and the JSON are in {}",
                results.render(),
                options.out.display()
            );
        }
    }
}

fn run_in_namespace(section: Section, round_trip_ms: u32) {
    const NEEDS_ROOT: i32 = 77;
    let status = Command::new(testbed::repository().join("scripts/with-round-trip"))
        .arg(round_trip_ms.to_string())
        .arg(std::env::current_exe().unwrap())
        .args(std::env::args_os().skip(1))
        .args(["--inside", &plan::name(section)])
        .status()
        .unwrap();
    match status.code() {
        Some(NEEDS_ROOT) => eprintln!("{} was not measured", plan::name(section)),
        _ => assert!(status.success(), "{} failed", plan::name(section)),
    }
}

fn run_section(section: Section, options: &Options, results: &Results) {
    if section == Section::Commands {
        return commands::measure(options, results);
    }
    let mut rig: Option<Rig> = None;
    for heat in plan::heats(section) {
        let cases: Vec<_> = heat.cases.iter().filter(|case| options.wants_case(&case.name)).collect();
        if cases.is_empty() || !options.wants_contender(heat.contender) {
            continue;
        }
        if rig.as_ref().is_none_or(|rig| rig.has_tls() != heat.shape.tls) {
            drop(rig.take());
            let fresh = Rig::start(section.brokers(), heat.shape.tls);
            transaction::warm_brokers(&fresh.kafka, options.duration() * 3 * fresh.brokers as u32);
            // Only a real load makes the brokers compile the rest. Later contenders find that done.
            if !options.quick {
                let loads = cases.iter().filter(|case| !matches!(case.load, Load::Idle | Load::Start));
                trials::run(&fresh, &heat, &loads.copied().collect::<Vec<_>>(), options, |_, _| ());
            }
            rig = Some(fresh);
        }
        trials::run(rig.as_ref().unwrap(), &heat, &cases, options, |case, samples| {
            results.record(section, &case.name, &plan::name(heat.contender), samples);
        });
    }
}
