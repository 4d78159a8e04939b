//! Reads the events' topics to their true ends, and notes what each may have forgotten.

use std::collections::BTreeMap;

use super::{
    Baseline,
    absence::Shelf,
    trace::{Names, Occurrence},
};
use crate::{
    batch::{TopicInfo, TopicState},
    config::Config,
    contract,
    error::{Error, Result},
    event::Micros,
    held,
    kafka::{Cluster, Message, Reader, Span},
    ops::progress::Progress,
};

/// How much earlier than its row's `created_at` a record may be stamped: a column in local time is hours off.
const CLOCK_MARGIN: Micros = DAY;
const DAY: Micros = 24 * 3_600_000_000;

fn built_in(config: &Config, name: &'static str) -> Option<&'static str> {
    let is_replaced = config.headers.mapped.iter().any(|(mapped, _)| mapped == name);
    (config.headers.cloudevents && !is_replaced).then_some(name)
}

/// Shows `each` the records of events created at or after `since`, and some before. Another producer's have no id.
pub(super) fn read(
    cluster: &Cluster,
    topics: &Names,
    baseline: &Baseline,
    since: Option<Micros>,
    mut each: impl FnMut(Option<&str>, Occurrence) -> Result<()>,
) -> Result<Vec<Shelf>> {
    let config = cluster.config();
    let (id_header, time_header) = (contract::id_header(config), built_in(config, "ce_time"));
    let source = built_in(config, "ce_source").map(|_| contract::event_source(config));
    let states = cluster.describe(topics.all.iter().cloned())?;
    let mut shelves = Vec::new();
    for (topic, name) in topics.all.iter().enumerate() {
        let info = match states.get(name) {
            Some(TopicState::Ready(info)) if info.can_read != Some(false) => info,
            Some(TopicState::Missing) | None => {
                shelves.push(Shelf::default());
                continue;
            }
            Some(_) => {
                return Err(Error::usage(
                    format!("Kafka does not let this user read the topic `{name}`"),
                    "grant Read on it; `outboxd setup --print` lists the ACLs",
                ));
            }
        };
        let (reader, mut spans) = (Reader::new(config, name)?, cluster.settled(name, info.partitions)?);
        let mut shelf = shelf(info, &reader, &spans, baseline.now)?;
        shelf.partitions = baseline.checkpoint.partitions.get(name).copied().unwrap_or(info.partitions);
        if let Some(since) = since {
            spans = cluster.since(name, spans, since.saturating_sub(CLOCK_MARGIN) / 1000)?;
        }
        let offsets = spans.iter().map(|span| (span.to - span.from).max(0) as u64).sum();
        let mut progress = Progress::new(format!("reading {name}"), offsets);
        reader.seek(&spans)?;
        while let Some(message) = reader.next()? {
            let header = |name: Option<&str>| message.header(name?);
            let is_ours = source.is_none() || message.header("ce_source") == source.as_deref();
            let created_at = header(time_header).and_then(|time| time.parse::<jiff::Timestamp>().ok());
            let copy = Occurrence {
                topic,
                partition: message.partition(),
                offset: message.offset(),
                timestamp: timestamp(&message),
                sequence: message
                    .header("ce_outboxposition")
                    .filter(|_| is_ours)
                    .and_then(|it| it.parse().ok()),
                created_at: created_at.map(|time| time.as_microsecond()),
                key: message.key().map(held::digest),
            };
            if is_ours {
                // The timestamp has lost its microseconds.
                shelf.clock_lead = (copy.time() - copy.timestamp - 1000).clamp(0, CLOCK_MARGIN);
            }
            each(header(id_header.as_deref()).filter(|_| is_ours), copy)?;
            progress.step();
        }
        shelves.push(shelf);
    }
    Ok(shelves)
}

fn shelf(info: &TopicInfo, reader: &Reader, spans: &[Span], now: Micros) -> Result<Shelf> {
    let ago = |setting: &str| {
        let millis = info.settings.get(setting)?.parse::<i64>().ok().filter(|&millis| millis >= 0)?;
        Some(now.saturating_sub(millis.saturating_mul(1000)))
    };
    let mut trimmed = BTreeMap::new();
    for span in spans.iter().filter(|span| span.from > 0) {
        reader.seek(&[*span])?;
        let oldest = reader.next()?.map_or(Micros::MAX, |message| timestamp(&message).saturating_add(999));
        trimmed.insert(span.partition, oldest);
    }
    Ok(Shelf {
        retained_since: ago("retention.ms").filter(|_| info.cleans_up_by("delete") && !trimmed.is_empty()),
        trimmed,
        tombstones_since: info
            .cleans_up_by("compact")
            .then(|| ago("delete.retention.ms").unwrap_or(now - DAY)),
        ..Shelf::default()
    })
}

fn timestamp(message: &Message<'_>) -> Micros {
    message.timestamp_millis().unwrap_or_default().clamp(0, Micros::MAX / 1000) * 1000
}
