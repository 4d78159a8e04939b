//! The producers, which take turns: one transactional id would wait 20 ms for its last transaction to complete.
//!
//! [`Turns`] has the order. A ring that has failed is dropped: only the checkpoint in Kafka can say what became
//! of its last batch.

use std::{
    ops::Range,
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
    Acl, Turns, checkpoints,
    client::{PATIENCE, Producer},
    native, settings,
};
use crate::{
    batch::{Batch, Failure, Sealed},
    config::{Config, Delivery},
    crash,
    error::{Error, Result},
    stored,
};

pub const RING_SIZE: usize = 8;

/// The most that librdkafka may put in one partition's request, unless a topic allows less.
const PRODUCE_BYTES: usize = 1_000_000;

/// A batch up to this load is queued in less time than librdkafka's main thread takes to wake.
const QUICKLY_QUEUED_LOAD: usize = 32;

pub struct Ring {
    config: Arc<Config>,
    settings: ClientConfig,
    producers: Vec<Producer>,
    turns: Turns,
    checkpoint_topic: String,
    held_topic: String,
}

impl Ring {
    /// Takes over from every earlier relay of this name. `smallest_limit` is the least `max.message.bytes` among
    /// the topics to be written. In at-least-once mode there is one producer, and nothing is fenced.
    pub fn fence(config: &Arc<Config>, ids: usize, smallest_limit: Option<usize>) -> Result<Self> {
        let mut ring = Self {
            config: config.clone(),
            settings: producer_settings(config, smallest_limit)?,
            producers: Vec::new(),
            turns: Turns::new(ids.max(RING_SIZE)),
            checkpoint_topic: config.checkpoint_topic(),
            held_topic: config.held_topic(),
        };
        if !ring.is_transactional() {
            ring.producers.push(Producer::new(config, &ring.settings)?);
            return Ok(ring);
        }
        ring.producers = (0..ids.max(RING_SIZE)).map(|id| ring.producer(id)).collect::<Result<_>>()?;
        for round in ring.turns.fencing_rounds() {
            ring.initialise_all(round)?;
            crash::point("while_fencing");
        }
        Ok(ring)
    }

    fn initialise_all(&self, ids: Range<usize>) -> Result<()> {
        std::thread::scope(|scope| {
            let threads: Vec<_> = ids.map(|id| scope.spawn(move || self.initialise(id))).collect();
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    }

    /// Whether this ring has fenced all of `ids` ids, or has no need to.
    pub fn covers(&self, ids: usize) -> bool {
        !self.is_transactional() || ids <= self.producers.len()
    }

    /// The quickest of a few trivial requests.
    pub fn round_trip(&self) -> Duration {
        let time = |_| {
            let started = Instant::now();
            self.current().client().fetch_metadata(Some(&self.checkpoint_topic), PATIENCE).ok()?;
            Some(started.elapsed())
        };
        (0..3).map_while(time).min().unwrap_or_default()
    }

    fn is_transactional(&self) -> bool {
        self.config.kafka.delivery == Delivery::ExactlyOnce
    }

    fn producer(&self, id: usize) -> Result<Producer> {
        Producer::new(
            &self.config,
            self.settings.clone().set("transactional.id", self.config.transactional_id(id)),
        )
    }

    fn initialise(&self, id: usize) -> Result<()> {
        initialise(&self.config, &self.producers[id], &self.config.transactional_id(id))
    }

    /// Makes the batch and its checkpoint durable. `may_show` is asked as late as possible before anything
    /// becomes visible to consumers. After an error the ring must not be used again.
    pub(super) fn publish(
        &mut self,
        sealed: &Sealed,
        may_show: impl FnOnce() -> bool,
    ) -> Result<(), Failure> {
        let withdrawn = || Failure::from(Error::unavailable("the batch was withdrawn", ""));
        if !self.is_transactional() {
            if !may_show() {
                return Err(withdrawn());
            }
            // Each step must be durable before the next claims it: a release before its tombstone, all before the checkpoint.
            self.send_events(&sealed.batch).and_then(|()| self.flush())?;
            self.send_notes(&sealed.batch).and_then(|()| self.flush())?;
            crash::point("before_commit");
            self.send_checkpoint(sealed).and_then(|()| self.flush())?;
            crash::point("after_commit");
            return Ok(());
        }
        if let Some(id) = self.turns.take_suspect() {
            self.producers[id] = self.producer(id)?;
            self.initialise(id)?;
        }
        self.current().begin_transaction().map_err(|cause| self.failure("begin a transaction", &cause))?;
        if sealed.batch.load <= QUICKLY_QUEUED_LOAD {
            native::register_partitions_soon(self.current());
        }
        // The checkpoint goes first so that its partition joins the transaction in the first request.
        let sent = self
            .send_checkpoint(sealed)
            .and_then(|()| self.send_events(&sealed.batch))
            .and_then(|()| self.send_notes(&sealed.batch))
            .and_then(|()| self.flush())
            .and_then(|()| if may_show() { Ok(()) } else { Err(withdrawn()) });
        if sent.is_err() {
            // Only so that consumers need not wait for the next leader or the time-out.
            let _ = self.current().abort_transaction(Duration::from_millis(500));
            return sent;
        }
        crash::point("before_commit");
        let started = Instant::now();
        self.current()
            .commit_transaction(self.millis("transaction.timeout.ms"))
            .map_err(|cause| self.failure("commit a transaction", &cause))?;
        crash::point("after_commit");
        // librdkafka's back-off before a resend is jittered by at most a fifth.
        let soonest_resend =
            self.millis("retry.backoff.ms").min(self.millis("retry.backoff.max.ms")).mul_f32(0.8);
        self.turns.committed(started.elapsed() >= soonest_resend);
        Ok(())
    }

    fn current(&self) -> &Producer {
        &self.producers[self.turns.current()]
    }

    fn millis(&self, setting: &str) -> Duration {
        Duration::from_millis(self.settings.get(setting).and_then(|ms| ms.parse().ok()).unwrap_or_default())
    }

    fn send_events(&self, batch: &Batch) -> Result<(), Failure> {
        for event in batch.events() {
            let mut headers = OwnedHeaders::new_with_capacity(12);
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
        }
        Ok(())
    }

    fn send_notes(&self, batch: &Batch) -> Result<(), Failure> {
        batch
            .notes
            .iter()
            .try_for_each(|note| self.send_own(&self.held_topic, &note.key, note.value.as_deref()))
    }

    fn send_checkpoint(&self, sealed: &Sealed) -> Result<(), Failure> {
        self.send_own(&self.checkpoint_topic, checkpoints::KEY, Some(&stored::encode(&sealed.checkpoint)))
    }

    fn send_own(&self, topic: &str, key: &str, payload: Option<&[u8]>) -> Result<(), Failure> {
        self.send(BaseRecord { payload, ..BaseRecord::to(topic).partition(0).key(key.as_bytes()) })
    }

    /// A refused send does not poison its transaction, so ignoring one would lose an event.
    fn send(&self, mut record: BaseRecord<'_, [u8], [u8]>) -> Result<(), Failure> {
        crash::point("before_send");
        while let Err((cause, unsent)) = self.current().send(record) {
            if cause.rdkafka_error_code() != Some(Code::QueueFull) || self.current().in_flight_count() == 0 {
                return Err(self.failure(&format!("send to `{}`", unsent.topic), &cause));
            }
            self.flush()?;
            record = unsent;
        }
        crash::point("after_send");
        Ok(())
    }

    fn flush(&self) -> Result<(), Failure> {
        if native::flush(self.current(), self.millis("transaction.timeout.ms"))
            && self.current().context().undelivered().is_none()
        {
            return Ok(());
        }
        Err(self.failure("deliver a batch", &KafkaError::Flush(Code::MessageTimedOut)))
    }

    fn failure(&self, doing: &str, cause: &KafkaError) -> Failure {
        let context = self.current().context();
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

/// Whether this user can use transactions, tried with an id that is in no ring.
pub(super) fn probe(config: &Config) -> Result<()> {
    let id = config.kafka_namespace() + "probe";
    let producer = Producer::new(config, producer_settings(config, None)?.set("transactional.id", &id))?;
    initialise(config, &producer, &id)
}

fn initialise(config: &Config, producer: &Producer, id: &str) -> Result<()> {
    const NO_TRANSACTIONS: &str =
        "if this service has no transactions, set kafka.delivery = \"at-least-once\"";
    // Asked for a producer id before it knows a broker, librdkafka sleeps for half a second.
    let _ = producer.client().fetch_metadata(Some(&config.checkpoint_topic()), PATIENCE);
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

fn producer_settings(config: &Config, smallest_limit: Option<usize>) -> Result<ClientConfig> {
    let defaults = [
        ("enable.idempotence", "true"),
        ("compression.type", "lz4"),
        // Every batch ends in a flush, so this only keeps librdkafka from sending it in crumbs.
        ("linger.ms", "100"),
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
