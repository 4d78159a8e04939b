//! Reads the checkpoint topic. Writing is the ring's job.

use super::{Cluster, Reader, Span, acl::alter_command};
use crate::{
    batch::TopicState,
    checkpoint::{Checkpoint, Phase},
    config::Delivery,
    error::{Error, Refusal, Result},
    stored,
};

pub(super) const KEY: &str = "checkpoint";

/// Offsets read at first; the window doubles until it holds a checkpoint.
const FIRST_WINDOW: i64 = 64;

/// A recent checkpoint, without waiting for a transaction that is open. Not a position to resume from.
pub fn peek(cluster: &Cluster) -> Result<Option<Checkpoint>> {
    read(cluster, Cluster::readable)
}

/// The last checkpoint. Once the ring has been fenced, no later one can appear.
pub fn latest(cluster: &Cluster) -> Result<Option<Checkpoint>> {
    read(cluster, Cluster::settled)
}

/// Waits for an open transaction only where its outcome matters: one that a killed relay left stays open until it
/// times out, and `setup` often runs just before that relay's successor. What `setup` starts, it checks once fenced.
pub fn for_setup(cluster: &Cluster, has_slot: bool) -> Result<Option<Checkpoint>> {
    match peek(cluster)? {
        Some(checkpoint) if checkpoint.phase != Phase::Starting => Ok(Some(checkpoint)),
        None if !has_slot => Ok(None),
        _ => latest(cluster),
    }
}

/// The last checkpoint written before this time, unless it has been compacted away. Only for statistics.
pub fn as_of(cluster: &Cluster, millis: i64) -> Result<Option<Checkpoint>> {
    read(cluster, |cluster, topic, partitions| {
        let whole = cluster.readable(topic, partitions)?;
        let later = cluster.since(topic, whole.clone(), millis)?;
        Ok(whole.into_iter().zip(later).map(|(whole, later)| Span { to: later.from, ..whole }).collect())
    })
}

/// Whether one of the relay's own topics exists. One that could lose or reorder records is refused.
pub(super) fn own_topic_exists(cluster: &Cluster, topic: &str) -> Result<bool> {
    let unsafe_setting = |cause: String, fix: String| Err(Error::refused(Refusal::UnsafeSetting, cause, fix));
    match cluster.describe_one(topic)? {
        TopicState::Missing => Ok(false),
        TopicState::Ready(info) if info.partitions != 1 => unsafe_setting(
            format!(
                "the topic `{topic}` has {} partitions, but its records are ordered only within one",
                info.partitions
            ),
            "create it again with one partition and cleanup.policy=compact, then run `outboxd recover`"
                .into(),
        ),
        TopicState::Ready(info) if info.cleans_up_by("delete") => unsafe_setting(
            format!("the topic `{topic}` deletes old records, and with them what the relay must remember"),
            alter_command(&cluster.config, topic, "cleanup.policy=compact"),
        ),
        TopicState::Ready(info) if info.can_read != Some(false) => Ok(true),
        TopicState::Ready(_) | TopicState::Forbidden => Err(Error::usage(
            format!("Kafka does not let this user read the topic `{topic}`"),
            "grant the ACLs that `outboxd setup --print` lists; `outboxd doctor` names those that are missing",
        )),
    }
}

fn read(
    cluster: &Cluster,
    spans: impl FnOnce(&Cluster, &str, u32) -> Result<Vec<Span>>,
) -> Result<Option<Checkpoint>> {
    let topic = cluster.config.checkpoint_topic();
    let reader = Reader::new(&cluster.config, &topic)?;
    if !own_topic_exists(cluster, &topic)? {
        return Ok(None);
    }
    let Some(mut unread) = spans(cluster, &topic, 1)?.pop() else { return Ok(None) };
    let mut window = FIRST_WINDOW;
    let mut found: Option<Checkpoint> = None;
    while found.is_none() && unread.from < unread.to {
        let from = unread.from.max(unread.to - window);
        reader.seek(&[Span { from, ..unread }])?;
        while let Some(message) = reader.next()? {
            let what = format!("the checkpoint at offset {} of `{topic}`", message.offset());
            let checkpoint: Checkpoint = stored::decode(&what, message.value().unwrap_or_default())?;
            // Without transactions nothing fences a deposed leader, which may write an old checkpoint late.
            let is_late = cluster.config.kafka.delivery == Delivery::AtLeastOnce
                && found.as_ref().is_some_and(|found| found.progress() > checkpoint.progress());
            if !is_late {
                found = Some(checkpoint);
            }
        }
        unread.to = from;
        window *= 2;
    }
    Ok(found)
}
