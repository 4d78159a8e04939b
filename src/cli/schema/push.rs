use crate::{
    cli::{
        Global,
        output::{self, Outcome},
    },
    config::Config,
    contract::{self, Contracts},
    error::Result,
};

/// Register every version of every contract, and set each subject's compatibility level
#[derive(clap::Args)]
#[command(after_help = "Example:\n  outboxd schema push --dry-run")]
pub struct Args {
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(args: Args, global: &Global) -> Result<Outcome> {
    let config = Config::load_for_registry(&global.config)?;
    let pushed = contract::push(&config, &Contracts::read(&config.schemas, None)?, args.dry_run).await?;
    output::report(&pushed, global.json)?;
    Ok(Outcome::findings_if(pushed.has_errors()))
}
