//! What is wrong with this cluster for a relay. Nothing here writes a record or fences an id of the ring.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use rdkafka::producer::Producer as _;

use super::{
    Acl, Cluster, NewTopic,
    acl::{DESCRIBE_CONFIGS, READ, WRITE, alter_command, tool},
    client::PATIENCE,
    writer::Writer,
};
use crate::{
    batch::{TopicInfo, TopicState},
    config::{Config, Delivery},
    error::{Error, Kind, Result},
    held::CHUNK_BYTES,
    report::Finding,
};

const ACL_MISSING: &str = "ACL_MISSING";

/// A chunk of a held event, with room for its key and framing.
const LEAST_HELD_BYTES: usize = CHUNK_BYTES + CHUNK_BYTES / 10;

/// What this user may not do.
#[derive(Default)]
pub struct Access {
    pub findings: Vec<Finding>,
    /// Whether the relay cannot work at all. A forbidden event topic only holds its own events.
    pub is_fatal: bool,
}

/// Kafka tells what may be done only with a topic that exists.
pub fn access(cluster: &Cluster, event_topics: &BTreeSet<String>) -> Result<Access> {
    let config = cluster.config();
    let own = [config.checkpoint_topic(), config.held_topic()];
    let mut access = Access::default();
    for (name, state) in cluster.describe(own.iter().chain(event_topics).cloned())? {
        let is_own = own.contains(&name);
        let lacking = lacking(&state);
        let (stops, consequence) = match (lacking.contains(&WRITE), lacking.contains(&READ)) {
            _ if lacking.is_empty() => continue,
            (true, _) | (_, true) if is_own => (true, "the relay cannot work"),
            (true, _) => (true, "its events are held"),
            (_, true) => (false, "tail, audit and recover fail"),
            _ => (false, "its settings and size limit cannot be checked"),
        };
        let message =
            format!("this user lacks {} on the topic `{name}`, so {consequence}", lacking.join(", "));
        let finding = if stops { Finding::error } else { Finding::warning };
        access.findings.push(finding(ACL_MISSING, message, Acl::topic(name, lacking).command(config)));
        access.is_fatal |= stops && is_own;
    }
    if config.kafka.delivery == Delivery::ExactlyOnce
        && let Some(finding) = transactions(config)?
    {
        access.findings.push(finding);
        access.is_fatal = true;
    }
    Ok(access)
}

fn lacking(state: &TopicState) -> Vec<&'static str> {
    let denied = match state {
        TopicState::Missing => [false; 3],
        TopicState::Forbidden => [true; 3],
        TopicState::Ready(info) => {
            [info.can_write == Some(false), info.can_read == Some(false), info.settings.is_empty()]
        }
    };
    [WRITE, READ, DESCRIBE_CONFIGS]
        .into_iter()
        .zip(denied)
        .filter_map(|(name, is)| is.then_some(name))
        .collect()
}

fn transactions(config: &Arc<Config>) -> Result<Option<Finding>> {
    // This id is in no ring, so trying it fences no relay.
    let probe = Writer::new(config, Some(config.kafka_namespace() + "probe"), None);
    match probe.and_then(|writer| writer.initialise()) {
        Ok(()) => Ok(None),
        Err(Error { kind: Kind::Usage, message, fix }) => {
            let is_grant = fix.starts_with(&Acl::transactions(config).command(config));
            Ok(Some(Finding::error(if is_grant { ACL_MISSING } else { "TRANSACTIONS" }, message, fix)))
        }
        Err(error) => Err(error),
    }
}

/// `wanted` are the relay's own topics and the events'. `in_use` is the checkpoint's partition count for each.
pub fn topics(
    cluster: &Cluster,
    wanted: &[NewTopic],
    in_use: &BTreeMap<String, u32>,
) -> Result<Vec<Finding>> {
    let config = cluster.config();
    let names = wanted.iter().map(|topic| &topic.name).chain(in_use.keys()).cloned();
    let own = NewTopic::own(config);
    let mut findings = Vec::new();
    for (name, state) in cluster.describe(names)? {
        let is_own = own.iter().any(|topic| topic.name == name);
        match (state, wanted.iter().find(|topic| topic.name == name)) {
            (TopicState::Ready(info), _) => {
                let metadata = cluster.client.client().fetch_metadata(Some(&name), PATIENCE);
                let metadata = metadata.map_err(|cause| {
                    cluster.client.context().unavailable(&format!("describe `{name}`"), cause)
                })?;
                let partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
                let replicas =
                    partitions.map(|partition| partition.replicas().len()).min().unwrap_or_default();
                let topic = Topic { config, name: &name, info };
                findings.extend(topic.durability(replicas, metadata.brokers().len()));
                findings.extend(match is_own {
                    true => Vec::from_iter(topic.size_limit()),
                    false => topic.for_events(in_use.get(&name).copied()),
                });
            }
            // Whether an own topic may be missing depends on the slot.
            (TopicState::Missing, Some(topic)) if !is_own => findings.push(Finding::error(
                "TOPIC_MISSING",
                format!("the topic `{name}` does not exist, so its events are held"),
                format!("outboxd setup  # or: {}", topic.command(config)),
            )),
            (TopicState::Missing | TopicState::Forbidden, _) => {}
        }
    }
    Ok(findings)
}

struct Topic<'a> {
    config: &'a Config,
    name: &'a str,
    info: TopicInfo,
}

impl Topic<'_> {
    fn has(&self, setting: &str, value: &str) -> bool {
        self.info.settings.get(setting).is_some_and(|is| is == value)
    }

    fn warning(&self, rule: &'static str, cause: &str, setting: &str) -> Finding {
        let fix = alter_command(self.config, self.name, setting);
        Finding::warning(rule, format!("the topic `{}` {cause}", self.name), fix)
    }

    fn durability(&self, replicas: usize, brokers: usize) -> Vec<Finding> {
        let mut findings = Vec::new();
        if replicas == 1 && brokers > 1 {
            findings.push(Finding::warning(
                "TOPIC_NOT_REPLICATED",
                format!(
                    "the topic `{}` has one replica, so one broker's disk holds its only copy",
                    self.name
                ),
                format!(
                    "{} --execute --reassignment-json-file FILE  # with more replicas for each partition",
                    tool(self.config, "kafka-reassign-partitions.sh")
                ),
            ));
        }
        if replicas >= 3 && self.has("min.insync.replicas", "1") {
            let cause = "can acknowledge a record that only one broker has";
            findings.push(self.warning("TOPIC_MIN_INSYNC", cause, "min.insync.replicas=2"));
        }
        if self.has("unclean.leader.election.enable", "true") {
            let cause = "lets a replica that lacks acknowledged records become its leader";
            findings.push(self.warning(
                "TOPIC_UNCLEAN_ELECTION",
                cause,
                "unclean.leader.election.enable=false",
            ));
        }
        findings
    }

    fn size_limit(&self) -> Option<Finding> {
        let limit = self.info.max_bytes().filter(|&limit| limit < LEAST_HELD_BYTES)?;
        let cause =
            format!("takes only {limit} bytes at a time, so a large record of the relay's own stops it");
        Some(self.warning("TOPIC_SIZE_LIMIT", &cause, "max.message.bytes=1048588"))
    }

    fn for_events(&self, in_use: Option<u32>) -> Vec<Finding> {
        let (name, live) = (self.name, self.info.partitions);
        let mut findings = Vec::new();
        if self.info.cleans_up_by("compact") {
            let cause = "is compacted, so a consumer that lags sees only the last event of each key";
            findings.push(self.warning("TOPIC_COMPACTED", cause, "cleanup.policy=delete"));
        }
        if self.has("message.timestamp.type", "LogAppendTime") {
            let cause = "replaces each event's commit time with the broker's clock";
            findings.push(self.warning("TOPIC_TIMESTAMPS", cause, "message.timestamp.type=CreateTime"));
        }
        match self.config.partition_counts().get(name).copied().or(in_use) {
            Some(count) if count > live => {
                let finding = if in_use.is_some_and(|in_use| in_use <= live) {
                    Finding::warning
                } else {
                    Finding::error
                };
                findings.push(finding(
                    "TOPIC_PARTITIONS",
                    format!("the topic `{name}` has {live} partitions, but keys are to be placed on {count}"),
                    format!(
                        "{} --alter --topic {name} --partitions {count}",
                        tool(self.config, "kafka-topics.sh")
                    ),
                ));
            }
            Some(count) if count < live => findings.push(Finding::warning(
                "TOPIC_GROWN",
                format!("the topic `{name}` has {live} partitions; keys stay on the first {count}"),
                format!(
                    "to move keys onto all of them, set partitions = {live} under [topics.\"{}\"]",
                    name.strip_prefix(&self.config.kafka.topic_prefix).unwrap_or(name)
                ),
            )),
            _ => {}
        }
        findings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durability_is_judged_by_what_the_cluster_could_give() {
        let config =
            Config::parse("name='a'\npostgres.url=''\nkafka.brokers='b'", "outboxd.toml".as_ref()).unwrap();
        for (replicas, brokers, in_sync, want) in [
            (1, 1, "1", None),
            (1, 3, "1", Some("TOPIC_NOT_REPLICATED")),
            (3, 3, "1", Some("TOPIC_MIN_INSYNC")),
            (3, 3, "2", None),
        ] {
            let settings = [("min.insync.replicas".to_owned(), in_sync.to_owned())].into();
            let topic =
                Topic { config: &config, name: "t", info: TopicInfo { settings, ..TopicInfo::default() } };
            assert_eq!(topic.durability(replicas, brokers).pop().map(|finding| finding.rule), want);
        }
    }
}
