//! Reading a topic as a `read_committed` consumer does.

use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::kafka::ATTEMPT;
use crate::{Kafka, PATIENCE, wait_for, wait_until};

const POLL: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub partition: i32,
    pub offset: i64,
    /// Milliseconds since 1970.
    pub timestamp: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl Record {
    fn of(message: &BorrowedMessage<'_>) -> Record {
        let headers = message.headers().into_iter().flat_map(Headers::iter);
        Record {
            partition: message.partition(),
            offset: message.offset(),
            timestamp: message.timestamp().to_millis().unwrap_or(-1),
            key: message.key().map(Vec::from),
            value: message.payload().map(Vec::from),
            headers: headers.map(|header| (header.key.into(), header.value.map(Vec::from))).collect(),
        }
    }

    /// The key as text; empty if there is none.
    pub fn key(&self) -> &str {
        str::from_utf8(self.key.as_deref().unwrap_or_default()).unwrap()
    }

    /// The value; empty for a tombstone.
    pub fn value(&self) -> &[u8] {
        self.value.as_deref().unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let (_, value) = self.headers.iter().find(|(key, _)| key == name)?;
        Some(str::from_utf8(value.as_deref()?).unwrap())
    }

    /// The event's id.
    #[track_caller]
    pub fn id(&self) -> &str {
        self.header("ce_id").expect("the record has a ce_id header")
    }
}

/// Reads the partitions that the topic has now, from their start. Each call returns all that has been
/// read so far, in order within each partition.
pub struct Reader {
    topic: String,
    partitions: i32,
    config: ClientConfig,
    consumer: BaseConsumer,
    records: Vec<Record>,
}

impl Reader {
    pub fn new(kafka: &Kafka, topic: &str) -> Reader {
        let partitions = wait_for(&format!("the topic {topic}"), || kafka.partitions(topic)) as i32;
        let mut config = kafka.client_config();
        config.set("fetch.wait.max.ms", "20").set("fetch.error.backoff.ms", "20");
        config.set("enable.auto.commit", "false").set("enable.partition.eof", "true");
        config.set("isolation.level", "read_committed").set("auto.offset.reset", "earliest");
        let consumer: BaseConsumer = config.clone().set("group.id", "testbed").create().unwrap();
        let mut assignment = TopicPartitionList::new();
        for partition in 0..partitions {
            assignment.add_partition_offset(topic, partition, Offset::Beginning).unwrap();
        }
        consumer.assign(&assignment).unwrap();
        Reader { topic: topic.into(), partitions, config, consumer, records: Vec::new() }
    }

    /// Reads until `enough` accepts the records so far.
    #[track_caller]
    pub fn read_until(&mut self, mut enough: impl FnMut(&[Record]) -> bool) -> &[Record] {
        let mut progressed = Instant::now();
        while !enough(&self.records) {
            let (topic, count) = (&self.topic, self.records.len());
            assert!(
                progressed.elapsed() < PATIENCE,
                "gave up waiting for more than {count} records in {topic}"
            );
            if let Some(Ok(message)) = self.consumer.poll(POLL) {
                self.records.push(Record::of(&message));
                progressed = Instant::now();
            }
        }
        &self.records
    }

    /// Reads to the topic's true end, which is its end for a `read_uncommitted` consumer. So this waits
    /// for open transactions, and a killed relay's stays open until another relay fences it.
    #[track_caller]
    pub fn read_to_end(mut self) -> Vec<Record> {
        let [uncommitted, committed]: [BaseConsumer; 2] = ["read_uncommitted", "read_committed"]
            .map(|level| self.config.clone().set("isolation.level", level).create().unwrap());
        let mut pending = Vec::new();
        for partition in 0..self.partitions {
            let offsets =
                |client: &BaseConsumer| client.fetch_watermarks(&self.topic, partition, ATTEMPT).ok();
            let (start, end) = wait_for("the topic's end", || offsets(&uncommitted));
            wait_until("open transactions to end", || {
                offsets(&committed).is_some_and(|(_, stable)| stable >= end)
            });
            if start < end {
                pending.push((partition, end));
            }
        }
        // The position also passes transaction markers and aborted records.
        let mut progressed = Instant::now();
        while !pending.is_empty() {
            match self.consumer.poll(POLL) {
                Some(Ok(message)) => {
                    pending.retain(|&(partition, end)| {
                        partition != message.partition() || message.offset() + 1 < end
                    });
                    self.records.push(Record::of(&message));
                    progressed = Instant::now();
                }
                None | Some(Err(KafkaError::PartitionEOF(_))) => {
                    let positions = self.consumer.position().unwrap();
                    pending.retain(|&(partition, end)| {
                        let position = positions.find_partition(&self.topic, partition).unwrap().offset();
                        position.to_raw().is_none_or(|position| position < end)
                    });
                }
                Some(Err(_)) => {}
            }
            assert!(progressed.elapsed() < PATIENCE, "gave up reading {} up to {pending:?}", self.topic);
        }
        self.records
    }
}
