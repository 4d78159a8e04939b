use super::{
    Global,
    output::{self, Outcome},
};
use crate::{
    config::Period,
    error::{Error, Result},
    event::Micros,
    ops::{audit, compare::Scope},
    report::Finding,
};

/// Compare the table with the topics: is every event there, once and in order?
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  outboxd audit\n  outboxd audit --since 2h\n  outboxd audit --id ID")]
pub struct Args {
    /// Follow one event from its row to its record
    #[arg(long, conflicts_with_all = ["since", "until", "limit"])]
    id: Option<String>,
    /// Only rows created since: a time such as 2026-05-01T10:00:00Z, or how long ago, such as 2h
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Micros>,
    /// Only rows created before this
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<Micros>,
    /// How many events of each kind to name
    #[arg(long, default_value = "10", value_name = "N")]
    limit: usize,
}

pub async fn run(args: Args, global: &Global) -> Result<Outcome> {
    if args.since.zip(args.until).is_some_and(|(since, until)| since >= until) {
        return Err(Error::usage("--since is not before --until, so no row would be compared", "swap them"));
    }
    let config = global.load_config()?;
    let findings = if let Some(id) = args.id {
        let trail = audit::follow(config, id).await?;
        output::report(&trail, global.json).map(|()| trail.findings)?
    } else {
        let scope = Scope { since: args.since, until: args.until, examples: args.limit, ..Scope::default() };
        let report = audit::audit(config, scope).await?;
        output::report(&report, global.json).map(|()| report.findings)?
    };
    Ok(Outcome::findings_if(findings.iter().any(Finding::is_error)))
}

pub(super) fn moment(text: &str) -> Result<Micros, String> {
    let ago = || jiff::Timestamp::now().checked_sub(text.parse::<Period>().ok()?.0).ok();
    let time = text.parse().ok().or_else(ago);
    time.map(jiff::Timestamp::as_microsecond).ok_or_else(|| {
        "expected a time with its zone, such as 2026-05-01T10:00:00Z, or a period such as 2h".into()
    })
}
