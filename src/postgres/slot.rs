//! The relay's row of `pg_replication_slots`, and whether it is a slot that the relay can read.

use super::{session::Session, table::literal};
use crate::{
    error::{Error, Refusal, Result},
    source::Slot,
};

/// SQL for the bytes of WAL that a row of `pg_replication_slots` keeps.
pub const RETAINED_SQL: &str = "greatest(0, case when pg_is_in_recovery() then pg_last_wal_replay_lsn()
                                                 else pg_current_wal_lsn() end - restart_lsn)";

pub async fn read(session: &Session, name: &str) -> Result<Option<Slot>> {
    let sql = format!(
        "select confirmed_flush_lsn, active_pid,
                coalesce(to_jsonb(s) ->> 'invalidation_reason', case wal_status when 'lost' then 'wal_removed' end),
                {RETAINED_SQL}, case when safe_wal_size < 0 then 0 else safe_wal_size end,
                database = current_database(), plugin = 'pgoutput' and not two_phase
         from pg_replication_slots s where slot_name = {}",
        literal(name)
    );
    let Some(row) = session.rows(&sql).await?.pop() else { return Ok(None) };
    let another = "give this relay another `name`, or set `postgres.slot`";
    if !row.is_true(5) {
        let message = format!("the slot `{name}` belongs to another database or to a standby");
        return Err(Error::refused(Refusal::OtherSource, message, another));
    }
    if !row.is_true(6) {
        let message =
            format!("the slot `{name}` was made with two-phase decoding or a plugin other than pgoutput");
        return Err(Error::refused(Refusal::UnsafeSetting, message, another));
    }
    let Some(confirmed) = row.optional(0) else {
        return Err(Error::unavailable(
            format!("the slot `{name}` is still being created, by Postgres process {}", row.string(1)),
            "wait for the transactions that were open when it began to end",
        ));
    };
    Ok(Some(Slot {
        confirmed,
        active_pid: row.optional(1),
        lost: row.optional(2),
        retained_bytes: row.parse(3)?,
        safe_bytes: row.optional(4),
    }))
}

/// `reason` is Postgres's, for a slot that it invalidated.
pub fn lost(name: &str, reason: Option<&str>) -> Error {
    let fate =
        reason.map_or("does not exist".into(), |reason| format!("was invalidated by Postgres ({reason})"));
    Error::refused(
        Refusal::SlotLost,
        format!("the slot `{name}` {fate}, so events may be missing from Kafka"),
        "run `outboxd recover`",
    )
}
