use std::io::Write;

use crate::{
    cli::{
        Global,
        output::{self, Outcome},
    },
    error::Result,
    ops::infer::infer,
};

/// Draft a schema from the latest rows of one type
#[derive(clap::Args)]
#[command(after_help = "Example:\n  outboxd schema infer OrderPlaced > schemas/order.placed/v1.avsc")]
pub struct Args {
    /// As spelt in the table
    #[arg(value_name = "TYPE")]
    event_type: String,
    /// How many rows to read
    #[arg(long, default_value_t = 1000, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    sample: u32,
}

pub async fn run(args: Args, global: &Global) -> Result<Outcome> {
    let drafted = infer(&global.load_config()?, &args.event_type, args.sample).await?;
    if global.json {
        output::line(format_args!("{:#}", serde_json::json!(drafted)))?;
    } else {
        output::line(format_args!("{:#}", drafted.schema))?;
        let (used, skipped) = (drafted.rows - drafted.skipped, drafted.skipped);
        let _ = write!(
            std::io::stderr(),
            "# Drafted from {used} rows; {skipped} more held no JSON object. A first event.toml:\n{}",
            drafted.event_toml
        );
    }
    Ok(Outcome::Fine)
}
