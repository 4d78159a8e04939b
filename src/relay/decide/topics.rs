//! Places records on partitions.
//!
//! A key keeps its partition: the count in the checkpoint stays in use when a topic grows, until the user sets
//! the new one under `[topics]`.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    batch::{TopicInfo, TopicState},
    config::Partitioner,
    event::{Cause, Fault, Record},
};

/// A record batch's header, and a record's lengths and deltas.
const RECORD_OVERHEAD: usize = 128;

/// A key's partition is this, modulo the count in use.
pub fn key_hash(partitioner: Partitioner, key: &[u8]) -> u32 {
    match partitioner {
        Partitioner::Murmur2 => murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7FFF_FFFF,
        Partitioner::Crc32 => crc32fast::hash(key),
    }
}

pub struct Topics {
    partitioner: Partitioner,
    configured: BTreeMap<String, u32>,
    known: BTreeMap<String, Result<Usable, Fault>>,
}

#[derive(PartialEq)]
struct Usable {
    name: Arc<str>,
    partitions: u32,
    live_partitions: u32,
    max_bytes: usize,
    needs_key: bool,
}

impl Topics {
    pub fn new(partitioner: Partitioner, configured: BTreeMap<String, u32>) -> Self {
        Self { partitioner, configured, known: BTreeMap::new() }
    }

    /// Takes in what the cluster says, and keeps the count to use in `recorded`. Tells whether that was news.
    pub fn learn(&mut self, name: &str, state: &TopicState, recorded: &mut BTreeMap<String, u32>) -> bool {
        let usable = match state {
            TopicState::Missing => Err("does not exist; create it, or run `outboxd setup`".into()),
            TopicState::Ready(info) if info.can_write != Some(false) => self.usable(name, info, recorded),
            TopicState::Ready(_) | TopicState::Forbidden => {
                Err("may not be written by this user; grant Write on it".into())
            }
        };
        let usable = usable.map_err(|cause| Fault::new(Cause::Topic, format!("the topic `{name}` {cause}")));
        let is_news = self.known.get(name) != Some(&usable);
        self.known.insert(name.to_owned(), usable);
        is_news
    }

    fn usable(
        &self,
        name: &str,
        info: &TopicInfo,
        recorded: &mut BTreeMap<String, u32>,
    ) -> Result<Usable, String> {
        let live = info.partitions;
        let (configured, in_use) = (self.configured.get(name).copied(), recorded.get(name).copied());
        // A count that was set ahead of growing the topic takes effect once the topic has grown.
        let partitions = configured.filter(|&count| count <= live).or(in_use).or(configured).unwrap_or(live);
        if !(1..=live).contains(&partitions) {
            return Err(format!(
                "has {live} partitions, but keys are placed on {partitions}; add partitions, or set the count under [topics]"
            ));
        }
        recorded.insert(name.to_owned(), partitions);
        Ok(Usable {
            name: name.into(),
            partitions,
            live_partitions: live,
            max_bytes: info.max_bytes().unwrap_or(usize::MAX),
            needs_key: info.cleans_up_by("compact"),
        })
    }

    /// `None` if the topic has not been learnt yet. Records without a key go where `spread` says.
    pub fn place(&self, record: &Record, spread: u32) -> Option<Result<(Arc<str>, i32), Fault>> {
        let topic = match self.known.get(&record.topic)? {
            Ok(topic) => topic,
            Err(fault) => return Some(Err(fault.clone())),
        };
        let bytes = record.bytes() + RECORD_OVERHEAD;
        if bytes > topic.max_bytes {
            let message = format!(
                "the event takes {bytes} bytes, and the topic `{}` allows {}; raise its max.message.bytes",
                topic.name, topic.max_bytes
            );
            return Some(Err(Fault::new(Cause::TooLarge, message)));
        }
        let hash = match (record.key.get(), self.partitioner) {
            (None, _) if topic.needs_key => {
                let message = format!("the topic `{}` is compacted, and the event has no key", topic.name);
                return Some(Err(Fault::new(Cause::Topic, message)));
            }
            (None, _) => spread,
            (Some(key), partitioner) => key_hash(partitioner, key),
        };
        Some(Ok((topic.name.clone(), (hash % topic.partitions) as i32)))
    }

    pub fn names(&self) -> impl Iterator<Item = String> {
        self.known.keys().cloned()
    }

    /// Topics with partitions that no key is placed on: the name, the count in use and the live count.
    pub fn grown(&self) -> impl Iterator<Item = (&str, u32, u32)> {
        let grown = self.known.values().flatten().filter(|topic| topic.live_partitions > topic.partitions);
        grown.map(|topic| (&*topic.name, topic.partitions, topic.live_partitions))
    }
}
