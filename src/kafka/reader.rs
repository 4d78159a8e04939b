//! Reads one topic as a `read_committed` consumer, without joining a group or committing offsets.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    time::{Duration, Instant},
};

use rdkafka::{
    Message as _, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, RDKafkaErrorCode as Code},
    message::{BorrowedMessage, Headers},
};

use super::{
    Span,
    client::{Client, Context, PATIENCE},
    settings,
};
use crate::{
    config::Config,
    error::{Error, Result},
};

pub struct Reader {
    consumer: Client<BaseConsumer<Context>>,
    topic: String,
    /// Where each partition that is still being read ends.
    unfinished: RefCell<BTreeMap<i32, i64>>,
}

pub struct Message<'a>(BorrowedMessage<'a>);

impl Reader {
    pub fn new(config: &Config, topic: &str) -> Result<Self> {
        // The end of a partition shows only when a fetch comes back empty.
        Self::waiting(config, topic, "10")
    }

    /// For waiting on records that are yet to come, with [`Reader::poll`].
    pub fn following(config: &Config, topic: &str) -> Result<Self> {
        Self::waiting(config, topic, "500")
    }

    fn waiting(config: &Config, topic: &str, fetch_wait_ms: &str) -> Result<Self> {
        let group = config.kafka_namespace() + "reader";
        let defaults = [
            ("group.id", group.as_str()),
            ("fetch.wait.max.ms", fetch_wait_ms),
            ("fetch.queue.backoff.ms", "2"),
            ("fetch.error.backoff.ms", "50"),
            ("queued.min.messages", "10000"),
            ("queued.max.messages.kbytes", "4096"),
            ("message.max.bytes", "1000000"),
            ("fetch.max.bytes", "1000000"),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("enable.partition.eof", "true"),
            ("auto.offset.reset", "error"),
            ("isolation.level", "read_committed"),
        ];
        let consumer = Client::new(config, &settings::build(config, &defaults)?)?;
        Ok(Self { consumer, topic: topic.to_owned(), unfinished: RefCell::default() })
    }

    /// Starts over on `spans`, which must come from [`super::Cluster::readable`] or [`super::Cluster::settled`]:
    /// those end where no transaction is open, so a partition's EOF cannot come early.
    pub fn seek(&self, spans: &[Span]) -> Result<()> {
        let spans = spans.iter().filter(|span| span.from < span.to);
        let mut assignment = TopicPartitionList::new();
        for span in spans.clone() {
            assignment
                .add_partition_offset(&self.topic, span.partition, Offset::Offset(span.from))
                .map_err(|cause| self.unavailable(cause))?;
        }
        self.unfinished.replace(spans.map(|span| (span.partition, span.to)).collect());
        self.consumer.assign(&assignment).map_err(|cause| self.unavailable(cause))
    }

    /// The next record, or `None` once every span has been read. Silence is an error, never an end.
    pub fn next(&self) -> Result<Option<Message<'_>>> {
        let mut heard = None;
        while !self.unfinished.borrow().is_empty() {
            if let Some(message) = self.poll(Duration::from_millis(100))? {
                return Ok(Some(message));
            }
            if heard.get_or_insert_with(Instant::now).elapsed() > 3 * PATIENCE {
                return Err(self.unavailable("no answer"));
            }
        }
        self.seek(&[])?;
        Ok(None)
    }

    /// A record, if one comes in time. A span that ends at `i64::MAX` is followed for ever.
    pub fn poll(&self, timeout: Duration) -> Result<Option<Message<'_>>> {
        let mut unfinished = self.unfinished.borrow_mut();
        match self.consumer.poll(timeout) {
            Some(Ok(message)) => {
                let Some(&end) = unfinished.get(&message.partition()) else { return Ok(None) };
                if message.offset() + 1 >= end {
                    unfinished.remove(&message.partition());
                }
                Ok((message.offset() < end).then_some(Message(message)))
            }
            Some(Err(KafkaError::PartitionEOF(partition))) => {
                unfinished.retain(|&other, &mut end| other != partition || end == i64::MAX);
                Ok(None)
            }
            // The group is only a formality, and librdkafka reconnects by itself.
            Some(Err(KafkaError::MessageConsumption(
                Code::GroupAuthorizationFailed
                | Code::BrokerTransportFailure
                | Code::AllBrokersDown
                | Code::Resolve,
            )))
            | None => Ok(None),
            Some(Err(cause)) => Err(self.unavailable(cause)),
        }
    }

    pub(super) fn unavailable(&self, cause: impl std::fmt::Display) -> Error {
        self.consumer.context().unavailable(&format!("read `{}`", self.topic), cause)
    }
}

impl Message<'_> {
    pub fn partition(&self) -> i32 {
        self.0.partition()
    }

    pub fn offset(&self) -> i64 {
        self.0.offset()
    }

    pub fn timestamp_millis(&self) -> Option<i64> {
        self.0.timestamp().to_millis()
    }

    pub fn key(&self) -> Option<&[u8]> {
        self.0.key()
    }

    pub fn value(&self) -> Option<&[u8]> {
        self.0.payload()
    }

    pub fn headers(&self) -> impl Iterator<Item = (&str, Option<&[u8]>)> {
        let headers = self.0.headers().into_iter();
        headers
            .flat_map(|all| (0..all.count()).filter_map(|index| all.try_get(index)))
            .map(|h| (h.key, h.value))
    }

    /// The header's value, if it is there and is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.headers().find(|(key, _)| *key == name)?.1?).ok()
    }
}
