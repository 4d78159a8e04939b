use super::{
    Global,
    output::{self, Outcome},
};
use crate::{
    error::Result,
    ops::{provision::Instructions, setup},
};

/// Create the SQL objects, publication, slot, topics and first checkpoint; safe to repeat
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  outboxd setup\n  outboxd setup --print > for-the-dba.sql")]
pub struct Args {
    /// Change nothing; print the SQL, grants, topics and ACLs instead
    #[arg(long)]
    print: bool,
    /// Never publish the rows that are already in the table
    #[arg(long, conflicts_with = "print")]
    skip_existing: bool,
}

pub async fn run(args: Args, global: &Global) -> Result<Outcome> {
    let config = global.load_config()?;
    if args.print {
        output::report(&Instructions::new(&config)?, global.json)?;
    } else {
        let options = setup::Options { skip_existing: args.skip_existing };
        output::report(&setup::setup(config, &options).await?, global.json)?;
    }
    Ok(Outcome::Fine)
}
