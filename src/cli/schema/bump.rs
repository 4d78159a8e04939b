use std::path::PathBuf;

use crate::{
    cli::{
        Global,
        output::{self, Outcome},
    },
    contract,
    error::Result,
};

/// Turn edits of released versions, also through _types, into new versions, and restore the released ones
#[derive(clap::Args)]
#[command(after_help = "Example:\n  outboxd schema bump --against origin/main")]
pub struct Args {
    /// The folder of contracts [default: the configuration's, else schemas]
    path: Option<PathBuf>,
    /// What counts as released: a git revision or a folder
    #[arg(long, value_name = "BASE", default_value = "HEAD")]
    against: String,
}

pub fn run(args: Args, global: &Global) -> Result<Outcome> {
    output::report(&contract::bump(&super::schemas_path(args.path, global)?, &args.against)?, global.json)?;
    Ok(Outcome::Fine)
}
