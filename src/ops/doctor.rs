//! What is wrong, and the fix. It changes nothing and fences no relay, and a part that is down hides no other.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::Serialize;

use super::{
    provision,
    standing::{NOT_SET_UP, Standing, UNREACHABLE, noting},
};
use crate::{
    config::{Config, Outbox},
    contract::{self, Contracts, Router},
    error::{Refusal, Result},
    kafka::{Cluster, blocking, checks},
    postgres::Database,
    preflight,
    report::Finding,
};

/// What `setup` creates is no fault before it has run.
const CURED_BY_SETUP: [&str; 3] = ["TABLE_MISSING", "PUBLICATION_MISSING", "TOPIC_MISSING"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    Postgres,
    Contracts,
    Kafka,
    Registry,
    /// The slot and the checkpoint, held against each other.
    Relay,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Ok,
    Warnings,
    Errors,
    Unreachable,
    /// It rests on a part that failed.
    Unchecked,
}

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub parts: BTreeMap<Part, State>,
    pub findings: Vec<Located>,
}

#[derive(Debug, Serialize)]
pub struct Located {
    pub part: Part,
    #[serde(flatten)]
    pub finding: Finding,
}

pub async fn doctor(config: Config) -> Report {
    let config = Arc::new(config);
    let [mut in_postgres, mut in_contracts, mut in_kafka, mut in_registry] = [const { Vec::new() }; 4];
    let contracts = noting(&mut in_contracts, Contracts::load(&config)).map(Arc::new);
    let (database, cluster, registry) = tokio::join!(
        postgres(&config, contracts.as_deref(), &mut in_postgres),
        kafka(&config, contracts.as_deref(), &mut in_kafka),
        registry(&config, contracts.as_deref(), &mut in_registry),
    );
    let database = noting(&mut in_postgres, database);
    let cluster = noting(&mut in_kafka, cluster).flatten();
    noting(&mut in_registry, registry);

    let standing = Standing::read(&config, database.as_ref(), cluster.as_ref()).await;
    let is_judged = standing.slot.is_some() && standing.checkpoint.is_some();
    if let Some(cluster) = cluster {
        let wanted =
            contracts.as_ref().map(|contracts| provision::topics(&config, contracts)).unwrap_or_default();
        let in_use =
            standing.checkpoint.flatten().map(|checkpoint| checkpoint.partitions).unwrap_or_default();
        let findings =
            noting(&mut in_kafka, blocking(move || checks::topics(&cluster, &wanted, &in_use)).await);
        in_kafka.extend(findings.unwrap_or_default());
    }

    let mut in_relay = standing.findings;
    let has = |findings: &[Finding], rule: &str| findings.iter().any(|finding| finding.rule == rule);
    if has(&in_relay, NOT_SET_UP) {
        // A table of the user's own is not for `setup` to create.
        let cured = &CURED_BY_SETUP[usize::from(config.outbox.table != Outbox::OWN_TABLE)..];
        in_postgres.retain(|finding| !cured.contains(&finding.rule));
        in_kafka.retain(|finding| !cured.contains(&finding.rule));
    }
    if has(&in_postgres, Refusal::SlotLost.id()) {
        in_relay.retain(|finding| finding.rule != Refusal::SlotLost.id());
    }

    let mut report = Report::default();
    report.add(Part::Postgres, true, in_postgres);
    report.add(Part::Contracts, true, in_contracts);
    report.add(Part::Kafka, true, in_kafka);
    if config.registry.is_some() {
        report.add(Part::Registry, contracts.is_some(), in_registry);
    }
    report.add(Part::Relay, is_judged, in_relay);
    report
}

async fn postgres(
    config: &Config,
    contracts: Option<&Contracts>,
    findings: &mut Vec<Finding>,
) -> Result<Database> {
    let database = Database::connect(config).await?;
    noting(findings, database.check_format().await);
    findings.extend(database.server_findings().await?);
    findings.extend(database.publication_findings().await?);
    if let (Some(contracts), Some(columns)) = (contracts, database.table_columns().await?) {
        findings.extend(contracts.check_columns(config, &columns));
    }
    Ok(database)
}

/// The cluster, unless this user may not do what the further checks need.
async fn kafka(
    config: &Arc<Config>,
    contracts: Option<&Contracts>,
    findings: &mut Vec<Finding>,
) -> Result<Option<Cluster>> {
    let cluster = Cluster::reach(config).await?;
    let access = preflight::kafka_access(&cluster, contracts).await?;
    findings.extend(access.findings);
    Ok((!access.is_fatal).then_some(cluster))
}

async fn registry(config: &Config, contracts: Option<&Contracts>, findings: &mut Vec<Finding>) -> Result<()> {
    match (contracts, &config.registry) {
        (Some(contracts), Some(registry)) if registry.register => {
            findings.extend(contract::push(config, contracts, true).await?.findings());
        }
        // A router that may not register only looks its schemas up.
        (Some(contracts), Some(_)) => drop(Router::new(config, contracts).await?),
        _ => {}
    }
    Ok(())
}

impl Report {
    fn add(&mut self, part: Part, is_checked: bool, mut findings: Vec<Finding>) {
        findings.retain(|new| !self.findings.iter().any(|known| known.finding.message == new.message));
        findings.sort_by_key(|finding| finding.severity);
        let state = match findings.first() {
            _ if findings.iter().any(|finding| finding.rule == UNREACHABLE) => State::Unreachable,
            Some(worst) if worst.is_error() => State::Errors,
            _ if !is_checked => State::Unchecked,
            Some(_) => State::Warnings,
            None => State::Ok,
        };
        self.parts.insert(part, state);
        self.findings.extend(findings.into_iter().map(|finding| Located { part, finding }));
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.findings.iter().try_for_each(|located| writeln!(f, "{}\n", located.finding))?;
        let lines = self.parts.iter().map(|(part, state)| format!("{:<11}{state:?}", format!("{part:?}")));
        f.write_str(&lines.collect::<Vec<_>>().join("\n").to_lowercase())
    }
}
