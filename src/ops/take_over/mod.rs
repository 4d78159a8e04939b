//! Adopts the slot, publication and offset of a stopped Debezium connector.
//!
//! - The slot is held from before the offset is read until the checkpoint has committed, so Debezium cannot move.
//! - Nothing is confirmed and the one checkpoint is the last step, so a killed take-over can simply be run again.

mod connector;
mod evidence;
mod offset;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

pub use connector::Connector;
use evidence::{Evidence, Written};

use super::provision::record_first;
use crate::{
    batch::TopicState,
    checkpoint::{Checkpoint, Existing, Phase, Source, Start},
    config::Config,
    contract::Router,
    crash,
    error::{Error, Refusal, Result},
    event::{Key, Micros, Origin, Record, Route},
    kafka::{Cluster, Reader, Span, blocking},
    position::Lsn,
    postgres::{Backlog, Database, Entry, Replication, Stream},
    preflight,
    relay::decide::Topics,
    report::Finding,
};

/// How long a connector that Connect calls stopped may take to let go of its slot.
const RELEASE_PATIENCE: Duration = Duration::from_secs(60);

/// How far Connect's clock, which stamps the records, may be behind Postgres's.
const CLOCK_SKEW: Micros = 60_000_000;

#[derive(Clone)]
pub struct TakeOver {
    pub connector: Connector,
    pub assume_published: bool,
}

/// A slot that is held, and the checkpoint that is proved to go with it.
pub struct Proof {
    stream: Stream,
    checkpoint: Checkpoint,
    pub findings: Vec<Finding>,
}

fn unproved(message: impl Into<String>, fix: impl Into<String>) -> Error {
    Error::refused(Refusal::TakeOverUnproved, message, fix)
}

impl TakeOver {
    /// Changes nothing.
    pub async fn prove(
        &self,
        database: &Database,
        cluster: &Cluster,
        router: Router,
        source: Source,
    ) -> Result<Proof> {
        let config = cluster.config().clone();
        let patience =
            if self.connector.is_stopped(&config).await? { RELEASE_PATIENCE } else { Duration::ZERO };
        // A publication that is made now would not be there for the WAL that the slot holds.
        preflight::publication(database).await?;
        let (mut stream, slot) = hold_slot(&config, database, patience).await?;
        let (offset, sighting) = (self.connector.offset().await?, database.sighting().await?);
        if let Some(transaction) = offset.and_then(|offset| offset.transaction)
            && database.is_publication_newer_than(transaction).await?
        {
            return Err(unproved(
                "the publication was changed after the connector's offset, so the slot may leave rows out",
                "resume the connector, let it publish an event, and stop it again",
            ));
        }
        let mut evidence = Evidence::new(offset, slot);
        let topics = read_slot(&mut stream, sighting.wal_end, router, cluster, &mut evidence).await?;
        let cluster = cluster.clone();
        let evidence =
            blocking(move || read_topics(&cluster, &topics, &mut evidence).map(|()| evidence)).await?;
        let handover = evidence.conclude(sighting.wal_end, self.assume_published)?;
        let clock = handover.clock.unwrap_or(sighting.now);
        let checkpoint = Checkpoint {
            phase: Phase::Streaming,
            next: handover.next,
            clock,
            start: Start { time: clock, existing: Existing::Skipped, stream: Lsn(0) },
            ..Checkpoint::starting(source, &sighting, Existing::Skipped)
        };
        Ok(Proof { stream, checkpoint, findings: handover.findings })
    }
}

impl Proof {
    /// Commits the first checkpoint, and says where it is. `expected` is what the checkpoint topic held before.
    pub async fn adopt(self, cluster: &Cluster, expected: Option<Checkpoint>) -> Result<Lsn> {
        let at = self.checkpoint.next.commit;
        crash::point("take_over_proved");
        record_first(cluster, expected, self.checkpoint).await?;
        crash::point("take_over_recorded");
        self.stream.close().await;
        Ok(at)
    }
}

async fn hold_slot(config: &Config, database: &Database, patience: Duration) -> Result<(Stream, Lsn)> {
    let (name, started) = (config.slot(), Instant::now());
    loop {
        let slot = database.usable_slot().await?.ok_or_else(|| {
            unproved(
                format!("there is no usable slot `{name}` to take over"),
                "set `postgres.slot` to the connector's `slot.name`, and check `postgres.url`",
            )
        })?;
        if slot.active_pid.is_none()
            && let Some(stream) = Replication::connect(config).await?.start().await?
            && let Some(held) = database.slot().await?.filter(|slot| slot.active_pid == Some(stream.pid()))
        {
            return Ok((stream, held.confirmed));
        }
        if started.elapsed() >= patience {
            return Err(unproved(
                format!("another process still reads the slot `{name}`"),
                "stop the connector, and read its offset once the slot is inactive",
            ));
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// Routes what the slot holds up to `wal_end`. Gives the topics that exist, with their partition counts.
async fn read_slot(
    stream: &mut Stream,
    wal_end: Lsn,
    mut router: Router,
    cluster: &Cluster,
    evidence: &mut Evidence,
) -> Result<BTreeMap<String, u32>> {
    let config = cluster.config();
    let mut topics = Topics::new(config.kafka.partitioner, config.partition_counts());
    let (mut record, mut existing) = (Record::default(), BTreeMap::new());
    let mut backlog = Backlog::new(stream, wal_end);
    while !evidence.is_full()
        && let Some(entry) = backlog.next().await?
    {
        if let Entry::Begin(commit) = entry {
            evidence.begin(commit.lsn, commit.time);
        }
        let Entry::Row { row, position, commit } = entry else { continue };
        let origin = Origin { sequence: Default::default(), commit_time: commit.time };
        let is_held = match router.route(&row, origin, &mut record) {
            Ok(false) => continue,
            routed => routed.is_err(),
        };
        if !is_held && topics.place(&record, 0).is_none() {
            let (cluster, name) = (cluster.clone(), record.topic.clone());
            let state = blocking(move || cluster.describe_one(&name)).await?;
            topics.learn(&record.topic, &state, &mut BTreeMap::new());
            match state {
                TopicState::Missing => {}
                TopicState::Ready(info) if info.can_read != Some(false) => {
                    existing.insert(record.topic.clone(), info.partitions);
                }
                TopicState::Ready(_) | TopicState::Forbidden => return Err(unreadable(&record.topic)),
            }
        }
        let identity = router.identify(&row);
        let event = Written {
            id: &identity.id,
            key: if let Key::Bytes(key) = &identity.key { Some(key) } else { None },
            place: if is_held { None } else { topics.place(&record, 0).and_then(Result::ok) },
            value: record.value.get(),
            headers: mapped_headers(config, record.headers.iter()),
        };
        evidence.insert(position, event);
    }
    Ok(existing)
}

fn unreadable(topic: &str) -> Error {
    Error::usage(
        format!("Kafka does not let this user read `{topic}`, which a take-over compares with the slot"),
        "grant Read on it",
    )
}

/// Adds the end of each topic: by count, as `table.field.event.timestamp` lets records bear any time,
/// and by time, as other services may write there too.
fn read_topics(cluster: &Cluster, topics: &BTreeMap<String, u32>, evidence: &mut Evidence) -> Result<()> {
    let config = cluster.config();
    for (topic, &partitions) in topics {
        let (rows, since) = evidence.extent(topic);
        // Each record may be followed by a transaction's marker, and have an aborted copy.
        let count = 4 * rows as i64;
        let whole = cluster.settled(topic, partitions)?;
        let recent = cluster.since(topic, whole.clone(), (since - CLOCK_SKEW) / 1000)?;
        let end_of = |(whole, recent): (Span, Span)| Span {
            from: recent.from.min(whole.to - count).max(whole.from),
            ..whole
        };
        let reader = Reader::new(config, topic)?;
        reader.seek(&whole.into_iter().zip(recent).map(end_of).collect::<Vec<_>>())?;
        let topic: Arc<str> = topic.as_str().into();
        while let Some(message) = reader.next()? {
            let Some(id) = message.header("id") else { continue };
            let headers =
                mapped_headers(config, message.headers().map(|(name, value)| (name.as_bytes(), value)));
            let place = Some((topic.clone(), message.partition()));
            evidence.found(Written { id, key: message.key(), place, value: message.value(), headers });
        }
    }
    Ok(())
}

type Header<'a> = (&'a [u8], Option<&'a [u8]>);

fn mapped_headers<'a>(config: &Config, headers: impl Iterator<Item = Header<'a>>) -> Vec<Header<'a>> {
    headers
        .filter(|(name, _)| config.headers.mapped.iter().any(|(mapped, _)| mapped.as_bytes() == *name))
        .collect()
}
