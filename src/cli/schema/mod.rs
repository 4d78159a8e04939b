//! `outboxd schema`: the verbs on contracts.

mod bump;
mod check;
mod encode;
mod infer;
mod push;

use std::path::PathBuf;

use super::{Global, output::Outcome};
use crate::{config::Config, error::Result};

/// Check, version, try out and register event contracts
#[derive(clap::Args)]
#[command(after_help = "Example:\n  outboxd schema check --against origin/main")]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    Check(check::Args),
    Bump(bump::Args),
    Encode(encode::Args),
    Infer(infer::Args),
    Push(push::Args),
}

pub async fn run(args: Args, global: &Global) -> Result<Outcome> {
    match args.verb {
        Verb::Infer(args) => infer::run(args, global).await,
        Verb::Check(args) => check::run(args, global).await,
        Verb::Bump(args) => bump::run(args, global),
        Verb::Encode(args) => encode::run(args, global),
        Verb::Push(args) => push::run(args, global).await,
    }
}

/// The path given, else the configuration's `schemas`. The rest of that file may name variables that CI lacks.
fn schemas_path(given: Option<PathBuf>, global: &Global) -> PathBuf {
    given.unwrap_or_else(|| {
        let table =
            std::fs::read_to_string(&global.config).ok().and_then(|text| text.parse::<toml::Table>().ok());
        match table.as_ref().and_then(|table| table.get("schemas")?.as_str()) {
            Some(folder) if folder.contains("${") => {
                Config::load(&global.config).map_or(folder.into(), |it| it.schemas)
            }
            folder => global.config.with_file_name(folder.unwrap_or("schemas")),
        }
    })
}
