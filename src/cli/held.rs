use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    Global,
    output::{self, Outcome},
};
use crate::{
    config::{Config, Period},
    error::{Error, Result},
    event::MAX_ROW_BYTES,
    kafka::{Cluster, blocking},
    ops::held::{self, Ask},
};

/// See and settle the events that could not be published
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  outboxd held list\n  outboxd held fix ID corrected.json\n  \
    outboxd held drop ID --reason \"a test order\"")]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List the held events and their reasons, oldest first
    #[command(after_help = "Example:\n  outboxd held list --limit 10")]
    List {
        /// How many to show
        #[arg(long, default_value = "50", value_name = "N")]
        limit: usize,
        /// List what people have retried, fixed and dropped instead
        #[arg(long, conflicts_with = "limit")]
        decisions: bool,
    },
    /// Show one event's row, why it is held, and the decisions on it
    #[command(after_help = "Example:\n  outboxd held show ID")]
    Show {
        /// The event's id, or its position
        id: String,
    },
    /// Try one event again now, or all of them
    #[command(after_help = "Example:\n  outboxd held retry ID")]
    Retry {
        /// The event's id, or its position; without it, all
        id: Option<String>,
        #[command(flatten)]
        wait: Wait,
    },
    /// Publish an event with another payload
    #[command(after_help = "Example:\n  outboxd held fix ID corrected.json")]
    Fix {
        /// The event's id, or its position
        id: String,
        /// The file with the new payload; without it, or with -, standard input
        file: Option<PathBuf>,
        /// Why; it stays on record
        #[arg(long)]
        reason: Option<String>,
        #[command(flatten)]
        wait: Wait,
    },
    /// Never publish an event, and release those that wait for it
    #[command(after_help = "Example:\n  outboxd held drop ID --reason \"a test order\"")]
    Drop {
        /// The event's id, or its position
        id: String,
        /// Why; it stays on record
        #[arg(long)]
        reason: String,
        #[command(flatten)]
        wait: Wait,
    },
}

#[derive(clap::Args)]
struct Wait {
    /// How long to wait for the relay's answer
    #[arg(long, default_value = "60s", value_name = "PERIOD")]
    wait: Period,
}

pub async fn run(args: Args, global: &Global) -> Result<Outcome> {
    let (config, json) = (global.load_config()?, global.json);
    let (ask, reason, Wait { wait }) = match args.verb {
        Verb::Retry { id, wait } => (id.map_or(Ask::RetryAll, Ask::Retry), None, wait),
        Verb::Fix { id, file, reason, wait } => (Ask::Fix(id, read_payload(file.as_deref())?), reason, wait),
        Verb::Drop { id, reason, wait } => (Ask::Drop(id), Some(reason), wait),
        Verb::Show { id } => {
            return look(config, move |cluster| output::report(&held::show(cluster, &id)?, json)).await;
        }
        Verb::List { decisions: true, .. } => {
            return look(config, move |cluster| output::report(&held::decisions(cluster)?, json)).await;
        }
        Verb::List { limit, .. } => {
            return look(config, move |cluster| output::report(&held::list(cluster, limit)?, json)).await;
        }
    };
    let answer = held::ask(config, ask, reason, wait.0).await?;
    output::report(&answer, json)?;
    Ok(Outcome::findings_if(answer.is_still_held()))
}

async fn look(
    config: Config,
    print: impl FnOnce(&Cluster) -> Result<()> + Send + 'static,
) -> Result<Outcome> {
    let cluster = Cluster::reach(&Arc::new(config)).await?;
    blocking(move || print(&cluster)).await.map(|()| Outcome::Fine)
}

/// Reads no more than it takes to tell that the payload is too large.
fn read_payload(file: Option<&Path>) -> Result<Vec<u8>> {
    let file = file.filter(|file| *file != Path::new("-"));
    let (mut payload, limit) = (Vec::new(), MAX_ROW_BYTES as u64 + 4);
    let outcome = match file {
        Some(file) => File::open(file).and_then(|file| file.take(limit).read_to_end(&mut payload)),
        None => io::stdin().take(limit).read_to_end(&mut payload),
    };
    let name = file.map_or("standard input".into(), |file| file.display().to_string());
    let fix = "name a file that holds the new payload, or pipe it in";
    match outcome {
        Err(cause) => Err(Error::usage(format!("cannot read {name}: {cause}"), fix)),
        Ok(0) => Err(Error::usage(format!("{name} is empty"), fix)),
        Ok(_) => Ok(payload.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&payload).to_vec()),
    }
}
