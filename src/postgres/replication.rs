//! The replication connection, up to the start of the stream.

use std::time::Duration;

use tokio_postgres::error::SqlState;

use super::{
    dial::dial,
    failure::{from_client, lost, pooler},
    messages,
    pgoutput::{Decoder, Wanted},
    session::{Mode, Session, only, text_rows},
    slot,
    stream::Stream,
    table::{Table, identifier, literal},
};
use crate::{config::Config, error::Result, position::Lsn, source::Server};

pub struct Replication {
    session: Session,
    config: Config,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NewSlot {
    pub start: Lsn,
    /// Sees exactly the transactions that the slot will not send. Lives until this connection's next command.
    pub snapshot: String,
}

impl Replication {
    pub async fn connect(config: &Config) -> Result<Self> {
        let session = dial(&config.postgres, Mode::Replication).await?;
        match session.promptly(session.client.batch_execute("IDENTIFY_SYSTEM")).await? {
            Err(error) if error.code() == Some(&SqlState::SYNTAX_ERROR) => {
                return Err(pooler("the request for replication did not reach the server"));
            }
            outcome => outcome.map_err(from_client)?,
        }
        // A stream from a standby would carry on across its promotion with no sign of the new timeline.
        session.require_primary()?;
        Ok(Self { session, config: config.clone() })
    }

    pub async fn server(&mut self) -> Result<Server> {
        let row = self.session.row("IDENTIFY_SYSTEM").await?;
        let timeline = row.parse(1)?;
        let mut history = Vec::new();
        if timeline > 1 {
            let file = self.session.row(&format!("TIMELINE_HISTORY {timeline}")).await?.string(1);
            for line in file.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
            {
                let mut fields = line.split_whitespace();
                let mut entry = || Some((fields.next()?.parse().ok()?, fields.next()?.parse().ok()?));
                history.push(entry().ok_or_else(|| lost("its timeline history cannot be read"))?);
            }
        }
        Ok(Server { system_id: row.parse(0)?, database: row.string(3), timeline, history })
    }

    /// `None` if it exists. Waits for the write transactions that are open.
    pub async fn create_slot(&mut self) -> Result<Option<NewSlot>> {
        let failover = if self.session.version >= 17_0000 { ", FAILOVER true" } else { "" };
        let name = identifier(&self.config.slot());
        let command =
            format!("CREATE_REPLICATION_SLOT {name} LOGICAL pgoutput (SNAPSHOT 'export'{failover})");
        self.export(&command).await
    }

    /// A snapshot and the place in the WAL that it stands for. Waits for the write transactions that are open.
    /// Takes one of the server's slots until this connection ends.
    pub async fn snapshot(&mut self) -> Result<NewSlot> {
        let name = self.temporary_name();
        let command =
            format!("CREATE_REPLICATION_SLOT {name} TEMPORARY LOGICAL pgoutput (SNAPSHOT 'export')");
        self.export(&command).await?.ok_or_else(|| lost(format!("the slot `{name}` exists already")))
    }

    fn temporary_name(&self) -> String {
        format!("outboxd_temporary_{}", self.session.pid)
    }

    async fn export(&mut self, command: &str) -> Result<Option<NewSlot>> {
        match self.session.patiently(self.session.client.simple_query(command)).await? {
            Err(error) if error.code() == Some(&SqlState::DUPLICATE_OBJECT) => Ok(None),
            answer => {
                let row = only(text_rows(answer.map_err(from_client)?))?;
                Ok(Some(NewSlot { start: row.parse(1)?, snapshot: row.parse(2)? }))
            }
        }
    }

    /// Takes the slot and streams from where it stands. `None` if another process holds it.
    pub async fn start(self) -> Result<Option<Stream>> {
        let name = self.config.slot();
        let found = slot::read(&self.session, &name).await?.ok_or_else(|| slot::lost(&name, None))?;
        if let Some(reason) = &found.lost {
            return Err(slot::lost(&name, Some(reason)));
        }
        if found.active_pid.is_some_and(|pid| pid != self.session.pid) {
            return Ok(None);
        }
        self.stream(&name, Lsn(0)).await
    }

    /// Streams on a temporary copy of the slot, which a running relay does not notice. It starts where the slot
    /// stands, or at `from` if that is later.
    pub async fn start_on_copy(self, from: Lsn) -> Result<Stream> {
        let copy = self.temporary_name();
        let names = [&self.config.slot(), &copy].map(|name| literal(name)).join(", ");
        self.session.rows(&format!("select pg_copy_logical_replication_slot({names}, true)")).await?;
        self.stream(&copy, from).await?.ok_or_else(|| lost("another process took the copy of the slot"))
    }

    async fn stream(self, name: &str, from: Lsn) -> Result<Option<Stream>> {
        let table = Table::resolve(&self.config.outbox.table, &self.session).await?;
        let sql = format!(
            "select {}, pg_current_wal_insert_lsn(), setting from pg_settings where name = 'wal_sender_timeout'",
            table.oid_sql()
        );
        let row = self.session.row(&sql).await?;
        let (wanted, option) = if self.config.outbox.has_table() {
            (Wanted::Inserts { table, oid: row.optional(0), started_at: row.parse(1)? }, "")
        } else {
            messages::check_closed(
                self.session.row(&format!("select {}", messages::REVOKE_SQL)).await?.text(0),
            )?;
            (Wanted::Messages, ", messages 'true'")
        };
        // The replication grammar has no E'' strings.
        let publication = identifier(&self.config.publication()).replace('\'', "''");
        let command = format!(
            "START_REPLICATION SLOT {} LOGICAL {from} (proto_version '1', publication_names '{publication}'{option})",
            identifier(name)
        );
        Stream::start(
            self.session,
            name,
            &command,
            Decoder::new(wanted),
            Duration::from_millis(row.parse(2)?),
        )
        .await
    }
}
