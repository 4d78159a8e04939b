//! What is wrong with this server for a relay. An error is a reason not to run; all else is a warning.

use std::collections::HashMap;

use super::{
    database::Database,
    messages,
    replication::Replication,
    slot::{self, RETAINED_SQL},
    table::{identifier, literal},
};
use crate::{
    error::{Error, Kind, Refusal, Result},
    report::Finding,
};

/// The first minor release of each major in which logical decoding neither loses changes around DDL nor lets
/// a slot move back.
const SOUND_RELEASES: [u32; 3] = [15_0014, 16_0010, 17_0006];
/// Another slot that keeps less than one WAL segment costs nothing yet.
const ABANDONED_BYTES: u64 = 16 << 20;
const RELOAD: &str = "select pg_reload_conf();";
const RESTART: &str = "-- then restart Postgres";

struct ServerSettings(HashMap<String, String>);

impl ServerSettings {
    fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    fn number(&self, name: &str) -> i64 {
        self.text(name).parse().unwrap_or(0)
    }
}

impl Database {
    /// Changes nothing. A slot that does not exist is no finding: only the checkpoint can say if it should.
    pub async fn server_findings(&self) -> Result<Vec<Finding>> {
        let rows = self.session.rows("select name, setting from pg_settings").await?;
        let settings = ServerSettings(rows.iter().map(|row| (row.string(0), row.string(1))).collect());
        let mut findings = setting_findings(&settings, self.session.version);
        if self.session.is_standby {
            findings.push(Finding::warning(
                "SERVER_IS_STANDBY",
                "the server is a standby, so the relay waits until it is promoted",
                "point `postgres.url` at the primary, or list every host: postgres://one,two/database",
            ));
        }
        findings.extend(self.grant_findings().await?);
        findings.extend(self.room_findings(&settings).await?);
        findings.extend(self.slot_findings().await?);
        findings.extend(self.abandoned_slots().await?);
        findings.extend(self.failover_findings(&settings).await?);
        let explained = ["SERVER_IS_STANDBY", "WAL_LEVEL", "ROLE_NO_REPLICATION", "SENDERS_FULL"];
        if !findings.iter().any(|finding| explained.contains(&finding.rule)) {
            findings.extend(Replication::connect(&self.config).await.err().map(|error| match error.kind {
                Kind::Unavailable => Finding::warning("REPLICATION_CONNECTION", error.message, error.fix),
                _ => Finding::error("REPLICATION_CONNECTION", error.message, error.fix),
            }));
        }
        findings.sort_by_key(|finding| finding.severity);
        Ok(findings)
    }

    async fn grant_findings(&self) -> Result<Vec<Finding>> {
        let sql = format!(
            "select session_user,
                    (select rolsuper or rolreplication from pg_roles where rolname = session_user)
                      or exists (select from pg_roles where rolname = 'rds_replication' and pg_has_role(oid, 'member')),
                    to_regrole('rds_replication') is not null,
                    not (has_schema_privilege(relnamespace, 'usage') and has_table_privilege(c.oid, 'select')),
                    not has_table_privilege(c.oid, 'delete'), row_security_active(c.oid)
             from (select) one left join pg_class c on c.oid = {}",
            self.table.oid_sql()
        );
        let row = self.session.row(&sql).await?;
        let (role, table) = (identifier(&row.string(0)), &self.table);
        let mut findings = Vec::new();
        if !row.is_true(1) {
            let fix = match row.is_true(2) {
                true => format!("grant rds_replication to {role};"),
                false => format!("alter role {role} replication;"),
            };
            findings.push(Finding::error(
                "ROLE_NO_REPLICATION",
                format!("the role {role} may not replicate"),
                fix,
            ));
        }
        if !self.config.outbox.has_table() {
            let revoke = self.session.row(&format!("select {}", messages::REVOKE_SQL)).await?;
            let open = messages::check_closed(revoke.text(0)).err();
            findings.extend(open.map(|error| Finding::error("MESSAGES_PUBLIC", error.message, error.fix)));
            return Ok(findings);
        }
        if row.is_true(3) {
            findings.push(Finding::warning(
                "ROLE_NO_SELECT",
                format!(
                    "the role {role} may not read {table}, which setup, audit, recover and retention need"
                ),
                format!(
                    "grant usage on schema {} to {role}; grant select on {table} to {role};",
                    identifier(table.schema())
                ),
            ));
        }
        if row.is_true(4) && self.config.outbox.retention.is_some() {
            findings.push(Finding::warning(
                "ROLE_NO_DELETE",
                format!("the role {role} may not delete from {table}, so `outbox.retention` prunes nothing"),
                format!("grant delete on {table} to {role};"),
            ));
        }
        if row.is_true(5) {
            findings.push(Finding::warning(
                "ROW_SECURITY",
                format!(
                    "row security hides rows of {table} from {role}, so audit, recover and retention fail"
                ),
                format!("alter role {role} bypassrls;"),
            ));
        }
        Ok(findings)
    }

    async fn room_findings(&self, settings: &ServerSettings) -> Result<Vec<Finding>> {
        let sql = format!(
            "select count(*), (select count(*) from pg_stat_replication),
                    bool_or(slot_name = {0}), bool_or(slot_name = {0} and active)
             from pg_replication_slots",
            literal(&self.config.slot())
        );
        let row = self.session.row(&sql).await?;
        let mut findings = Vec::new();
        let raise =
            |name: &str| format!("alter system set {name} = {}; {RESTART}", settings.number(name) + 10);
        let (slots, senders) = (settings.number("max_replication_slots"), settings.number("max_wal_senders"));
        if !row.is_true(2) && row.parse::<i64>(0)? >= slots {
            let message = format!("no replication slot is free: max_replication_slots is {slots}");
            findings.push(Finding::error("SLOTS_FULL", message, raise("max_replication_slots")));
        }
        if row.parse::<i64>(1)? >= senders {
            let whom = if row.is_true(3) { "a second relay" } else { "the relay" };
            let message = format!("no WAL sender is free for {whom}: max_wal_senders is {senders}");
            let finding = if senders == 0 { Finding::error } else { Finding::warning };
            findings.push(finding("SENDERS_FULL", message, raise("max_wal_senders")));
        }
        Ok(findings)
    }

    async fn slot_findings(&self) -> Result<Option<Finding>> {
        let name = self.config.slot();
        let slot = match self.slot().await {
            Ok(Some(slot)) => slot,
            Ok(None) => return Ok(None),
            Err(Error { kind: Kind::Refused(_), message, fix }) => {
                return Ok(Some(Finding::error("SLOT_UNFIT", message, fix)));
            }
            Err(error) => return Err(error),
        };
        if let Some(reason) = &slot.lost {
            let Error { message, fix, .. } = slot::lost(&name, Some(reason));
            return Ok(Some(Finding::error(Refusal::SlotLost.id(), message, fix)));
        }
        Ok(slot.safe_bytes.filter(|&safe| safe < slot.retained_bytes / 3).map(|safe| {
            let (kept, left) = (slot.retained_bytes >> 20, safe >> 20);
            Finding::warning(
                "SLOT_NEAR_CAP",
                format!("the slot `{name}` keeps {kept} MB of WAL and is lost after {left} MB more"),
                format!(
                    "alter system set max_slot_wal_keep_size = '{}MB'; {RELOAD} -- and get the relay running",
                    2 * (kept + left) + 64
                ),
            )
        }))
    }

    async fn abandoned_slots(&self) -> Result<Vec<Finding>> {
        let sql = format!(
            "select slot_name, pg_size_pretty({RETAINED_SQL}) from pg_replication_slots
             where not active and not pg_is_in_recovery() and slot_name <> {} and {RETAINED_SQL} >= {ABANDONED_BYTES}
             order by 1",
            literal(&self.config.slot())
        );
        let rows = self.session.rows(&sql).await?;
        let findings = rows.iter().map(|row| {
            let name = row.string(0);
            Finding::warning(
                "SLOT_ABANDONED",
                format!("nothing reads the slot `{name}`, which keeps {} of WAL", row.string(1)),
                format!(
                    "select pg_drop_replication_slot({}); -- if its reader is gone for good; \
                     `outboxd teardown` retires a relay",
                    literal(&name)
                ),
            )
        });
        Ok(findings.collect())
    }

    /// Silent on a server that has no standby to fail over to.
    async fn failover_findings(&self, settings: &ServerSettings) -> Result<Vec<Finding>> {
        let name = self.config.slot();
        let sql = format!(
            "select string_agg(slot_name, ',' order by slot_name) filter (where slot_type = 'physical' and active),
                    exists (select from pg_stat_replication join pg_stat_activity a using (pid) where a.datid is null),
                    bool_or(slot_name = {} and to_jsonb(s) ->> 'failover' = 'false')
             from pg_replication_slots s",
            literal(&name)
        );
        let row = self.session.row(&sql).await?;
        let mut findings = Vec::new();
        if !row.is_true(1) {
            return Ok(findings);
        }
        if self.session.version < 17_0000 {
            return Ok(vec![Finding::warning(
                "FAILOVER_LOSES_SLOT",
                "before Postgres 17 a standby has no copy of the slot, so the relay stops after a failover",
                "upgrade to Postgres 17, or have Patroni keep the slot; else run `outboxd recover` after a failover",
            )]);
        }
        if row.is_true(2) {
            findings.push(Finding::warning(
                "FAILOVER_LOSES_SLOT",
                format!("`{name}` is not a failover slot, so the relay stops after a failover"),
                format!(
                    "with the relay stopped: psql 'dbname=DATABASE replication=database' \
                     -c 'ALTER_REPLICATION_SLOT {name} (FAILOVER true)'"
                ),
            ));
        }
        if settings.text("synchronized_standby_slots").is_empty() {
            findings.push(Finding::warning(
                "FAILOVER_UNSYNCHRONIZED",
                "the relay can run ahead of the standbys and publish events that a failover then loses",
                format!(
                    "alter system set synchronized_standby_slots = {}; {RELOAD} -- and on each standby set \
                     primary_slot_name, sync_replication_slots = on and hot_standby_feedback = on",
                    literal(row.text(0).unwrap_or("STANDBY_SLOT"))
                ),
            ));
        }
        Ok(findings)
    }
}

fn setting_findings(settings: &ServerSettings, version: u32) -> Vec<Finding> {
    let mut findings = Vec::new();
    if settings.text("wal_level") != "logical" {
        findings.push(Finding::error(
            "WAL_LEVEL",
            format!("wal_level is `{}`, and the relay needs `logical`", settings.text("wal_level")),
            format!(
                "alter system set wal_level = logical; {RESTART} (on Amazon RDS: rds.logical_replication = 1)"
            ),
        ));
    }
    if settings.text("server_encoding") == "SQL_ASCII" {
        findings.push(Finding::error(
            "ENCODING",
            "the database's encoding is SQL_ASCII, in which one byte that is not UTF-8 stops the stream for good",
            "move the data to a database made with: createdb --encoding=UTF8 --template=template0 NAME",
        ));
    }
    if could_be_synchronous(settings.text("synchronous_standby_names"), settings.text("application_name")) {
        findings.push(Finding::error(
            "SYNCHRONOUS_STANDBY",
            "synchronous_standby_names matches the relay, so commits would wait for Kafka and not for a standby",
            format!("alter system set synchronous_standby_names = 'STANDBY_NAME'; {RELOAD} -- the real ones, no *"),
        ));
    }
    if settings.number("max_slot_wal_keep_size") < 0 {
        findings.push(Finding::warning(
            "WAL_UNCAPPED",
            "max_slot_wal_keep_size is not set, so a stopped relay keeps WAL until the disk is full",
            format!(
                "alter system set max_slot_wal_keep_size = '50GB'; {RELOAD} -- or what the disk can spare"
            ),
        ));
    }
    if let seconds @ 1.. = settings.number("idle_replication_slot_timeout") {
        findings.push(Finding::warning(
            "SLOT_IDLE_TIMEOUT",
            format!("Postgres invalidates the slot once the relay has been away for {seconds} s"),
            format!("alter system set idle_replication_slot_timeout = 0; {RELOAD}"),
        ));
    }
    if let Some(sound) =
        SOUND_RELEASES.iter().find(|&&sound| sound / 1_0000 == version / 1_0000 && version < sound)
    {
        findings.push(Finding::warning(
            "MINOR_VERSION",
            format!(
                "Postgres {}.{} has known faults in logical decoding",
                version / 1_0000,
                version % 1_0000
            ),
            format!("upgrade to {}.{} or later", sound / 1_0000, sound % 1_0000),
        ));
    }
    findings
}

/// `names` is such as `a, b` or `ANY 1 ("a b", *)`. Postgres compares them without case.
pub fn could_be_synchronous(names: &str, application: &str) -> bool {
    let is_list = names.trim_end().ends_with(')');
    let list = names
        .split_once('(')
        .filter(|_| is_list)
        .map_or(names, |(_, list)| list.trim_end_matches([')', ' ']));
    let mut names = list.split(',').map(|name| name.trim().trim_matches('"'));
    names.any(|name| name == "*" || name.eq_ignore_ascii_case(application))
}
