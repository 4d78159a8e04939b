//! Retires a relay. The outbox table and the events' topics are never touched.

use std::{fmt, sync::Arc};

use indicatif::BinaryBytes;
use serde::Serialize;

use crate::{
    batch::TopicState,
    checkpoint::Source,
    config::Config,
    error::{Error, Refusal, Result},
    kafka::{Cluster, HeldLog, blocking, checkpoints},
    postgres::{Database, Replication},
};

#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// False when this is only the plan.
    pub done: bool,
    pub removed: Vec<String>,
    pub kept: Vec<String>,
}

/// Postgres comes first, so that a full disk can be relieved while Kafka is down.
pub async fn teardown(config: Config, act: bool) -> Result<Report> {
    let config = Arc::new(config);
    let mut report = Report { done: act, ..Report::default() };
    let database = Database::connect(&config).await?;
    let source = Source::of(&Replication::connect(&config).await?.server().await?, &config.slot());
    if let Some(slot) = database.slot().await? {
        if let Some(pid) = slot.active_pid {
            return Err(Error::refused(
                Refusal::UnsafeSetting,
                format!("the slot `{}` is in use by Postgres process {pid}", config.slot()),
                "stop the relay and its standbys first",
            ));
        }
        if act {
            database.drop_slot().await?;
        }
        report.removed.push(format!(
            "slot {}, which keeps {} of WAL",
            config.slot(),
            BinaryBytes(slot.retained_bytes)
        ));
    }
    // One that the user named may serve others too.
    if config.postgres.publication.is_some() {
        report
            .kept
            .push(format!("publication {}, since postgres.publication names it", config.publication()));
    } else if database.has_publication().await? {
        if act {
            database.drop_publication().await?;
        }
        report.removed.push(format!("publication {}", config.publication()));
    }
    let in_kafka = async {
        let cluster = Cluster::reach(&config).await?;
        blocking(move || remove_topics(&cluster, &source, &mut report).map(|()| report)).await
    };
    match in_kafka.await {
        Err(error) if act => {
            Err(Error { message: format!("the slot is gone, but {}", error.message), ..error })
        }
        outcome => outcome,
    }
}

fn remove_topics(cluster: &Cluster, source: &Source, report: &mut Report) -> Result<()> {
    let (checkpoint_topic, held_topic) = (cluster.config().checkpoint_topic(), cluster.config().held_topic());
    // On a clone, the topics still belong to the real database's relay.
    if checkpoints::peek(cluster)?.is_some_and(|checkpoint| {
        !checkpoint.source.is_same_database(source) || checkpoint.source.timeline > source.timeline
    }) {
        report
            .kept
            .push(format!("topics {checkpoint_topic} and {held_topic}, which belong to another database"));
        return Ok(());
    }
    for topic in [checkpoint_topic, held_topic.clone()] {
        if cluster.describe_one(&topic)? == TopicState::Missing {
            continue;
        }
        if topic == held_topic {
            let mut log = HeldLog::open(cluster)?;
            log.catch_up(|_, _| {})?;
            if let held @ 1.. = log.ledger().entries().len() {
                report
                    .kept
                    .push(format!("topic {topic}, which holds {held} events that were never published"));
                continue;
            }
        }
        if !report.done || cluster.delete(&topic)? {
            report.removed.push(format!("topic {topic}"));
        }
    }
    Ok(())
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (removed, kept) = if self.done { ("removed", "kept") } else { ("would remove", "would keep") };
        self.removed.iter().try_for_each(|thing| writeln!(f, "{removed} {thing}"))?;
        self.kept.iter().try_for_each(|thing| writeln!(f, "{kept} {thing}"))?;
        write!(f, "{kept} the outbox table and the events' topics")
    }
}
