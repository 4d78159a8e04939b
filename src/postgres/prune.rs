//! Retention: deletes old rows that have been delivered.
//!
//! A row's age proves nothing, since it may be backdated or come from a long transaction. So a pass first notes the
//! oldest transaction still open and then the end of the WAL. Every older transaction committed before that end, so
//! its rows are delivered once a checkpoint has reached it; only those rows are candidates.

use std::time::{Duration, Instant};

use tokio_postgres::{error::SqlState, types::Type};

use super::{database::Database, failure::from_client, scan::time_sql};
use crate::{error::Result, event::Micros, position::Lsn};

/// A batch is the expired rows on this many pages, so it is small whether or not the table has an index.
const BATCH_PAGES: i64 = 64;

/// The transactions that had ended at some moment.
#[derive(Debug, Clone, Copy)]
pub struct Horizon {
    oldest_open: u64,
    wal_end: Lsn,
    time: Micros,
}

impl Horizon {
    /// `checkpoint` is a position before which every commit is published or held.
    pub fn reached_by(self, checkpoint: Lsn) -> Option<Settled> {
        (checkpoint >= self.wal_end).then_some(Settled(self))
    }
}

/// A horizon that a checkpoint has passed.
#[derive(Debug, Clone, Copy)]
pub struct Settled(Horizon);

impl Settled {
    /// On the server's clock: all that committed before this is delivered. Retention counts back from here.
    pub fn time(self) -> Micros {
        self.0.time
    }
}

#[derive(Debug, Clone, Default)]
pub struct Expiry {
    /// Rows created before this have expired.
    pub before: Micros,
    /// Rows created before this were skipped by `setup`, not delivered, and stay.
    pub skipped_before: Option<Micros>,
    /// The ids of held events, whose rows stay.
    pub held: Vec<String>,
}

impl Database {
    pub async fn horizon(&self) -> Result<Horizon> {
        // The statement's snapshot is taken before it reads the WAL's end.
        let sql = "select pg_snapshot_xmin(pg_current_snapshot()), pg_current_wal_insert_lsn(),
                          (extract(epoch from now()) * 1000000)::int8";
        let row = self.session.row(sql).await?;
        Ok(Horizon { oldest_open: row.parse(0)?, wal_end: row.parse(1)?, time: row.parse(2)? })
    }

    /// Returns the number of rows deleted. It keeps this connection busy, so the relay gives it one of its own.
    pub async fn prune(&self, Settled(horizon): Settled, expiry: &Expiry) -> Result<u64> {
        let (session, table) = (&self.session, &self.table);
        let columns = self.table_columns().await?.ok_or_else(|| table.missing())?;
        let created_at = self.created_at_sql(&columns)?;
        let expired = format!(
            "{} and {created_at} >= {} and {created_at} < {} and age(xmin) > age('{}'::xid8::xid)
             and (cardinality($1) = 0 or {} <> all ($1))",
            self.only_sql(),
            time_sql(expiry.skipped_before.unwrap_or(Micros::MIN)),
            time_sql(expiry.before),
            horizon.oldest_open,
            self.id_text_sql()?,
        );
        let held = [(&expiry.held as _, Type::TEXT_ARRAY)];
        // Whoever waits for a lock makes others queue behind, so give way at once and leave it to the next pass.
        session.rows("set lock_timeout = '100ms'").await?;
        let find = format!(
            "select distinct (ctid::text::point)[0]::int8 / {BATCH_PAGES} from {table} where {expired} order by 1"
        );
        let batches =
            session.patiently(session.client.query_typed(&find, &held)).await?.map_err(from_client)?;
        let mut deleted = 0;
        for batch in batches {
            let first = batch.try_get::<_, i64>(0).map_err(from_client)? * BATCH_PAGES;
            let pages = format!("ctid >= '({first},0)' and ctid < '({},0)'", first + BATCH_PAGES);
            let delete = format!("delete from {table} where {pages} and {expired}");
            let began = Instant::now();
            match session.patiently(session.client.execute_typed(&delete, &held)).await? {
                Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => {}
                outcome => deleted += outcome.map_err(from_client)?,
            }
            // Resting as long as it worked leaves the disk to the application.
            tokio::time::sleep(began.elapsed().min(Duration::from_secs(1))).await;
        }
        Ok(deleted)
    }
}
