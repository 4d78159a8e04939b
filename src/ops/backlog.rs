//! Reads the slot's backlog for a repair, which must get past what stops the relay.

use std::time::{Duration, Instant};

use super::progress::Progress;
use crate::{
    config::Config,
    error::{Error, Kind, Refusal, Result},
    event::{Micros, Row},
    position::{Lsn, Position},
    postgres::{Backlog, Entry, Replication, Stream},
    relay::decide::Replay,
};

/// A relay that starts only to refuse, or one that was just killed, holds the slot for a moment.
const SLOT_PATIENCE: Duration = Duration::from_secs(5);

/// What the stream said besides its rows.
#[derive(Debug, Default)]
pub struct Troubles {
    /// Rows over the limit, which were passed over.
    pub too_large: Vec<Error>,
    /// Why the stream ended early.
    pub unreadable: Option<Error>,
    /// Why this WAL is not the one that the checkpoint was taken on.
    pub forked: Option<Error>,
}

/// Takes the slot, which must be usable, unless a relay leads.
pub async fn take_slot(config: &Config) -> Result<Stream> {
    let started = Instant::now();
    while started.elapsed() < SLOT_PATIENCE {
        match Replication::connect(config).await?.start().await? {
            Some(stream) => return Ok(stream),
            None => tokio::time::sleep(Duration::from_millis(200)).await,
        }
    }
    Err(Error::refused(
        Refusal::UnsafeSetting,
        format!("another process holds the slot `{}`", config.slot()),
        "stop the relay and its standbys, then run this command again",
    ))
}

/// Shows `each` every row committed before `upto`, in commit order, with its position and commit time.
pub async fn read(
    mut stream: Stream,
    upto: Lsn,
    mut replay: Option<Replay>,
    mut each: impl FnMut(Row, Position, Micros) -> Result<()>,
) -> Result<Troubles> {
    let (mut troubles, mut progress) = (Troubles::default(), Progress::new("reading the slot", 0));
    let mut backlog = Backlog::new(&mut stream, upto);
    while let Some(entry) = backlog.next().await.transpose() {
        let verdict = match entry {
            Ok(Entry::Begin(commit)) => replay.as_mut().map(|replay| replay.begin(commit)),
            Ok(Entry::Reached(lsn)) => replay.as_mut().map(|replay| replay.reach(lsn)),
            Ok(Entry::Row { row, position, commit }) => {
                each(row, position, commit.time)?;
                progress.step();
                continue;
            }
            Err(error) if error.kind == Kind::Refused(Refusal::RowTooLarge) => {
                troubles.too_large.push(error);
                backlog.skip_row()?;
                continue;
            }
            Err(error @ Error { kind: Kind::Refused(_), .. }) => {
                troubles.unreadable = Some(error);
                break;
            }
            Err(error) => return Err(error),
        };
        if let Some(Err(error)) = verdict {
            (troubles.forked, replay) = (Some(error), None);
        }
    }
    Ok(troubles)
}
