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

/// The path given, else the configuration's `schemas`.
fn schemas_path(given: Option<PathBuf>, global: &Global) -> Result<PathBuf> {
    given.map_or_else(|| Config::schemas_folder(&global.config), Ok)
}
