use std::{
    io::{IsTerminal, Write, stdout},
    time::{Duration, Instant},
};

use super::{
    Global, doctor,
    output::{self, Outcome},
};
use crate::{error::Result, ops::status::Watcher};

const WATCH_INTERVAL: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// Show the leader, the oldest waiting event, the rate, held keys and kept WAL; the relay need not be running
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  outboxd status --watch\n  \
    outboxd status --json | jq .oldest_unpublished_age_seconds")]
pub struct Args {
    /// Look again every few seconds; with --json, one line each time
    #[arg(long, short)]
    watch: bool,
}

pub async fn run(args: Args, global: &Global) -> Result<Outcome> {
    let mut watcher = Watcher::new(global.load_config()?);
    if !args.watch {
        let status = watcher.look().await;
        output::report(&status, global.json)?;
        return Ok(doctor::outcome(status.findings.iter()));
    }
    loop {
        let started = Instant::now();
        let status = watcher.look().await;
        let text = match (global.json, stdout().is_terminal()) {
            (true, _) => serde_json::json!(status).to_string(),
            (false, true) => format!("{CLEAR_SCREEN}{status}"),
            (false, false) => format!("{status}\n"),
        };
        if !output::written(writeln!(stdout(), "{text}"))? {
            return Ok(Outcome::Fine);
        }
        // A slow look may have been hard work for Postgres.
        tokio::time::sleep(WATCH_INTERVAL + started.elapsed()).await;
    }
}
