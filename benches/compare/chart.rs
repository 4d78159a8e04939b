//! The main results as bars, with a whisker from the lowest run to the highest.

use crate::results::{Metric, Row};
use crate::tables::number;

const PANELS: [(&str, &str, Metric, &str); 6] = [
    ("one-broker", "drain-1", Metric::EventsPerSecond, "Events/s, 1 row per commit (more is better)"),
    ("one-broker", "drain-100", Metric::EventsPerSecond, "Events/s, 100 rows per commit (more is better)"),
    ("one-broker", "drain-1", Metric::RelayCpuUs, "Relay CPU per event, µs (less is better)"),
    ("one-broker", "drain-1", Metric::PeakMb, "Peak memory, MB (less is better)"),
    ("one-broker", "latency-1000", Metric::P50Ms, "Median latency in ms, one broker (less is better)"),
    ("three-brokers", "latency-1000", Metric::P50Ms, "Median latency in ms, three brokers (less is better)"),
];
const PANEL_WIDTH: usize = 460;
const LABEL_WIDTH: f64 = 205.0;
const BAR_WIDTH: f64 = 195.0;
const LINE_HEIGHT: usize = 22;

pub fn svg(rows: &[Row]) -> String {
    let panels: Vec<_> = PANELS.iter().filter_map(|panel| draw(rows, panel)).collect();
    let (mut body, mut top) = (String::new(), 0);
    for pair in panels.chunks(2) {
        for (column, (drawing, _)) in pair.iter().enumerate() {
            body += &format!("<g transform='translate({} {top})'>\n{drawing}</g>\n", column * PANEL_WIDTH);
        }
        top += pair.iter().map(|(_, height)| height).max().unwrap();
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{}' height='{}' font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='white'/>\n{body}</svg>\n",
        2 * PANEL_WIDTH,
        top + LINE_HEIGHT / 2,
    )
}

/// A panel and its height, unless nothing in it was measured.
fn draw(
    rows: &[Row],
    (section, case, metric, title): &(&str, &str, Metric, &str),
) -> Option<(String, usize)> {
    let rows = rows.iter().filter(|row| row.section == *section && row.case == *case);
    let bars: Vec<_> = rows.filter_map(|row| Some((&row.contender, row.metrics.get(metric)?))).collect();
    let longest =
        bars.iter().map(|(_, spread)| spread.max).reduce(f64::max).filter(|longest| *longest > 0.0)?;
    let mut drawing = format!("<text x='12' y='28' font-size='13' font-weight='bold'>{title}</text>\n");
    for (index, (contender, spread)) in bars.iter().enumerate() {
        let y = (index + 2) * LINE_HEIGHT + 4;
        let [median, min, max] =
            [spread.median, spread.min, spread.max].map(|value| value / longest * BAR_WIDTH);
        let colour = if *contender == "outboxd" { "#1a7f64" } else { "#aab2bd" };
        drawing += &format!(
            "<g transform='translate({LABEL_WIDTH} {y})'><text x='-8' y='4' text-anchor='end'>{contender}</text>\
             <rect y='-8' width='{median:.1}' height='16' fill='{colour}'/>\
             <path d='M{min:.1} 0H{max:.1}' stroke='black'/><text x='{:.1}' y='4'>{}</text></g>\n",
            max + 5.0,
            number(spread.median),
        );
    }
    Some((drawing, (bars.len() + 2) * LINE_HEIGHT))
}
