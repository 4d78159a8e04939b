//! The figures on disk. Each case is saved as it ends and replaces only its own earlier figures.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::plan::{self, Section};
use crate::{chart, tables, usage};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    EventsPerSecond,
    RelayCpuUs,
    PeakMb,
    DatabaseCpuUs,
    WalBytes,
    P50Ms,
    P99Ms,
    RelayCpuPercent,
    DatabaseCpuPercent,
    Seconds,
    MicrosecondsPerRow,
}

impl Metric {
    pub fn label(self) -> &'static str {
        match self {
            Metric::EventsPerSecond => "events/s",
            Metric::RelayCpuUs => "relay CPU µs/event",
            Metric::PeakMb => "peak MB",
            Metric::DatabaseCpuUs => "database CPU µs/event",
            Metric::WalBytes => "added WAL B/event",
            Metric::P50Ms => "p50 ms",
            Metric::P99Ms => "p99 ms",
            Metric::RelayCpuPercent => "relay CPU %",
            Metric::DatabaseCpuPercent => "database CPU %",
            Metric::Seconds => "seconds",
            Metric::MicrosecondsPerRow => "µs/row",
        }
    }
}

/// What one run measured.
pub type Sample = Vec<(Metric, f64)>;

pub fn percentiles(mut latencies: Vec<Duration>) -> Sample {
    latencies.sort();
    let at = |percent: usize| latencies[(latencies.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3;
    vec![(Metric::P50Ms, at(50)), (Metric::P99Ms, at(99))]
}

#[derive(Serialize, Deserialize)]
pub struct Spread {
    pub median: f64,
    pub min: f64,
    pub max: f64,
    pub runs: usize,
}

impl Spread {
    fn of(mut values: Vec<f64>) -> Spread {
        values.sort_by(f64::total_cmp);
        let runs = values.len();
        let median = f64::midpoint(values[(runs - 1) / 2], values[runs / 2]);
        Spread { median, min: values[0], max: values[runs - 1], runs }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Row {
    pub section: String,
    pub case: String,
    pub contender: String,
    pub machine: String,
    pub metrics: BTreeMap<Metric, Spread>,
}

impl Row {
    pub fn is(&self, section: &str, case: &str, contender: &str) -> bool {
        self.section == section && self.case == case && self.contender == contender
    }
}

pub struct Results {
    dir: PathBuf,
}

impl Results {
    pub fn at(dir: &Path) -> Results {
        Results { dir: dir.into() }
    }

    fn load(&self) -> Vec<Row> {
        let Ok(json) = fs::read(self.dir.join("results.json")) else { return Vec::new() };
        serde_json::from_slice(&json).expect("results.json is as the benchmark wrote it")
    }

    fn save(&self, file: &str, text: &str) {
        fs::create_dir_all(&self.dir).unwrap();
        fs::write(self.dir.join(file), text).unwrap();
    }

    pub fn record(&self, section: Section, case: &str, contender: &str, samples: Vec<Sample>) {
        let mut values = BTreeMap::<_, Vec<_>>::new();
        for (metric, value) in samples.into_iter().flatten() {
            values.entry(metric).or_default().push(value);
        }
        let row = Row {
            section: plan::name(section),
            case: case.into(),
            contender: contender.into(),
            machine: usage::machine(),
            metrics: values.into_iter().map(|(metric, values)| (metric, Spread::of(values))).collect(),
        };
        let figures =
            row.metrics.iter().map(|(metric, spread)| format!("{} {}", tables::cell(spread), metric.label()));
        eprintln!("{} {case} {contender}: {}", row.section, figures.collect::<Vec<_>>().join(", "));
        let mut rows = self.load();
        match rows.iter().position(|old| old.is(&row.section, case, contender)) {
            Some(index) => rows[index] = row,
            None => rows.push(row),
        }
        self.save("results.json", &(serde_json::to_string_pretty(&rows).unwrap() + "\n"));
    }

    /// Writes the tables and the chart, and returns the tables.
    pub fn render(&self) -> String {
        let rows = self.load();
        let markdown = tables::markdown(&rows);
        self.save("results.md", &markdown);
        self.save("chart.svg", &chart::svg(&rows));
        markdown
    }
}
