use super::{
    Global,
    output::{self, Outcome},
};
use crate::{
    error::Result,
    ops::{doctor::doctor, standing::UNREACHABLE},
    report::Finding,
};

/// Check Postgres, the contracts, Kafka and the registry, and print each fix; changes nothing
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  outboxd doctor\n  outboxd doctor --json | jq -r '.findings[].fix'")]
pub struct Args {}

pub async fn run(_: Args, global: &Global) -> Result<Outcome> {
    let report = doctor(global.load_config()?).await;
    output::report(&report, global.json)?;
    Ok(outcome(report.findings.iter().map(|located| &located.finding)))
}

/// Warnings do not fail the command.
pub(super) fn outcome<'a>(mut findings: impl Iterator<Item = &'a Finding> + Clone) -> Outcome {
    if findings.clone().any(|finding| finding.rule == UNREACHABLE) {
        return Outcome::Incomplete;
    }
    Outcome::findings_if(findings.any(Finding::is_error))
}
