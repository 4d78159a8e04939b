use super::{
    Global,
    output::{self, Outcome},
};
use crate::{
    error::Result,
    ops::{provision::Instructions, setup, take_over::TakeOver},
};

/// Create the SQL objects, publication, slot, topics and first checkpoint; safe to repeat
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  outboxd setup\n  outboxd setup --backfill \"sent_at is null\"\n  outboxd setup --print > for-the-dba.sql"
)]
pub struct Args {
    /// Change nothing; print the SQL, grants, topics and ACLs instead
    #[arg(long)]
    print: bool,
    /// Never publish the rows that are already in the table
    #[arg(long, conflicts_with = "print")]
    skip_existing: bool,
    /// Go on where a stopped Debezium connector left off: its URL in Kafka Connect, or a file with its offsets
    #[arg(long, value_name = "CONNECTOR", conflicts_with_all = ["print", "skip_existing"])]
    take_over: Option<String>,
    /// Take all before the connector's offset and its slot as published, where that cannot be checked
    #[arg(long, requires = "take_over")]
    assume_published: bool,
    /// Publish the rows that are already in the table, or those that meet an SQL condition
    #[arg(long, value_name = "CONDITION", num_args = 0..=1, default_missing_value = "true")]
    #[arg(conflicts_with_all = ["print", "skip_existing", "take_over"])]
    backfill: Option<String>,
}

pub async fn run(args: Args, global: &Global) -> Result<Outcome> {
    let config = global.load_config()?;
    if args.print {
        output::report(&Instructions::new(&config)?, global.json)?;
    } else {
        let take_over = args
            .take_over
            .map(|it| TakeOver { connector: it.into(), assume_published: args.assume_published });
        let options =
            setup::Options { skip_existing: args.skip_existing, backfill: args.backfill, take_over };
        output::report(&setup::setup(config, &options).await?, global.json)?;
    }
    Ok(Outcome::Fine)
}
