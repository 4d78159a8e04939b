//! Findings with remedies, written once: `doctor` prints them, and `run` and `setup` refuse on them.

use crate::{
    config::Config,
    contract::Contracts,
    error::{Error, Kind, Refusal, Result},
    kafka::{Cluster, blocking, checks},
    postgres::Database,
    report::Finding,
};

/// The errors among `findings` as one error of this kind; otherwise the warnings.
pub fn refuse_on(findings: Vec<Finding>, kind: Kind) -> Result<Vec<Finding>> {
    let (errors, warnings): (Vec<_>, Vec<_>) = findings.into_iter().partition(Finding::is_error);
    if errors.is_empty() {
        return Ok(warnings);
    }
    let join = |part: fn(&Finding) -> &str| errors.iter().map(part).collect::<Vec<_>>().join("\n");
    Err(Error::new(kind, join(|finding| &finding.message), join(|finding| &finding.fix)))
}

/// Refuses a server on which the relay would be unsafe, and returns the warnings.
pub async fn server(database: &Database) -> Result<Vec<Finding>> {
    database.check_format().await?;
    let mut findings = database.server_findings().await?;
    // A lost slot has a refusal of its own, and `recover` must get past it.
    findings.retain(|finding| finding.rule != Refusal::SlotLost.id());
    refuse_on(findings, Kind::Refused(Refusal::UnsafeSetting))
}

/// What this user may not do in Kafka.
pub async fn kafka_access(cluster: &Cluster, contracts: Option<&Contracts>) -> Result<checks::Access> {
    let topics = contracts.map(|contracts| contracts.topics(cluster.config())).unwrap_or_default();
    let cluster = cluster.clone();
    blocking(move || checks::access(&cluster, &topics)).await
}

/// Refuses a cluster on which the relay could not work, naming every missing grant. Otherwise gives the findings.
pub async fn kafka(cluster: &Cluster, contracts: &Contracts) -> Result<Vec<Finding>> {
    let access = kafka_access(cluster, Some(contracts)).await?;
    if access.is_fatal { refuse_on(access.findings, Kind::Usage) } else { Ok(access.findings) }
}

/// Refuses a publication that does not carry every insert into the outbox.
pub async fn publication(database: &Database) -> Result<()> {
    refuse_on(database.publication_findings().await?, Kind::Refused(Refusal::PublicationChanged)).map(drop)
}

/// Refuses mappings that name columns which the table lacks. A missing table is the publication's finding.
pub async fn columns(config: &Config, contracts: &Contracts, database: &Database) -> Result<()> {
    let columns = database.table_columns().await?;
    refuse_on(columns.map_or_else(Vec::new, |columns| contracts.check_columns(config, &columns)), Kind::Usage)
        .map(drop)
}
