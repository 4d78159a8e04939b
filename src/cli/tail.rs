use std::io::Write;

use super::{
    Global,
    output::{self, Outcome},
};
use crate::{config::Period, error::Result, ops::tail};

/// Print decoded events as JSON lines, from the beginning to the present end
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  outboxd tail\n  outboxd tail orders --since 5m --follow | jq .value")]
pub struct Args {
    /// The topic to read; by default, all that the relay writes to
    topic: Option<String>,
    /// Start with events committed this long ago, such as 30s or 2h
    #[arg(long, value_name = "PERIOD")]
    since: Option<Period>,
    /// Keep printing events as they arrive
    #[arg(long, short)]
    follow: bool,
}

pub async fn run(args: Args, global: &Global) -> Result<Outcome> {
    let options =
        tail::Options { topic: args.topic, since: args.since.map(|period| period.0), follow: args.follow };
    tail::tail(global.load_config()?, &options, |lines| output::written(std::io::stdout().write_all(lines)))
        .await?;
    Ok(Outcome::Fine)
}
