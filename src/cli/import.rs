use std::{io::Write, path::PathBuf};

use super::{
    Global,
    output::{self, Outcome},
};
use crate::{
    error::{Error, Result},
    ops::import::{self, settings::Settings},
};

/// Print the configuration that does what another tool's does
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    tool: Tool,
}

#[derive(clap::Subcommand)]
enum Tool {
    /// From a Debezium connector that uses the outbox event router
    #[command(
        after_help = "Example:\n  outboxd import debezium connector.json --worker worker.properties > outboxd.toml"
    )]
    Debezium {
        /// The connector's configuration, as JSON or properties
        connector: PathBuf,
        /// The Connect worker's properties, for its converters, brokers and login
        #[arg(long, value_name = "FILE")]
        worker: Option<PathBuf>,
        /// The outbox as written in SQL, if `table.include.list` does not name just that
        #[arg(long)]
        table: Option<String>,
        /// Go on without this option, which outboxd cannot honour; may be repeated
        #[arg(long, value_name = "OPTION")]
        accept: Vec<String>,
    },
}

pub fn run(args: Args, global: &Global) -> Result<Outcome> {
    let Tool::Debezium { connector: path, worker, table, accept } = args.tool;
    let connector = Settings::load(&path)?;
    let worker = worker.as_deref().map(Settings::load).transpose()?.unwrap_or_default();
    let imported = import::debezium(connector, worker, &import::Options { table, accept });
    if global.json {
        output::line(format_args!("{:#}", serde_json::json!(imported)))?;
    } else {
        imported.findings.iter().for_each(|finding| drop(writeln!(std::io::stderr(), "{finding}")));
        imported.config.iter().try_for_each(|config| output::line(config.trim_end()))?;
    }
    match imported.config {
        Some(_) => Ok(Outcome::Fine),
        None => Err(Error::usage(format!("{} was not imported", path.display()), "settle each error above")),
    }
}
