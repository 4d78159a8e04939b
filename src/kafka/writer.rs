//! One producer, and the two steps in which it publishes a batch: [`Writer::stage`], then [`Writer::commit`].

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use rdkafka::{
    ClientConfig,
    error::{KafkaError, RDKafkaErrorCode as Code},
    message::{Header, OwnedHeaders},
    producer::{BaseRecord, Producer as _},
};

use super::{
    Acl, checkpoints,
    client::{PATIENCE, Producer, wait_for_connection},
    native, settings,
};
use crate::{
    batch::{Batch, Failure, Outgoing, Sealed},
    config::{Config, Delivery},
    crash,
    error::{Error, Result},
    stored,
};

/// The most that librdkafka may put in one partition's request, unless a topic allows less.
const PRODUCE_BYTES: usize = 1_000_000;

/// A first record for this many partitions is queued in less time than librdkafka's main thread takes to wake.
const QUICKLY_QUEUED_PARTITIONS: usize = 16;

const ABORT_PATIENCE: Duration = Duration::from_millis(500);

/// After an error it must not publish again.
pub struct Writer {
    config: Arc<Config>,
    settings: ClientConfig,
    producer: Producer,
    checkpoint_topic: String,
    held_topic: String,
}

impl Writer {
    /// Without a transactional id it publishes at least once.
    pub fn new(config: &Arc<Config>, id: Option<String>, smallest_limit: Option<usize>) -> Result<Self> {
        let mut settings = producer_settings(config, smallest_limit)?;
        if let Some(id) = id {
            settings.set("transactional.id", id);
        }
        Ok(Self {
            config: config.clone(),
            producer: native::pipelining_producer(config, &settings)?,
            settings,
            checkpoint_topic: config.checkpoint_topic(),
            held_topic: config.held_topic(),
        })
    }

    fn transactional_id(&self) -> Option<&str> {
        self.settings.get("transactional.id")
    }

    /// Fences every other producer with this id.
    pub fn initialise(&self) -> Result<()> {
        const NO_TRANSACTIONS: &str =
            "if this service has no transactions, set kafka.delivery = \"at-least-once\"";
        let (config, producer, id) =
            (&self.config, &self.producer, self.transactional_id().unwrap_or_default());
        wait_for_connection(producer.client(), &self.checkpoint_topic, || ());
        let Err(cause) = producer.init_transactions(PATIENCE) else { return Ok(()) };
        let mut error =
            producer.context().unavailable(&format!("initialise the transactional id `{id}`"), &cause);
        match cause.rdkafka_error_code() {
            Some(Code::TransactionalIdAuthorizationFailed) => Err(Error::usage(
                format!(
                    "this user lacks Write on the transactional ids that start with `{}`",
                    config.kafka_namespace()
                ),
                format!("{}  # or, {NO_TRANSACTIONS}", Acl::transactions(config).command(config)),
            )),
            Some(Code::ClusterAuthorizationFailed | Code::UnsupportedFeature | Code::UnsupportedVersion) => {
                Err(Error::usage(
                    error.message,
                    format!("grant the ACLs that `outboxd setup --print` lists; {NO_TRANSACTIONS}"),
                ))
            }
            Some(Code::InvalidTransactionTimeout) => {
                Err(Error::usage(error.message, "lower transaction.timeout.ms under [kafka.properties]"))
            }
            _ => {
                error.fix = format!("{}; {NO_TRANSACTIONS}", error.fix);
                Err(error)
            }
        }
    }

    /// The quickest of a few trivial requests.
    pub fn round_trip(&self) -> Duration {
        let time = |_| {
            let started = Instant::now();
            self.producer.client().fetch_metadata(Some(&self.checkpoint_topic), PATIENCE).ok()?;
            Some(started.elapsed())
        };
        (0..3).map_while(time).min().unwrap_or_default()
    }

    /// Does all that can be done without a consumer seeing it. With no transactions, that is nothing.
    pub fn stage(&self, sealed: &Sealed, is_near: bool) -> Result<(), Failure> {
        if self.transactional_id().is_none() {
            return Ok(());
        }
        self.producer.begin_transaction().map_err(|cause| self.failure("begin a transaction", &cause))?;
        let checkpoint = stored::encode(&sealed.checkpoint);
        // Haste now and then leaves partitions for a second request, which far away costs more than it saves.
        if is_near && sealed.batch.lanes().count() <= QUICKLY_QUEUED_PARTITIONS {
            native::register_partitions_soon(&self.producer);
        }
        // The checkpoint goes first so that its partition joins the transaction in the first request.
        self.send_checkpoint(&checkpoint)?;
        self.send_events(&sealed.batch)?;
        self.send_notes(&sealed.batch)?;
        self.flush()
    }

    /// Gives up a staged batch, only so that consumers need not wait for the next leader or the time-out.
    pub fn abandon(&self) {
        let _ = self.producer.abort_transaction(ABORT_PATIENCE);
    }

    /// Makes a staged batch and its checkpoint durable and visible.
    pub fn commit(&mut self, sealed: &Sealed) -> Result<(), Failure> {
        if self.transactional_id().is_none() {
            // Each step must be durable before the next claims it: a release before its tombstone, all before the checkpoint.
            self.send_events(&sealed.batch).and_then(|()| self.flush())?;
            self.send_notes(&sealed.batch).and_then(|()| self.flush())?;
            crash::point("before_commit");
            self.send_checkpoint(&stored::encode(&sealed.checkpoint)).and_then(|()| self.flush())?;
            crash::point("after_commit");
            return Ok(());
        }
        crash::point("before_commit");
        let started = Instant::now();
        self.producer
            .commit_transaction(self.millis("transaction.timeout.ms"))
            .map_err(|cause| self.failure("commit a transaction", &cause))?;
        crash::point("after_commit");
        // Nothing in an EndTxn request says which transaction it ends (KAFKA-17754), so an id whose commit may have
        // been sent twice gets a new epoch. librdkafka's back-off before a resend is jittered by at most a fifth.
        let soonest_resend =
            self.millis("retry.backoff.ms").min(self.millis("retry.backoff.max.ms")).mul_f32(0.8);
        if started.elapsed() >= soonest_resend {
            self.producer = native::pipelining_producer(&self.config, &self.settings)?;
            self.initialise()?;
        }
        Ok(())
    }

    fn number(&self, setting: &str) -> u64 {
        self.settings.get(setting).and_then(|number| number.parse().ok()).unwrap_or_default()
    }

    fn millis(&self, setting: &str) -> Duration {
        Duration::from_millis(self.number(setting))
    }

    /// In rounds of one request per partition. librdkafka would wait for the answer before a partition's second
    /// request anyway, and would spin meanwhile.
    fn send_events(&self, batch: &Batch) -> Result<(), Failure> {
        let request_bytes = self.number("batch.size") as usize;
        let mut lanes: Vec<_> = batch.lanes().map(|lane| (lane.peekable(), 0)).collect();
        loop {
            // One event of each goes ahead, so that all partitions join the transaction in one request.
            for (lane, queued) in &mut lanes {
                *queued = lane.next().map_or(Ok(0), |event| self.send_event(&event))?;
            }
            for (lane, queued) in &mut lanes {
                while let Some(event) = lane.next_if(|event| *queued + wire_bytes(event) <= request_bytes) {
                    *queued += self.send_event(&event)?;
                }
            }
            lanes.retain_mut(|(lane, _)| lane.peek().is_some());
            if lanes.is_empty() {
                return Ok(());
            }
            self.flush()?;
        }
    }

    /// Gives its [`wire_bytes`].
    fn send_event(&self, event: &Outgoing) -> Result<usize, Failure> {
        let mut headers = OwnedHeaders::new_with_capacity(10);
        for (name, value) in event.headers() {
            headers = headers.insert(Header { key: str::from_utf8(name).unwrap_or_default(), value });
        }
        self.send(BaseRecord {
            key: event.key,
            payload: event.value,
            timestamp: Some(event.commit_time / 1000),
            headers: Some(headers),
            ..BaseRecord::to(event.topic).partition(event.partition)
        })?;
        Ok(wire_bytes(event))
    }

    fn send_notes(&self, batch: &Batch) -> Result<(), Failure> {
        batch
            .notes
            .iter()
            .try_for_each(|note| self.send_own(&self.held_topic, &note.key, note.value.as_deref()))
    }

    fn send_checkpoint(&self, checkpoint: &[u8]) -> Result<(), Failure> {
        self.send_own(&self.checkpoint_topic, checkpoints::KEY, Some(checkpoint))
    }

    fn send_own(&self, topic: &str, key: &str, payload: Option<&[u8]>) -> Result<(), Failure> {
        self.send(BaseRecord { payload, ..BaseRecord::to(topic).partition(0).key(key.as_bytes()) })
    }

    /// A refused send does not poison its transaction, so ignoring one would lose an event.
    fn send(&self, mut record: BaseRecord<'_, [u8], [u8]>) -> Result<(), Failure> {
        crash::point("before_send");
        while let Err((cause, unsent)) = self.producer.send(record) {
            if cause.rdkafka_error_code() != Some(Code::QueueFull) || self.producer.in_flight_count() == 0 {
                return Err(self.failure(&format!("send to `{}`", unsent.topic), &cause));
            }
            self.flush()?;
            record = unsent;
        }
        crash::point("after_send");
        Ok(())
    }

    fn flush(&self) -> Result<(), Failure> {
        if native::flush(&self.producer, self.millis("transaction.timeout.ms"))
            && self.producer.context().undelivered().is_none()
        {
            return Ok(());
        }
        Err(self.failure("deliver a batch", &KafkaError::Flush(Code::MessageTimedOut)))
    }

    fn failure(&self, doing: &str, cause: &KafkaError) -> Failure {
        let context = self.producer.context();
        let code = context.undelivered().or(cause.rdkafka_error_code());
        let is_rejection = matches!(
            code,
            Some(
                Code::MessageSizeTooLarge
                    | Code::MessageBatchTooLarge
                    | Code::InvalidRecord
                    | Code::InvalidDifferentRecord
                    | Code::InvalidTimestamp
                    | Code::PolicyViolation
            )
        );
        let cause = context.undelivered().map_or_else(|| cause.to_string(), |code| code.to_string());
        Failure { error: context.unavailable(doing, &cause), rejection: is_rejection.then_some(cause) }
    }
}

/// At least what the event takes in a request, before compression.
fn wire_bytes(event: &Outgoing) -> usize {
    const LENGTHS_AND_DELTAS: usize = 36;
    event.bytes() + LENGTHS_AND_DELTAS
}

fn producer_settings(config: &Config, smallest_limit: Option<usize>) -> Result<ClientConfig> {
    let defaults = [
        ("enable.idempotence", "true"),
        ("compression.type", "lz4"),
        // Every batch ends in a flush, so this only keeps librdkafka from sending it in crumbs.
        ("linger.ms", "100"),
        ("batch.num.messages", "1000000"),
        // Delivered records are then freed where they are, and a flush ends without waiting for another thread.
        ("delivery.report.only.error", "true"),
        ("transaction.timeout.ms", "30000"),
        ("retry.backoff.ms", "250"),
        ("retry.backoff.max.ms", "1000"),
    ];
    let mut settings = settings::build(config, &defaults)?;
    // The broker holds a whole request against the topic's limit, and librdkafka does not split one.
    let wanted = settings.get("batch.size").and_then(|bytes| bytes.parse().ok()).unwrap_or(PRODUCE_BYTES);
    settings.set(
        "batch.size",
        wanted.min(smallest_limit.map_or(usize::MAX, |limit| limit / 10 * 9)).max(1).to_string(),
    );
    if config.kafka.delivery == Delivery::AtLeastOnce {
        match settings.get("enable.idempotence") {
            Some("true") => settings.set("enable.gapless.guarantee", "true"),
            _ => settings.set("max.in.flight", "1"),
        };
    }
    Ok(settings)
}
