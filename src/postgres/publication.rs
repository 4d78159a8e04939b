//! The publication: whether it sends every insert now, and a fingerprint that tells if it ever did not.

use super::{
    database::Database,
    table::{Table, identifier, literal},
};
use crate::{
    config::Config,
    error::{Error, Refusal, Result},
    report::Finding,
};

/// Publishes inserts only, so that the application's DELETE needs no replica identity.
pub fn create_sql(config: &Config, table: &Table) -> String {
    if !config.outbox.has_table() {
        // Messages belong to no publication, but pgoutput wants one.
        return format!("create publication {};", identifier(&config.publication()));
    }
    format!(
        "create publication {} for table {table} with (publish = 'insert', publish_via_partition_root = true);",
        identifier(&config.publication())
    )
}

/// A finding, and whether its fix is SQL that touches nothing but the publication.
type Flaw = (Finding, bool);

impl Database {
    /// SQL that defines `outbox`, its `ancestors` and, as `unsent`, the tables below it whose rows are never
    /// sent as its own. It reads the catalogs directly: `pg_partition_tree` would wait for locks.
    fn family_sql(&self) -> String {
        format!(
            "with recursive outbox as (select {} as oid),
             ancestors as (select oid from outbox
                           union all select inhparent from pg_inherits join ancestors on inhrelid = oid),
             below as (select oid from outbox
                       union all select inhrelid from pg_inherits join below on inhparent = oid),
             unsent as (select oid from below where (
               select relpersistence <> 'p' and relkind = 'r' or relkind = 'f'
                      or not relispartition and c.oid <> (select oid from outbox)
               from pg_class c where c.oid = below.oid))",
            self.table.oid_sql()
        )
    }

    /// Undoing a change does not restore it: altering a publication gives its row a new xmin, and adding a table
    /// again gives the membership a new oid.
    pub(super) fn fingerprint_sql(&self) -> String {
        format!(
            "({family}, publication as (select oid, xmin from pg_publication where pubname = {name})
              select format('publication=%s table=%s member=%s schema=%s unsent=%s',
                (select oid || '/' || xmin from publication),
                (select oid from outbox),
                array(select r.oid from pg_publication_rel r where prpubid = (select oid from publication)
                      and prrelid = any (array(select oid from ancestors)) order by 1),
                array(select n.oid from pg_publication_namespace n where pnpubid = (select oid from publication)
                      and pnnspid = any (array(select (select relnamespace from pg_class c where c.oid = a.oid)
                                               from ancestors a)) order by 1),
                array(select oid from unsent order by 1)))",
            family = self.family_sql(),
            name = literal(&self.config.publication()),
        )
    }

    /// Whether the publication, or the outbox's place in it, was written by a transaction that began after this one.
    pub async fn is_publication_newer_than(&self, transaction: u32) -> Result<bool> {
        let sql = format!(
            "with publication as (select oid, xmin from pg_publication where pubname = {})
             select exists (select from (
               select xmin from publication union all
               select r.xmin from pg_publication_rel r join publication p on p.oid = prpubid where prrelid = {}) writers
             where age(xmin) >= 0 and age(xmin) < age('{transaction}'::xid))",
            literal(&self.config.publication()),
            self.table.oid_sql()
        );
        self.session.is_true(&sql).await
    }

    pub async fn publication_findings(&self) -> Result<Vec<Finding>> {
        Ok(self.publication_flaws().await?.into_iter().map(|(finding, _)| finding).collect())
    }

    /// Mends what the publication itself can; the tables are the user's to alter. Returns the SQL that it ran.
    pub async fn repair_publication(&self) -> Result<Vec<String>> {
        let mut flaws = self.publication_flaws().await?;
        flaws.retain(|(finding, _)| finding.is_error());
        if let Some((finding, _)) = flaws.iter().find(|(_, is_ours)| !is_ours) {
            return Err(Error::refused(Refusal::PublicationChanged, &finding.message, &finding.fix));
        }
        let statements: Vec<_> = flaws.into_iter().map(|(finding, _)| finding.fix).collect();
        if !statements.is_empty() {
            self.session.rows(&format!("set local lock_timeout = '5s'; {}", statements.join("\n"))).await?;
        }
        Ok(statements)
    }

    pub async fn has_publication(&self) -> Result<bool> {
        self.session.is_true(&format!("select {}", exists_sql(&self.config.publication()))).await
    }

    /// Says whether there was one.
    pub async fn drop_publication(&self) -> Result<bool> {
        let (name, exists) = (self.config.publication(), self.has_publication().await?);
        self.session.rows(&format!("drop publication if exists {}", identifier(&name))).await?;
        Ok(exists)
    }

    async fn publication_flaws(&self) -> Result<Vec<Flaw>> {
        let (table, name) = (&self.table, self.config.publication());
        if !self.config.outbox.has_table() {
            let exists = self.has_publication().await?;
            return Ok(Vec::from_iter((!exists).then(|| self.missing_publication())));
        }
        let sql = format!(
            "select c.oid is null, p.oid is null, pubinsert,
                    concat(case when pubupdate then ', update' end, case when pubdelete then ', delete' end,
                           case when pubtruncate then ', truncate' end),
                    relkind = 'p' and not pubviaroot,
                    r.oid is not null or puballtables or exists (
                      select from pg_publication_namespace where pnpubid = p.oid and pnnspid = relnamespace),
                    prqual is not null, prattrs is not null,
                    (pubupdate or pubdelete) and relkind = 'r' and relreplident <> 'f' and not exists (
                      select from pg_index where indrelid = c.oid
                      and case relreplident when 'd' then indisprimary when 'i' then indisreplident end),
                    case when relispartition then pg_partition_root(c.oid) end
             from (select) one
             left join pg_class c on c.oid = {}
             left join pg_publication p on pubname = {}
             left join pg_publication_rel r on prpubid = p.oid and prrelid = c.oid",
            table.oid_sql(),
            literal(&name)
        );
        let row = self.session.row(&sql).await?;
        if row.is_true(0) {
            let Error { message, fix, .. } = table.missing();
            return Ok(vec![(Finding::error("TABLE_MISSING", message, fix), false)]);
        }
        let mut flaws = self.unsent_tables().await?;
        if let Some(root) = row.text(9) {
            let message = format!("{table} is a partition, whose rows may be sent under another name");
            flaws.push((
                Finding::error("TABLE_IS_PARTITION", message, format!("set `outbox.table` to {root}")),
                false,
            ));
        }
        if row.is_true(1) {
            flaws.push(self.missing_publication());
            return Ok(flaws);
        }
        let mut flaw = |rule, cause: &str, fix: String| {
            flaws.push((Finding::error(rule, format!("the publication `{name}` {cause}"), fix), true));
        };

        let alter = format!("alter publication {}", identifier(&name));
        if !row.is_true(2) {
            let fix = format!("{alter} set (publish = 'insert{}');", row.string(3));
            flaw("PUBLICATION_NO_INSERTS", "does not publish inserts", fix);
        }
        if row.is_true(4) {
            let fix = format!("{alter} set (publish_via_partition_root = true);");
            flaw("PUBLICATION_NOT_VIA_ROOT", "sends rows under the names of their partitions", fix);
        }
        let add = format!("{alter} add table {table};");
        let add_again = format!("{alter} drop table {table}; {add}");
        if !row.is_true(5) {
            flaw("PUBLICATION_LACKS_TABLE", &format!("does not include {table}"), add);
        } else if row.is_true(6) {
            flaw("PUBLICATION_ROW_FILTER", &format!("filters the rows of {table}"), add_again);
        } else if row.is_true(7) {
            flaw("PUBLICATION_COLUMN_LIST", &format!("sends only some columns of {table}"), add_again);
        }
        if row.is_true(5) && row.is_true(8) {
            let message =
                format!("`{name}` publishes updates or deletes, which fail on {table}: it has no key");
            let fix = format!("{alter} set (publish = 'insert');");
            flaws.push((Finding::warning("PUBLICATION_BLOCKS_DELETE", message, fix), true));
        }
        Ok(flaws)
    }

    fn missing_publication(&self) -> Flaw {
        let message = format!("the publication `{}` does not exist", self.config.publication());
        (Finding::error("PUBLICATION_MISSING", message, create_sql(&self.config, &self.table)), true)
    }

    async fn unsent_tables(&self) -> Result<Vec<Flaw>> {
        let sql = format!(
            "{} select oid::regclass, relpersistence = 'u' from unsent join pg_class using (oid) order by oid",
            self.family_sql()
        );
        let rows = self.session.rows(&sql).await?;
        let findings = rows.iter().map(|row| match row.string(0) {
            name if row.is_true(1) => Finding::error(
                "TABLE_UNLOGGED",
                format!("{name} is unlogged, so its rows never reach the WAL"),
                format!("alter table {name} set logged;"),
            ),
            name => Finding::error(
                "TABLE_CHILD_UNSENT",
                format!(
                    "{name} is a foreign or inheriting table, so its rows are not sent as {}",
                    self.table
                ),
                format!("detach {name}, and partition the outbox with PARTITION BY into ordinary tables"),
            ),
        });
        Ok(findings.map(|finding| (finding, false)).collect())
    }
}

pub fn exists_sql(name: &str) -> String {
    format!("exists (select from pg_publication where pubname = {})", literal(name))
}
