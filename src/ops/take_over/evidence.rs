//! Decides where Debezium stopped, from its offset, the rows that its slot still holds, and the topics. No I/O.
//!
//! - The offset is a lower bound. Without exactly-once, or among COPY rows before Debezium 3.7, Kafka has more.
//! - What Kafka has beyond it must be an unbroken run of the stream, since a checkpoint is one position.
//! - The rows just before it are witnesses: finding them proves that offset, slot, table and topics belong together.

use std::{
    collections::{HashMap, VecDeque},
    hash::{BuildHasher, Hash, RandomState},
    sync::Arc,
};

use super::{offset::Offset, unproved};
use crate::{
    error::Result,
    event::Micros,
    position::{Lsn, Position},
    report::Finding,
};

const WITNESSES: usize = 1_000;

/// How many rows are compared. Debezium's producer cannot have left a gap as long as half of them.
const MAX_ROWS: usize = 2_000_000;

const ASSUME: &str =
    "if you are sure that all before the offset and the slot is published, add --assume-published";

/// A record, as Debezium wrote it or as outboxd would.
pub struct Written<'a, H> {
    pub id: &'a str,
    pub key: Option<&'a [u8]>,
    /// `None` for a row that outboxd would hold.
    pub place: Option<(Arc<str>, i32)>,
    pub value: Option<&'a [u8]>,
    /// Those that `[headers]` maps.
    pub headers: H,
}

#[derive(PartialEq)]
struct Digest {
    id: u64,
    key: u64,
    place: Option<(Arc<str>, i32)>,
    value: u32,
    headers: u32,
}

struct Candidate {
    position: Position,
    /// No transaction up to this row's committed later.
    clock: Micros,
    digest: Digest,
    is_found: bool,
    has_other_key: bool,
}

pub struct Evidence {
    offset: Offset,
    slot: Lsn,
    /// What the offset alone proves: every row before this is published.
    bound: Position,
    has_met_offset: bool,
    clock: Micros,
    rows: VecDeque<Candidate>,
    by_id: HashMap<u64, usize>,
    hasher: RandomState,
    /// Connect's schema around a key that differs from ours.
    key_schema: Option<String>,
    moved: Option<String>,
    differences: Vec<Finding>,
}

#[derive(Debug)]
pub struct Handover {
    pub next: Position,
    /// `None` if no row waits.
    pub clock: Option<Micros>,
    pub findings: Vec<Finding>,
}

impl Evidence {
    pub fn new(offset: Option<Offset>, slot: Lsn) -> Self {
        let offset = offset.unwrap_or_default();
        let (rows, by_id, hasher, key_schema, moved, differences) = Default::default();
        let bound = Position::at(offset.settled);
        let has_met_offset = offset.within.is_none();
        Self {
            offset,
            slot,
            bound,
            has_met_offset,
            clock: 0,
            rows,
            by_id,
            hasher,
            key_schema,
            moved,
            differences,
        }
    }

    pub fn begin(&mut self, commit: Lsn, time: Micros) {
        self.clock = self.clock.max(time);
        // A row's offset does not say where its own transaction commits, but it does say when.
        if let Some(within) = self.offset.within.filter(|_| !self.has_met_offset)
            && within.commit_time == time
            && within.change <= commit
        {
            self.bound = Position { commit, change: within.change, ordinal: within.rows };
            self.has_met_offset = true;
        }
    }

    pub fn insert(&mut self, position: Position, event: Written<impl Hash>) {
        let digest = self.digest(event);
        self.rows.push_back(Candidate {
            position,
            clock: self.clock,
            digest,
            is_found: false,
            has_other_key: false,
        });
        while self.rows.get(WITNESSES).is_some_and(|row| row.position < self.bound) {
            self.rows.pop_front();
        }
    }

    pub fn is_full(&self) -> bool {
        self.rows.len() >= MAX_ROWS
    }

    /// How many rows are looked for in a topic, and when the first of them committed.
    pub fn extent(&self, topic: &str) -> (usize, Micros) {
        let mut rows =
            self.rows.iter().filter(|row| row.digest.place.as_ref().is_none_or(|place| *place.0 == *topic));
        rows.next().map_or((0, self.clock), |first| (1 + rows.count(), first.clock))
    }

    fn digest(&self, record: Written<impl Hash>) -> Digest {
        // Where a record without a key goes is nobody's concern.
        let place = record.place.map(|(topic, partition)| (topic, record.key.map_or(-1, |_| partition)));
        let (id, key) = (self.hasher.hash_one(record.id), self.hasher.hash_one(record.key));
        let (value, headers) =
            (self.hasher.hash_one(record.value) as u32, self.hasher.hash_one(record.headers) as u32);
        Digest { id, key, place, value, headers }
    }

    /// Takes a record from Kafka, once every row is in.
    pub fn found(&mut self, record: Written<impl Hash>) {
        if self.by_id.is_empty() {
            self.by_id =
                self.rows.iter().enumerate().rev().map(|(index, row)| (row.digest.id, index)).collect();
        }
        let Some(&index) = self.by_id.get(&self.hasher.hash_one(record.id)) else { return };
        let (id, key, value) = (record.id.escape_debug().to_string(), record.key, record.value);
        let theirs = self.digest(record);
        let row = &mut self.rows[index];
        let ours = &row.digest;
        // Another service may write the same ids to the same topic.
        if ours.key != theirs.key {
            row.has_other_key = true;
            self.key_schema = self.key_schema.take().or_else(|| schema_in(key));
            return;
        }
        row.is_found = true;
        let (Some((our_topic, our_partition)), Some((topic, partition))) = (&ours.place, &theirs.place)
        else {
            return;
        };
        if ours.place != theirs.place {
            self.moved.get_or_insert_with(|| {
                format!(
                    "Debezium put the event {id} on partition {partition} of `{topic}`, and outboxd would put its key \
                     on partition {our_partition} of `{our_topic}`"
                )
            });
        }
        let mut differs = |rule, part: &str, fix: &dyn Fn() -> String| {
            if self.differences.iter().all(|known| known.rule != rule) {
                let message = format!("outboxd would not write the {part} of the event {id} as Debezium did");
                self.differences.push(Finding::warning(rule, message, fix()));
            }
        };
        if ours.value != theirs.value {
            differs("VALUE_DIFFERS", "value", &|| {
                format!(
                    "unless that is meant, {} before `outboxd run`",
                    format_fix("value", schema_in(value))
                )
            });
        }
        if ours.headers != theirs.headers {
            differs("HEADERS_DIFFER", "headers", &|| {
                "unless that is meant, correct [headers] before `outboxd run`".into()
            });
        }
    }

    /// `assume_published` vouches for what lies before the offset and the slot, and for nothing after.
    pub fn conclude(self, wal_end: Lsn, assume_published: bool) -> Result<Handover> {
        if self.bound.commit > wal_end {
            return Err(unproved(
                format!("the offset is at {}, but this server's WAL ends at {wal_end}", self.bound.commit),
                "check that `postgres.url` names the server that the connector read",
            ));
        }
        let known = self.rows.partition_point(|row| row.position < self.bound);
        let published = self.rows.iter().rposition(|row| row.is_found).map_or(0, |last| last + 1).max(known);
        let witness = known.checked_sub(1).map(|last| &self.rows[last]);
        if witness.or(self.rows.front()).is_some_and(|row| row.has_other_key && !row.is_found) {
            return Err(unproved(
                "Debezium wrote keys as other bytes than outboxd would, so they would move to other partitions",
                format_fix("key", self.key_schema),
            ));
        }
        if let Some(moved) = self.moved {
            return Err(unproved(moved, "correct `kafka.partitioner`, [topics] or `passthrough.topic`"));
        }
        let missing = self.rows.range(known..published).filter(|row| !row.is_found).count();
        if missing > 0 || published > MAX_ROWS / 2 {
            let cause = match missing {
                0 => format!("more than {} events after its offset are in Kafka", MAX_ROWS / 2),
                _ => format!(
                    "of the {} events that follow its offset, {missing} are not in Kafka",
                    published - known
                ),
            };
            return Err(unproved(
                format!("the connector did not stop cleanly: {cause}"),
                "resume it, let it catch up, and stop it again; Debezium then repeats events, as after any crash",
            ));
        }
        if let Some(doubt) = self.doubt(witness).filter(|_| !assume_published) {
            return Err(unproved(
                doubt,
                format!("let the connector publish an event, and stop it again; or, {ASSUME}"),
            ));
        }
        let after = |row: &Candidate| Position { ordinal: row.position.ordinal + 1, ..row.position };
        let last = self.rows.range(..published).next_back().map(after);
        // The offset's own count of rows is not relied on beyond the rows that were seen.
        let next = Position::at(self.bound.commit.max(self.slot)).max(last.unwrap_or_default());
        Ok(Handover {
            next,
            clock: self.rows.get(published).map(|row| row.clock),
            findings: self.differences,
        })
    }

    /// Why the rows before the offset may not all have been published.
    fn doubt(&self, witness: Option<&Candidate>) -> Option<String> {
        let ends_on_a_row = self.offset.within.is_some_and(|within| within.rows > 0);
        let is_at_offset = |row: &Candidate| {
            (row.position.commit, row.position.change) == (self.bound.commit, self.bound.change)
        };
        Some(if self.offset == Offset::default() {
            "the connector has no offset".into()
        } else if self.slot > self.bound.commit {
            format!(
                "the slot is at {}, past the connector's offset at {}. Debezium confirms idle WAL under some \
                 settings, but a slot that was made anew looks the same",
                self.slot, self.bound.commit
            )
        } else if !self.has_met_offset || (ends_on_a_row && !witness.is_some_and(is_at_offset)) {
            "the offset names a change that is no row of `outbox.table` in this slot".into()
        } else if witness.is_some_and(|row| !row.is_found) {
            "the last event before the offset is not in the topic that outboxd would write it to; \
             it has expired, or `passthrough.topic` or `kafka.brokers` is wrong"
                .into()
        } else {
            return None;
        })
    }
}

fn schema_in(bytes: Option<&[u8]>) -> Option<String> {
    let envelope: serde_json::Value = serde_json::from_slice(bytes?).ok()?;
    envelope.get("payload").and(envelope.get("schema")).map(ToString::to_string)
}

fn format_fix(part: &str, schema: Option<String>) -> String {
    match schema {
        Some(schema) => format!("set `passthrough.debezium.{part}_schema` to '{schema}'"),
        None => format!("correct `passthrough.{part}_format`"),
    }
}

#[cfg(test)]
mod tests {
    use super::{super::offset::Within, *};

    /// Transactions commit at 100, 200 and 300, and at those times. The second is a COPY. A row's id is its index.
    const ROWS: [(u64, u64); 7] =
        [(100, 50), (200, 40), (200, 40), (200, 40), (200, 60), (300, 30), (300, 70)];

    fn position(index: usize) -> Position {
        let ordinal = ROWS[..index].iter().filter(|&&row| row == ROWS[index]).count() as u16;
        Position { commit: Lsn(ROWS[index].0), change: Lsn(ROWS[index].1), ordinal }
    }

    fn written(id: &str) -> Written<'_, ()> {
        Written { id, key: Some(b"k"), place: Some(("t".into(), 0)), value: None, headers: () }
    }

    fn at_row(commit_time: i64, change: u64, rows: u16) -> Option<Offset> {
        let within = Within { commit_time, change: Lsn(change), rows };
        Some(Offset { settled: Lsn(commit_time as u64 - 99), within: Some(within), transaction: None })
    }

    fn evidence(offset: Option<Offset>, slot: u64) -> Evidence {
        let mut evidence = Evidence::new(offset, Lsn(slot));
        for (index, &(commit, _)) in ROWS.iter().enumerate().filter(|(_, row)| row.0 >= slot) {
            evidence.begin(Lsn(commit), commit as i64);
            evidence.insert(position(index), written(&index.to_string()));
        }
        evidence
    }

    /// How many of [`ROWS`] the relay will skip.
    fn skipped(offset: Option<Offset>, slot: u64, in_kafka: &str, assume: bool) -> Result<usize, String> {
        let mut evidence = evidence(offset, slot);
        in_kafka.chars().for_each(|id| evidence.found(written(&id.to_string())));
        let next = evidence.conclude(Lsn(400), assume).map_err(|error| error.message)?.next;
        Ok((0..ROWS.len()).filter(|&index| position(index) < next).count())
    }

    #[test]
    fn the_relay_goes_on_after_the_last_row_in_kafka_however_far_the_offset_lags() {
        let offsets = [
            (100, 50, 1),
            (200, 40, 1),
            (200, 40, 2),
            (200, 40, 3),
            (200, 60, 1),
            (300, 30, 1),
            (300, 70, 1),
        ];
        for (row, (commit, change, rows)) in offsets.into_iter().enumerate() {
            for count in row + 1..=ROWS.len() {
                for slot in [1, commit as u64 - 99] {
                    assert_eq!(
                        skipped(at_row(commit, change, rows), slot, &"0123456"[..count], false),
                        Ok(count)
                    );
                }
            }
        }
        assert_eq!(
            skipped(Some(Offset { settled: Lsn(201), within: None, transaction: None }), 201, "", false),
            Ok(5)
        );
    }

    #[test]
    fn what_cannot_be_proved_is_refused_and_only_the_past_can_be_assumed() {
        for (offset, slot, in_kafka, cause, assumed) in [
            (at_row(100, 50, 1), 1, "013", "1 are not in Kafka", None),
            (at_row(500, 450, 1), 1, "", "WAL ends", None),
            (at_row(100, 50, 1), 201, "012345", "past the connector's offset", Some(6)),
            (at_row(200, 45, 1), 101, "0123", "no row of", Some(4)),
            (at_row(200, 60, 1), 101, "", "not in the topic", Some(5)),
            (None, 101, "0", "no offset", Some(1)),
        ] {
            assert!(skipped(offset, slot, in_kafka, false).unwrap_err().contains(cause), "{cause}");
            assert_eq!(skipped(offset, slot, in_kafka, true).ok(), assumed, "{cause}");
        }
    }

    #[test]
    fn a_key_that_would_move_is_refused_and_another_value_is_reported() {
        let conclude = |record| {
            let mut evidence = evidence(at_row(100, 50, 1), 1);
            evidence.found(record);
            evidence.conclude(Lsn(400), true)
        };
        let moved = conclude(Written { place: Some(("t".into(), 1)), ..written("0") });
        assert!(moved.unwrap_err().message.contains("partition 1 of `t`"));
        let wrapped =
            conclude(Written { key: Some(br#"{"schema":{"type":"int64"},"payload":1}"#), ..written("0") });
        assert!(wrapped.unwrap_err().fix.contains(r#"key_schema` to '{"type":"int64"}'"#));
        assert_eq!(
            conclude(Written { value: Some(b"v"), ..written("0") }).unwrap().findings[0].rule,
            "VALUE_DIFFERS"
        );
    }
}
