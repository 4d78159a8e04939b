//! The results as Markdown.

use std::collections::BTreeSet;

use crate::results::{Metric, Row, Spread};

/// To about three digits.
pub fn number(value: f64) -> String {
    match value {
        10_000.0.. => format!("{:.0}k", value / 1e3),
        100.0.. => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        0.1.. => format!("{value:.2}"),
        0.0005.. => format!("{value:.3}"),
        _ => "0".into(),
    }
}

pub fn cell(Spread { median, min, max, .. }: &Spread) -> String {
    match [median, min, max].map(|value| number(*value)) {
        [median, min, max] if min == max => median,
        [median, min, max] => format!("{median} ({min}–{max})"),
    }
}

/// The distinct values, in the order of their first appearance.
fn distinct<T: PartialEq>(values: impl Iterator<Item = T>) -> Vec<T> {
    values.fold(Vec::new(), |mut seen, value| {
        if !seen.contains(&value) {
            seen.push(value);
        }
        seen
    })
}

fn line(cells: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    cells.into_iter().fold("|".to_owned(), |line, cell| format!("{line} {} |", cell.as_ref())) + "\n"
}

fn heading(titles: &[&str]) -> String {
    format!("\n{}{}", line(titles), line(titles.iter().map(|_| "---")))
}

pub fn markdown(rows: &[Row]) -> String {
    let machines = distinct(rows.iter().map(|row| row.machine.as_str())).join("; ");
    let mut text = format!("Medians, with the lowest and highest run in brackets. {machines}.\n");
    text += &ratios(rows);
    for section in distinct(rows.iter().map(|row| &row.section)) {
        text += &format!("\n### {section}\n");
        let rows = || rows.iter().filter(|row| row.section == *section);
        // Rows that begin with the same metric share a table.
        for first_metric in distinct(rows().map(|row| row.metrics.keys().next())) {
            text +=
                &table(&rows().filter(|row| row.metrics.keys().next() == first_metric).collect::<Vec<_>>());
        }
    }
    text
}

fn table(rows: &[&Row]) -> String {
    let metrics: BTreeSet<Metric> = rows.iter().flat_map(|row| row.metrics.keys().copied()).collect();
    let titles: Vec<_> =
        ["case", ""].into_iter().chain(metrics.iter().map(|metric| metric.label())).collect();
    let mut text = heading(&titles);
    for case in distinct(rows.iter().map(|row| &row.case)) {
        for row in rows.iter().filter(|row| row.case == *case) {
            let figures = metrics.iter().map(|metric| row.metrics.get(metric).map(cell).unwrap_or_default());
            text += &line([case.clone(), row.contender.clone()].into_iter().chain(figures));
        }
    }
    text
}

/// outboxd's medians as multiples of tuned Debezium's and of the two limits.
fn ratios(rows: &[Row]) -> String {
    const COMPARED: [(&str, &[Metric]); 4] = [
        ("debezium-rate", &[Metric::EventsPerSecond, Metric::RelayCpuUs, Metric::PeakMb]),
        ("discard", &[Metric::EventsPerSecond]),
        ("debezium-latency", &[Metric::P50Ms, Metric::P99Ms]),
        ("bare-transaction", &[Metric::P50Ms]),
    ];
    let mut lines = String::new();
    for ours in rows.iter().filter(|row| row.contender == "outboxd") {
        for (other, metrics) in COMPARED {
            let Some(theirs) = rows.iter().find(|row| row.is(&ours.section, &ours.case, other)) else {
                continue;
            };
            let ratios = metrics.iter().filter_map(|metric| {
                let ratio = ours.metrics.get(metric)?.median / theirs.metrics.get(metric)?.median;
                Some(format!("{}× {}", number(ratio), metric.label()))
            });
            let ratios = ratios.collect::<Vec<_>>().join(", ");
            if !ratios.is_empty() {
                lines += &line([ours.section.as_str(), &ours.case, other, &ratios]);
            }
        }
    }
    if lines.is_empty() { lines } else { heading(&["section", "case", "against", "outboxd has"]) + &lines }
}
