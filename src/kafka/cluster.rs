//! Topics and their offsets. Nothing here fences the relay.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use rdkafka::{Offset, TopicPartitionList, error::RDKafkaErrorCode as Code, producer::Producer as _};

use super::{
    acl, admin,
    client::{PATIENCE, Producer},
    settings,
};
use crate::{
    batch::{TopicInfo, TopicState},
    config::Config,
    error::{Error, Result},
};

/// Longer than a dead producer's transaction can stay open with Kafka's default time-out.
const OPEN_TRANSACTION_PATIENCE: Duration = Duration::from_secs(90);

/// How long the stream waits for a topic that the broker may be creating.
const AUTO_CREATION_PATIENCE: Duration = Duration::from_secs(2);

/// Each request waits for the controller's log, and one may create only so many partitions.
const TOPICS_PER_REQUEST: usize = 20;

#[derive(Clone)]
pub struct Cluster {
    pub(super) config: Arc<Config>,
    pub(super) client: Arc<Producer>,
    /// For a topic to be created by itself, so this cluster probably creates none.
    has_waited_in_vain: Arc<AtomicBool>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NewTopic {
    pub name: String,
    /// `None` takes the broker's default.
    pub partitions: Option<u32>,
    pub settings: &'static [(&'static str, &'static str)],
}

impl NewTopic {
    /// The checkpoint topic and the held topic. Only closed segments are compacted, hence small ones.
    pub fn own(config: &Config) -> [Self; 2] {
        let settings = &[("cleanup.policy", "compact"), ("segment.bytes", "52428800")];
        [config.checkpoint_topic(), config.held_topic()].map(|name| Self {
            name,
            partitions: Some(1),
            settings,
        })
    }

    /// How an administrator creates it.
    pub fn command(&self, config: &Config) -> String {
        let partitions = self.partitions.map(|count| format!(" --partitions {count}")).unwrap_or_default();
        let settings: String =
            self.settings.iter().map(|(name, value)| format!(" --config {name}={value}")).collect();
        format!(
            "{} --create --topic {}{partitions}{settings}",
            acl::tool(config, "kafka-topics.sh"),
            self.name
        )
    }
}

/// The offsets `from..to` of one partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span {
    pub partition: i32,
    pub from: i64,
    pub to: i64,
}

impl Cluster {
    /// Connects on first use.
    pub fn new(config: &Arc<Config>) -> Result<Self> {
        let mut settings = settings::build(config, &[("linger.ms", "0"), ("compression.type", "lz4")])?;
        settings.set("batch.size", "200000").set("max.in.flight", "1");
        let client = Arc::new(Producer::new(config, &settings)?);
        Ok(Self { config: config.clone(), client, has_waited_in_vain: Arc::default() })
    }

    pub fn config(&self) -> &Arc<Config> {
        &self.config
    }

    fn unavailable(&self, doing: impl AsRef<str>) -> impl FnOnce(admin::Refusal) -> Error {
        move |(_, words)| self.client.context().unavailable(doing.as_ref(), words)
    }

    pub fn describe(&self, names: impl IntoIterator<Item = String>) -> Result<BTreeMap<String, TopicState>> {
        let mut states: BTreeMap<_, _> = names.into_iter().map(|name| (name, TopicState::Missing)).collect();
        let names: Vec<_> = states.keys().cloned().collect();
        if names.is_empty() {
            return Ok(states);
        }
        let mut found = BTreeMap::new();
        for (name, outcome) in
            admin::describe_topics(&self.client, &names).map_err(self.unavailable("describe topics"))?
        {
            match outcome {
                Ok(info) => drop(found.insert(name, info)),
                Err(Code::UnknownTopicOrPartition | Code::InvalidTopic) => {}
                Err(Code::TopicAuthorizationFailed) => drop(states.insert(name, TopicState::Forbidden)),
                Err(code) => {
                    return Err(self.client.context().unavailable(&format!("describe `{name}`"), code));
                }
            }
        }
        let names: Vec<_> = found.keys().cloned().collect();
        if !names.is_empty() {
            let all = match admin::topic_settings(&self.client, &names) {
                Err((Code::UnsupportedFeature | Code::UnsupportedVersion, _)) => Vec::new(),
                outcome => outcome.map_err(self.unavailable("read topic settings"))?,
            };
            for (name, mut settings) in all {
                settings.retain(|setting, _| SETTINGS_OF_INTEREST.contains(&setting.as_str()));
                found.entry(name).and_modify(|info: &mut TopicInfo| info.settings = settings);
            }
        }
        states.extend(found.into_iter().map(|(name, info)| (name, TopicState::Ready(info))));
        Ok(states)
    }

    pub fn describe_one(&self, name: &str) -> Result<TopicState> {
        Ok(self.describe([name.to_owned()])?.remove(name).unwrap_or(TopicState::Missing))
    }

    /// Describes a topic after asking for it as Java's producer does, which creates it where the broker is set to.
    pub fn ask_for(&self, name: &str) -> Result<TopicState> {
        let mut state = self.describe_one(name)?;
        if state != TopicState::Missing {
            return Ok(state);
        }
        let settings = settings::build(&self.config, &[("allow.auto.create.topics", "true")])?;
        Producer::new(&self.config, &settings)?
            .client()
            .fetch_metadata(Some(name), PATIENCE)
            .map_err(|cause| self.client.context().unavailable(&format!("ask for `{name}`"), cause))?;
        // The answer is the same whether or not the broker has begun to create it. A topic that comes too late
        // is found while its events are held.
        let deadline = Instant::now() + AUTO_CREATION_PATIENCE;
        while state == TopicState::Missing
            && !self.has_waited_in_vain.fetch_or(Instant::now() > deadline, Ordering::Relaxed)
        {
            std::thread::sleep(Duration::from_millis(20));
            state = self.describe_one(name)?;
        }
        Ok(state)
    }

    /// Creates those that are missing, waits until they can be seen, and returns their names.
    pub fn create_missing(&self, topics: &[NewTopic]) -> Result<Vec<String>> {
        let states = self.describe(topics.iter().map(|topic| topic.name.clone()))?;
        let missing: Vec<_> = topics
            .iter()
            .filter(|topic| !matches!(states.get(&topic.name), Some(TopicState::Ready(_))))
            .collect();
        for some in missing.chunks(TOPICS_PER_REQUEST) {
            let outcomes = admin::create_topics(&self.client, some);
            for (name, outcome) in outcomes.map_err(|refusal| self.not_done("create topics", refusal))? {
                match outcome {
                    Ok(()) | Err((Code::TopicAlreadyExists, _)) => {}
                    Err(refusal) => return Err(self.not_done(&format!("create the topic `{name}`"), refusal)),
                }
            }
        }
        let created: Vec<_> = missing.into_iter().map(|topic| topic.name.clone()).collect();
        self.wait(PATIENCE, "see the new topics", || {
            Ok(self.describe(created.clone())?.values().all(|state| matches!(state, TopicState::Ready(_))))
        })?;
        Ok(created)
    }

    /// Whether it existed.
    pub fn delete(&self, name: &str) -> Result<bool> {
        match admin::delete_topic(&self.client, name) {
            Ok(()) => Ok(true),
            Err((Code::UnknownTopicOrPartition, _)) => Ok(false),
            Err(refusal) => Err(self.not_done(&format!("delete the topic `{name}`"), refusal)),
        }
    }

    fn not_done(&self, doing: &str, (code, words): admin::Refusal) -> Error {
        // librdkafka's own codes are negative; a positive one is the broker's answer.
        if (code as i32) < 0 || code == Code::RequestTimedOut {
            return self.client.context().unavailable(doing, words);
        }
        Error::usage(
            format!("Kafka refused to {doing}: {words}"),
            "have an administrator do it; `outboxd setup --print` lists the topics, their settings and the ACLs",
        )
    }

    fn offsets(
        &self,
        topic: &str,
        partitions: u32,
        query: Offset,
        committed: bool,
    ) -> Result<BTreeMap<i32, i64>> {
        let doing = format!("find offsets in `{topic}`");
        let mut queries = TopicPartitionList::new();
        for partition in 0..partitions as i32 {
            queries
                .add_partition_offset(topic, partition, query)
                .map_err(|cause| self.client.context().unavailable(&doing, cause))?;
        }
        // A new topic, or one that has just changed leaders, answers with an error for a moment.
        let deadline = Instant::now() + PATIENCE;
        loop {
            match admin::list_offsets(&self.client, &queries, committed) {
                Err((code, _)) if code != Code::TopicAuthorizationFailed && Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(50));
                }
                outcome => return outcome.map_err(self.unavailable(doing)),
            }
        }
    }

    fn spans(&self, topic: &str, partitions: u32, committed: bool) -> Result<Vec<Span>> {
        let starts = self.offsets(topic, partitions, Offset::Beginning, false)?;
        let ends = self.offsets(topic, partitions, Offset::End, committed)?;
        Ok(starts
            .into_iter()
            .zip(ends)
            .map(|((partition, from), (_, to))| Span { partition, from, to })
            .collect())
    }

    /// What can be read now. A transaction that is open hides everything after its first record.
    pub fn readable(&self, topic: &str, partitions: u32) -> Result<Vec<Span>> {
        self.spans(topic, partitions, true)
    }

    /// Each partition to its true end: waits until every transaction that is open now has been decided.
    pub fn settled(&self, topic: &str, partitions: u32) -> Result<Vec<Span>> {
        let spans = self.spans(topic, partitions, false)?;
        self.wait(OPEN_TRANSACTION_PATIENCE, &format!("read past an open transaction in `{topic}`"), || {
            let stable = self.offsets(topic, partitions, Offset::End, true)?;
            Ok(spans.iter().all(|span| stable.get(&span.partition).is_some_and(|&stable| stable >= span.to)))
        })?;
        Ok(spans)
    }

    /// Starts each of a topic's spans at its first record whose timestamp is at or after `millis`, or else at its end.
    pub fn since(&self, topic: &str, mut spans: Vec<Span>, millis: i64) -> Result<Vec<Span>> {
        let starts = self.offsets(topic, spans.len() as u32, Offset::Offset(millis.max(0)), true)?;
        for span in &mut spans {
            let start = starts.get(&span.partition).filter(|&&start| (0..span.to).contains(&start));
            span.from = start.copied().unwrap_or(span.to);
        }
        Ok(spans)
    }

    fn wait(&self, patience: Duration, doing: &str, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
        let started = Instant::now();
        while !is_done()? {
            if started.elapsed() > patience {
                return Err(self.client.context().unavailable(doing, format!("gave up after {patience:?}")));
            }
            std::thread::sleep(
                (started.elapsed() / 4).clamp(Duration::from_millis(2), Duration::from_millis(250)),
            );
        }
        Ok(())
    }
}

const SETTINGS_OF_INTEREST: [&str; 8] = [
    "cleanup.policy",
    "delete.retention.ms",
    "max.message.bytes",
    "message.timestamp.type",
    "min.insync.replicas",
    "retention.ms",
    "segment.bytes",
    "unclean.leader.election.enable",
];
