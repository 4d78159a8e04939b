//! The command line: one file per verb, each of which parses, calls and prints.

mod audit;
mod completions;
mod doctor;
mod held;
mod import;
mod init;
pub mod output;
mod recover;
mod run;
mod schema;
mod setup;
mod status;
mod tail;
mod teardown;

use std::{
    io::{IsTerminal, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::{Parser, Subcommand, ValueEnum};
use output::Outcome;

use crate::{
    config::Config,
    error::{Error, Result},
};

/// Relays a Postgres outbox to Kafka as versioned Avro events, exactly once.
#[derive(Parser)]
#[command(name = "outboxd", version, after_help = EXIT_CODES)]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    verb: Verb,
}

const EXIT_CODES: &str = "Exit codes: 0 fine; 1 findings; 2 usage or configuration; \
    3 could not tell; 4 refused for safety, a person must act.";

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The configuration file
    #[arg(
        long,
        short,
        global = true,
        env = "OUTBOXD_CONFIG",
        default_value = "outboxd.toml",
        value_name = "FILE"
    )]
    pub config: PathBuf,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// How logs are written to stderr
    #[arg(long, global = true, env = "OUTBOXD_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    log_format: LogFormat,
    /// The least severe level to log: error, warn, info or debug
    #[arg(long, global = true, env = "OUTBOXD_LOG_LEVEL", default_value = "info", value_name = "LEVEL")]
    log_level: tracing::Level,
}

impl Global {
    pub fn load_config(&self) -> Result<Config> {
        Config::load(&self.config)
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
enum Verb {
    Init(init::Args),
    Schema(schema::Args),
    Setup(setup::Args),
    Run(run::Args),
    Status(status::Args),
    Doctor(doctor::Args),
    Tail(tail::Args),
    Import(import::Args),
    Held(held::Args),
    Audit(audit::Args),
    Recover(recover::Args),
    Teardown(teardown::Args),
    Completions(completions::Args),
}

async fn dispatch(verb: Verb, global: &Global) -> Result<Outcome> {
    match verb {
        Verb::Init(args) => init::run(args, global).await,
        Verb::Schema(args) => schema::run(args, global).await,
        Verb::Setup(args) => setup::run(args, global).await,
        Verb::Run(args) => run::run(args, global).await,
        Verb::Status(args) => status::run(args, global).await,
        Verb::Doctor(args) => doctor::run(args, global).await,
        Verb::Tail(args) => tail::run(args, global).await,
        Verb::Import(args) => import::run(args, global),
        Verb::Held(args) => held::run(args, global).await,
        Verb::Audit(args) => audit::run(args, global).await,
        Verb::Recover(args) => recover::run(args, global).await,
        Verb::Teardown(args) => teardown::run(args, global).await,
        Verb::Completions(args) => completions::run(args),
    }
}

pub fn main() -> ExitCode {
    let Cli { global, verb } = Cli::parse();
    start_logging(&global);
    let outcome = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|cause| {
            Error::unavailable(format!("cannot start: {cause}"), "raise the limit on open files")
        })
        .and_then(|runtime| {
            let outcome = runtime.block_on(dispatch(verb, &global));
            // A Kafka call may still be waiting out its time-out, and nothing depends on it any more.
            runtime.shutdown_background();
            outcome
        });
    match outcome {
        Ok(Outcome::Fine) => ExitCode::SUCCESS,
        Ok(Outcome::Findings) => ExitCode::FAILURE,
        Ok(Outcome::Incomplete) => ExitCode::from(3),
        Err(error) => {
            match global.log_format {
                LogFormat::Json => tracing::error!(exit_code = error.exit_code(), "{error}"),
                LogFormat::Text => drop(writeln!(std::io::stderr(), "error: {error}")),
            }
            ExitCode::from(error.exit_code())
        }
    }
}

fn start_logging(global: &Global) {
    use tracing_subscriber::{filter::Targets, fmt, prelude::*};

    let layer = fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    let layer = match global.log_format {
        LogFormat::Text => layer.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    // Libraries log statements and their parameters, so only our own lines pass.
    tracing_subscriber::registry()
        .with(layer)
        .with(Targets::new().with_target("outboxd", global.log_level))
        .init();
}
