//! Whether a checkpoint and a server belong together. Where that cannot be proved, the relay refuses.

use crate::{
    checkpoint::{Checkpoint, Phase, Source},
    error::{Error, Refusal, Result},
    position::{Lsn, Position},
    source::{Server, Sighting, Slot},
};

const RECOVER: &str = "run `outboxd recover` to see what is missing and how it would be sent";

/// The checkpoint as it applies to this server. `wal_end` must have been read after the checkpoint.
/// A stale checkpoint will do, so this can be asked before fencing: a clone must not depose the real leader.
pub fn on_this_history(
    checkpoint: &Checkpoint,
    server: &Server,
    slot: &str,
    wal_end: Lsn,
) -> Result<Checkpoint> {
    let (was, is) = (&checkpoint.source, Source::of(server, slot));
    if !was.is_same_database(&is) {
        let name = |source: &Source| {
            format!("slot `{}` of database `{}` on system {}", source.slot, source.database, source.system_id)
        };
        return Err(Error::refused(
            Refusal::OtherSource,
            format!("the checkpoint in Kafka belongs to {}, but this is {}", name(was), name(&is)),
            format!(
                "if this is another database, give its relay another `name` or kafka.topic_prefix; \
                 if it is the same one, upgraded or restored, {RECOVER}"
            ),
        ));
    }
    finished(checkpoint.phase)?;
    let mut next = checkpoint.next;
    match server.span_of(was.timeline).filter(|&(began, _)| began == was.timeline_began) {
        None => {
            return Err(forked(format!(
                "the checkpoint is on timeline {} from {}, which is not part of this server's history",
                was.timeline, was.timeline_began
            )));
        }
        Some((_, Some(fork))) => {
            if let Some(last) = checkpoint.last_event.filter(|last| last.lsn >= fork) {
                return Err(forked(format!(
                    "this server left timeline {} at {fork}, but events up to {} have been published",
                    was.timeline, last.lsn
                )));
            }
            // Only idle progress lies past the fork, and what the new timeline wrote there is new.
            next = next.min(Position::at(fork));
        }
        Some((_, None)) => {}
    }
    if next.commit > wal_end {
        return Err(forked(format!(
            "the checkpoint is at {}, but this server's WAL ends at {wal_end}",
            next.commit
        )));
    }
    Ok(Checkpoint { next, source: is, ..checkpoint.clone() })
}

/// The checkpoint to go on from. Read the slot first, then the last checkpoint, then the sighting.
pub fn resume(
    checkpoint: &Checkpoint,
    server: &Server,
    name: &str,
    slot: &Slot,
    seen: &Sighting,
) -> Result<Checkpoint> {
    let checkpoint = on_this_history(checkpoint, server, name, seen.wal_end)?;
    if slot.confirmed > checkpoint.next.commit {
        return Err(Error::refused(
            Refusal::SlotAhead,
            format!(
                "the slot `{name}` is at {}, past the checkpoint at {}: events in the gap between them were never \
                 published. The slot was made anew or advanced, or the checkpoint topic lost records",
                slot.confirmed, checkpoint.next.commit
            ),
            RECOVER,
        ));
    }
    same_publication(&checkpoint.publication, seen)?;
    Ok(checkpoint)
}

pub fn same_publication(fingerprint: &str, seen: &Sighting) -> Result<()> {
    if fingerprint == seen.publication {
        return Ok(());
    }
    Err(Error::refused(
        Refusal::PublicationChanged,
        "the publication or the outbox table has been changed, so Postgres may have left rows out of the stream",
        RECOVER,
    ))
}

pub fn no_checkpoint(topic: &str, slot: &str) -> Error {
    Error::refused(
        Refusal::CheckpointLost,
        format!(
            "the slot `{slot}` exists, but the topic `{topic}` holds no checkpoint to say what has been published"
        ),
        format!(
            "check that kafka.brokers and kafka.topic_prefix are the ones used before; if they are, {RECOVER}. \
             If the slot is Debezium's, run `outboxd setup --take-over`"
        ),
    )
}

pub fn no_slot(slot: &str, checkpoint: &Checkpoint) -> Error {
    finished(checkpoint.phase).err().unwrap_or_else(|| {
        Error::refused(
            Refusal::SlotLost,
            format!(
                "the slot `{slot}` is gone, and with it the events committed after {}",
                checkpoint.next.commit
            ),
            format!("check that postgres.url names the right server; if it does, {RECOVER}"),
        )
    })
}

pub(super) fn forked(evidence: String) -> Error {
    Error::refused(
        Refusal::HistoryForked,
        format!(
            "{evidence}. This is a clone, an old primary, a restore, or a standby that was promoted while behind"
        ),
        format!("if this is not the real database, point the relay at the real one; if it is, {RECOVER}"),
    )
}

fn finished(phase: Phase) -> Result<()> {
    let command = match phase {
        Phase::Streaming => return Ok(()),
        Phase::Starting | Phase::Backfilling => "setup",
        Phase::Recovering => "recover",
    };
    Err(Error::refused(
        Refusal::Unfinished,
        format!("`outboxd {command}` has begun but not ended"),
        format!("wait for it, or run `outboxd {command}` again with the same options"),
    ))
}
