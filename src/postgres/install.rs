//! Creates the SQL objects and the publication, or prints the SQL for an administrator to run.

use super::{
    database::Database,
    failure::from_client,
    messages, publication,
    session::Session,
    settings::Settings,
    table::{Table, identifier, literal},
};
use crate::{
    config::{Columns, Config, Outbox},
    error::{Error, Refusal, Result},
};

const OUTBOX_SQL: &str = include_str!("../../sql/outbox.sql");
const MESSAGES_SQL: &str = include_str!("../../sql/messages.sql");
/// What `outbox.format_version()` returns in `sql/outbox.sql`.
const FORMAT: u32 = 1;
/// An advisory lock: "outboxd" in ASCII.
const INSTALL_LOCK: i64 = 0x006f_7574_626f_7864;

fn is_own_table(config: &Config, table: &Table) -> bool {
    Table::parse(Outbox::OWN_TABLE).is_ok_and(|own| own == *table)
        && config.outbox.columns == Columns::own_table()
}

/// The objects, the publication and the least grants. Safe to run twice.
pub fn setup_sql(config: &Config) -> Result<String> {
    let table = Table::parse(&config.outbox.table)?;
    let role = identifier(Settings::from_environment(&config.postgres.url.reveal()?)?.text("user"));
    let create = format!(
        "\nbegin\n  if not {} then\n    {}\n  end if;\nend\n",
        publication::exists_sql(&config.publication()),
        publication::create_sql(config, &table)
    );
    let create = if create.contains('$') { literal(&create) } else { format!("$${create}$$") };
    let common = format!(
        "-- The publication, which must exist before the slot does.\ndo {create};\n\n\
         -- What the relay's role needs. On Amazon RDS, grant it rds_replication in place of the first line.\n\
         alter role {role} replication;\n"
    );
    let for_application = |grant: &str| {
        format!(
            "-- What an application's role needs:\n--   grant usage on schema outbox to app;\n--   grant {grant} to app;\n"
        )
    };
    if !config.outbox.has_table() {
        return Ok(format!(
            "{MESSAGES_SQL}\n{common}\n-- As a superuser: no role but the function's owner may write messages.\n\
             do $$ begin execute coalesce({}, ''); end $$;\n\n{}",
            messages::REVOKE_SQL,
            for_application("execute on function outbox.emit_message")
        ));
    }
    let rights = if config.outbox.retention.is_some() { "select, delete" } else { "select" };
    let schema = identifier(table.schema());
    let sql =
        format!("{common}grant usage on schema {schema} to {role};\ngrant {rights} on {table} to {role};\n");
    Ok(match is_own_table(config, &table) {
        true => format!("{OUTBOX_SQL}\n{sql}\n{}", for_application("insert, select on outbox.events")),
        false => sql,
    })
}

impl Database {
    /// Creates what is missing, all or nothing, and names it. With nothing missing it needs no privilege.
    pub async fn install(&self) -> Result<Vec<String>> {
        let session = self.another_session().await?;
        let begin =
            format!("begin; select pg_advisory_xact_lock({INSTALL_LOCK}); set local lock_timeout = '5s'");
        session.patiently(session.client.batch_execute(&begin)).await?.map_err(from_client)?;
        let mut created = Vec::new();
        let has_table = self.table.columns(&session).await?.is_some();
        if !self.config.outbox.has_table() {
            if !has_function(&session, "emit_message").await? {
                session.rows(MESSAGES_SQL).await?;
                created.push("function outbox.emit_message".to_owned());
            }
        } else if is_own_table(&self.config, &self.table) {
            let is_current = installed_format(&session).await? == Some(FORMAT);
            let has_function = has_function(&session, "emit").await?;
            if !(has_table && has_function && is_current) {
                session.rows(OUTBOX_SQL).await?;
                created.extend((!has_table).then(|| format!("table {}", Outbox::OWN_TABLE)));
                created.extend((!has_function || !is_current).then(|| "function outbox.emit".to_owned()));
            }
        } else if !has_table {
            return Err(self.table.missing());
        }
        let name = self.config.publication();
        if !session.is_true(&format!("select {}", publication::exists_sql(&name))).await? {
            session.rows(&publication::create_sql(&self.config, &self.table)).await?;
            created.push(format!("publication {name}"));
        }
        session.rows("commit").await?;
        Ok(created)
    }

    pub async fn check_format(&self) -> Result<()> {
        installed_format(&self.session).await.map(drop)
    }
}

fn function_sql(name: &str) -> String {
    format!(
        "from pg_proc join pg_namespace n on n.oid = pronamespace where nspname = 'outbox' and proname = {}",
        literal(name)
    )
}

async fn has_function(session: &Session, name: &str) -> Result<bool> {
    session.is_true(&format!("select exists (select {})", function_sql(name))).await
}

/// Reads the function's text instead of calling it, which would need a grant and run another role's code.
async fn installed_format(session: &Session) -> Result<Option<u32>> {
    let sql = format!("select substring(prosrc from '[0-9]+') {}", function_sql("format_version"));
    match session.rows(&sql).await?.first().map(|row| row.optional(0)) {
        None => Ok(None),
        Some(Some(format)) if format <= FORMAT => Ok(Some(format)),
        Some(_) => Err(Error::refused(
            Refusal::FormatUnknown,
            format!("the schema `outbox` was installed by a newer outboxd; this one knows format {FORMAT}"),
            "upgrade outboxd",
        )),
    }
}
