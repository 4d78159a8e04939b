//! Reads what the slot still has to send, and confirms none of it.

use crate::{
    checkpoint::Commit,
    error::{Error, Kind, Refusal, Result},
    event::{Micros, Row, Wal},
    position::{Lsn, Position},
    postgres::Stream,
    relay::decide::Replay,
};

use super::progress::Progress;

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

/// Shows `each` every row committed before `upto`, in commit order, with its position and commit time.
pub async fn read(
    mut stream: Stream,
    upto: Lsn,
    mut replay: Option<Replay>,
    mut each: impl FnMut(Row, Position, Micros) -> Result<()>,
) -> Result<Troubles> {
    let (mut troubles, mut progress) = (Troubles::default(), Progress::new("reading the slot", 0));
    let (mut open, mut last) = (None::<Commit>, None::<Position>);
    let mut reached = Lsn(0);
    while reached < upto {
        let verdict = match (stream.try_next(), open) {
            (Ok(None), _) => stream.fill().await.map(|()| None)?,
            (Ok(Some(Wal::Begin { commit, time })), _) => {
                let commit = Commit { lsn: commit, time };
                (open, reached) = (Some(commit), commit.lsn);
                replay.as_mut().map(|replay| replay.begin(commit))
            }
            (Ok(Some(Wal::Insert { change, row })), Some(commit)) => {
                let same_record = last.filter(|last| (last.commit, last.change) == (commit.lsn, change));
                let ordinal = same_record.map_or(0, |last| last.ordinal + 1);
                each(row, *last.insert(Position { commit: commit.lsn, change, ordinal }), commit.time)?;
                progress.step();
                None
            }
            (Ok(Some(Wal::Commit { end: upto })), _) | (Ok(Some(Wal::Progress { upto })), None) => {
                (open, reached) = (None, upto);
                replay.as_mut().map(|replay| replay.reach(upto))
            }
            (Ok(Some(_)), _) => None,
            (Err(error), _) if error.kind == Kind::Refused(Refusal::RowTooLarge) => {
                troubles.too_large.push(error);
                stream.skip_message().map(|()| None)?
            }
            (Err(error @ Error { kind: Kind::Refused(_), .. }), _) => {
                troubles.unreadable = Some(error);
                break;
            }
            (Err(error), _) => return Err(error),
        };
        if let Some(Err(error)) = verdict {
            (troubles.forked, replay) = (Some(error), None);
        }
    }
    Ok(troubles)
}
