//! What a relay needs in Postgres and Kafka, for `setup` to create or an administrator to read.

use std::fmt;

use serde::Serialize;

use crate::{
    checkpoint::Checkpoint,
    config::Config,
    contract::Contracts,
    error::{Error, Result},
    kafka::{Acl, Cluster, NewTopic, blocking},
    postgres,
    relay::outlet::Outlet,
};

/// The relay's own topics, then those of the contracts and of `[topics]`.
pub fn topics(config: &Config, contracts: &Contracts) -> Vec<NewTopic> {
    let counts = config.partition_counts();
    let mut names = contracts.topics(config);
    names.extend(counts.keys().cloned());
    let events = names.into_iter().map(|name| NewTopic {
        partitions: counts.get(&name).copied(),
        name,
        settings: &[],
    });
    NewTopic::own(config).into_iter().chain(events).collect()
}

/// Fences, and commits a relay's first checkpoint. `expected` is the one on which the decision to do so rests.
pub(super) async fn record_first(
    cluster: &Cluster,
    expected: Option<Checkpoint>,
    first: Checkpoint,
) -> Result<Outlet> {
    let cluster = cluster.clone();
    blocking(move || match Outlet::fence(&cluster, Default::default(), Default::default())? {
        (outlet, found) if found == expected => outlet.record(&first).map(|()| outlet),
        _ => Err(raced()),
    })
    .await
}

pub(super) fn raced() -> Error {
    Error::unavailable("another `outboxd setup` of this name is at work", "run it again")
}

/// As text, a script for `psql` with the Kafka commands in comments.
#[derive(Serialize)]
pub struct Instructions {
    sql: String,
    topics: Vec<String>,
    acls: Vec<String>,
}

impl Instructions {
    pub fn new(config: &Config) -> Result<Self> {
        let contracts = Contracts::load(config)?;
        Ok(Self {
            sql: postgres::setup_sql(config)?,
            topics: topics(config, &contracts).iter().map(|topic| topic.command(config)).collect(),
            acls: Acl::needed(config, &contracts.topics(config))
                .iter()
                .map(|acl| acl.command(config))
                .collect(),
        })
    }
}

impl fmt::Display for Instructions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n-- Kafka topics:", self.sql)?;
        self.topics.iter().try_for_each(|command| writeln!(f, "--   {command}"))?;
        writeln!(
            f,
            "\n-- Kafka ACLs. The relay needs no consumer group. Read on event topics is for tail, audit and recover."
        )?;
        self.acls.iter().try_for_each(|command| writeln!(f, "--   {command}"))?;
        write!(f, "\n-- Then run `outboxd setup`, which creates the slot and the first checkpoint.")
    }
}
