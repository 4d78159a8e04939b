use std::{io::IsTerminal, path::PathBuf};

use crate::{
    cli::{
        Global,
        output::{self, Outcome},
    },
    config::Config,
    contract::{Check, Exemption, Level, Style},
    error::Result,
    ops,
};

/// Lint schemas, encode their examples and check their compatibility, offline
#[derive(clap::Args)]
#[command(after_help = "Examples:
  outboxd schema check --against origin/main
  outboxd schema check src/main/avro --against origin/main --level backward --format github
  outboxd schema check --sample 10000
  outboxd schema check new.avsc --against old.avsc")]
pub struct Args {
    /// A folder of contracts, any tree of .avsc files, or one file [default: the configuration's, else schemas]
    path: Option<PathBuf>,
    /// What counts as released: a git revision, a folder or a file. Only findings that it lacks are reported
    #[arg(long, value_name = "BASE")]
    against: Option<String>,
    /// none, backward, forward, full, or one of the last three with -transitive [default: each contract's, else full-transitive]
    #[arg(long)]
    level: Option<Level>,
    /// Leave out a rule's findings, or those on one field; may be repeated
    #[arg(long, value_name = "RULE[:PATH]")]
    allow: Vec<Exemption>,
    /// Also try the outbox's N latest rows against the contracts; needs the configuration and Postgres
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    sample: Option<u32>,
    /// How findings are written
    #[arg(long, default_value = "text")]
    format: Style,
}

pub async fn run(
    Args { path, against, level, allow, sample, format }: Args,
    global: &Global,
) -> Result<Outcome> {
    let check = Check { path: super::schemas_path(path, global)?, against, level, allow };
    let mut report = check.run()?;
    // Contracts with errors route no row.
    if let Some(latest) = sample.filter(|_| !report.has_errors()) {
        let config = Config { schemas: check.path, ..global.load_config()? };
        report.add(&ops::sample::sample(&config, latest).await?, &config.schemas);
    }
    let in_colour = std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    output::line(report.render(if global.json { Style::Json } else { format }, in_colour))?;
    Ok(Outcome::findings_if(report.has_errors()))
}
