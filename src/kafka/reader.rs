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
    client::{Client, Context, PATIENCE, wait_for_connection},
    settings,
};
use crate::{
    config::Config,
    error::{Error, Result},
};

pub struct Reader {
    consumer: Client<BaseConsumer<Context>>,
    topic: String,
    unfinished: RefCell<BTreeMap<i32, Rest>>,
}

/// What is still to be read of a partition.
struct Rest {
    from: i64,
    to: i64,
    /// The leader has said that it has all of it, and reading began again after that.
    is_vouched_for: bool,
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
            // A fetch is unpacked whole, and a megabyte of compressed tombstones is some 200,000 records.
            ("message.max.bytes", "250000"),
            ("fetch.max.bytes", "250000"),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("enable.partition.eof", "true"),
            ("auto.offset.reset", "error"),
            ("isolation.level", "read_committed"),
        ];
        let mut settings = settings::build(config, &defaults)?;
        // With a rack a follower would answer, and it learns of commits later than the leader.
        settings.remove("client.rack");
        let consumer: Client<BaseConsumer<_>> = Client::new(config, &settings)?;
        wait_for_connection(consumer.client(), topic, || drop(consumer.poll(Duration::from_millis(1))));
        Ok(Self { consumer, topic: topic.to_owned(), unfinished: RefCell::default() })
    }

    /// Starts over on `spans`, which must come from [`super::Cluster::readable`] or [`super::Cluster::settled`]:
    /// those end where no transaction is open.
    pub fn seek(&self, spans: &[Span]) -> Result<()> {
        let spans = spans.iter().filter(|span| span.from < span.to);
        let mut assignment = TopicPartitionList::new();
        for span in spans.clone() {
            assignment
                .add_partition_offset(&self.topic, span.partition, Offset::Offset(span.from))
                .map_err(|cause| self.unavailable(cause))?;
        }
        self.unfinished.replace(
            spans
                .map(|span| (span.partition, Rest { from: span.from, to: span.to, is_vouched_for: false }))
                .collect(),
        );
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
                let Some(rest) = unfinished.get_mut(&message.partition()) else { return Ok(None) };
                let end = rest.to;
                rest.from = message.offset() + 1;
                if message.offset() + 1 >= end {
                    unfinished.remove(&message.partition());
                }
                Ok((message.offset() < end).then_some(Message(message)))
            }
            Some(Err(KafkaError::PartitionEOF(partition))) => {
                if let Some(rest) = unfinished.get_mut(&partition).filter(|rest| rest.to != i64::MAX)
                    && self.has_ended(partition, rest)?
                {
                    unfinished.remove(&partition);
                }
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

    /// An EOF alone proves nothing: a broker that has just become leader shows less than its predecessor did,
    /// and to stop there would be to resume from an old checkpoint.
    fn has_ended(&self, partition: i32, rest: &mut Rest) -> Result<bool> {
        let failed = |cause| self.unavailable(cause);
        // The position passes transaction markers too, unless compaction has taken them.
        let positions = self.consumer.position().map_err(failed)?;
        let position = positions.find_partition(&self.topic, partition).and_then(|it| it.offset().to_raw());
        if rest.is_vouched_for || position >= Some(rest.to) {
            return Ok(true);
        }
        let (_, stable) = self.consumer.fetch_watermarks(&self.topic, partition, PATIENCE).map_err(failed)?;
        if stable < rest.to {
            return Err(self.unavailable("its leader does not have all of its records yet"));
        }
        self.consumer.seek(&self.topic, partition, Offset::Offset(rest.from), PATIENCE).map_err(failed)?;
        rest.is_vouched_for = true;
        Ok(false)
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
