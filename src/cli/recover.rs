use super::{
    Global,
    audit::moment,
    output::{self, Outcome},
};
use crate::{
    error::{Error, Result},
    event::Micros,
    ops::{
        compare::Scope,
        recover::{Options, recover},
    },
};

/// After a refusal, send what is missing, so that `run` can go on
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  outboxd recover\n  outboxd recover --yes")]
pub struct Args {
    /// Do it; without this, only the plan is shown
    #[arg(long, short)]
    yes: bool,
    /// Leave out older rows of the table: a time such as 2026-05-01T10:00:00Z, or how long ago, such as 2h
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Micros>,
    /// Also send rows that may have been published and have since expired or been compacted
    #[arg(long)]
    include_unproven: bool,
    /// How many events of each kind to name
    #[arg(long, default_value = "10", value_name = "N")]
    limit: usize,
}

pub async fn run(args: Args, global: &Global) -> Result<Outcome> {
    let scope =
        Scope { since: args.since, bounds_table_only: true, examples: args.limit, ..Scope::default() };
    let options = Options { act: args.yes, scope, include_unproven: args.include_unproven };
    let report = recover(global.load_config()?, options).await?;
    output::report(&report, global.json)?;
    if !report.done && !report.is_needless() {
        return Err(Error::usage(
            "this is only the plan; nothing was changed",
            "run the same command with --yes",
        ));
    }
    Ok(Outcome::Fine)
}
