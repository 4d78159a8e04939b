//! The `read_committed` consumer that times arrivals and checks them, the same for every contender.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::message::Headers;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use testbed::{Kafka, PATIENCE};

/// After the last expected event, a repeat would come within this time or be caught by the next run.
const QUIET: Duration = Duration::from_millis(50);

/// Follows some topics. It is connected only while it is asked to read, so it costs nothing otherwise.
pub struct Consumer {
    config: ClientConfig,
    positions: HashMap<String, Vec<Position>>,
    repeats_allowed: bool,
}

#[derive(Clone, Default)]
struct Position {
    next_offset: i64,
    last_event: Option<u64>,
}

pub struct Connection<'a> {
    consumer: &'a mut Consumer,
    client: BaseConsumer,
}

impl Consumer {
    pub fn new(kafka: &Kafka, topics: &[String], partitions: usize, repeats_allowed: bool) -> Consumer {
        let mut config = kafka.client_config();
        config.set("group.id", "bench").set("enable.auto.commit", "false");
        config.set("isolation.level", "read_committed").set("fetch.queue.backoff.ms", "5");
        let positions = topics.iter().map(|topic| (topic.clone(), vec![Position::default(); partitions]));
        Consumer { config, positions: positions.collect(), repeats_allowed }
    }

    pub fn connect(&mut self) -> Connection<'_> {
        let mut assignment = TopicPartitionList::new();
        for (topic, positions) in &self.positions {
            for (partition, position) in (0..).zip(positions) {
                assignment
                    .add_partition_offset(topic, partition, Offset::Offset(position.next_offset))
                    .unwrap();
            }
        }
        let client: BaseConsumer = self.config.create().unwrap();
        client.fetch_metadata(None, PATIENCE).unwrap();
        client.assign(&assignment).unwrap();
        Connection { consumer: self, client }
    }
}

impl Connection<'_> {
    /// When each of these events arrived. Panics if one is missing, out of order, or repeated by a
    /// contender that promises exactly once.
    pub fn receive(&mut self, numbers: Range<u64>) -> Vec<Instant> {
        let mut arrivals = vec![None; numbers.clone().count()];
        let (mut missing, mut progressed) = (arrivals.len(), Instant::now());
        loop {
            let Some(Ok(message)) = self.client.poll(QUIET) else {
                if missing == 0 {
                    return arrivals.into_iter().flatten().collect();
                }
                assert!(progressed.elapsed() < PATIENCE, "{missing} of the events {numbers:?} never arrived");
                continue;
            };
            progressed = Instant::now();
            let id = message.headers().unwrap().iter().find(|header| matches!(header.key, "id" | "ce_id"));
            let number = uuid::Uuid::try_parse_ascii(id.unwrap().value.unwrap()).unwrap().as_u128() as u64;
            let position =
                &mut self.consumer.positions.get_mut(message.topic()).unwrap()[message.partition() as usize];
            position.next_offset = message.offset() + 1;
            if position.last_event >= Some(number) {
                assert!(self.consumer.repeats_allowed, "event {number} came twice or out of order");
                continue;
            }
            position.last_event = Some(number);
            assert!(numbers.contains(&number), "event {number} came instead of {numbers:?}");
            let earlier = arrivals[(number - numbers.start) as usize].replace(progressed);
            assert!(earlier.is_none(), "event {number} came on two partitions");
            missing -= 1;
        }
    }
}
