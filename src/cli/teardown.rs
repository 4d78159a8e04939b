use super::{
    Global,
    output::{self, Outcome},
};
use crate::{
    error::{Error, Result},
    ops::teardown::teardown,
};

/// Retire a relay, so that its slot keeps no WAL
#[derive(clap::Args)]
#[command(after_help = "Example:\n  outboxd teardown --yes")]
pub struct Args {
    /// Do it; without this, only the plan is shown
    #[arg(long, short)]
    yes: bool,
}

pub async fn run(args: Args, global: &Global) -> Result<Outcome> {
    output::report(&teardown(global.load_config()?, args.yes).await?, global.json)?;
    if !args.yes {
        return Err(Error::usage(
            "nothing was removed: once the slot is gone, events that are not yet published never will be",
            "check `outboxd status`, then run `outboxd teardown --yes`",
        ));
    }
    Ok(Outcome::Fine)
}
