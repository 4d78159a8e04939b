//! Each way in which a publication can hide rows: found while it lasts, mended, and remembered afterwards.

use super::Shop;

const PARTITIONED: &str = "create schema s; create table s.box (id int, payload text) partition by list (id);
                           create table s.one partition of s.box for values in (1); create table other (x int)";
const MAPPING: &str = "[outbox]\ntable = 's.box'\ncolumns = { id = 'id', payload = 'payload' }";

impl Shop {
    async fn fingerprint(&self) -> String {
        self.database.sighting().await.unwrap().publication
    }

    async fn rules(&self) -> Vec<&'static str> {
        self.database.publication_findings().await.unwrap().iter().map(|finding| finding.rule).collect()
    }
}

#[tokio::test]
async fn a_change_that_hides_rows_is_found_and_shows_even_after_its_repair() {
    let shop = Shop::with(PARTITIONED, MAPPING).await;
    for (change, rule) in [
        ("alter publication outboxd_shop drop table s.box", "PUBLICATION_LACKS_TABLE"),
        ("alter publication outboxd_shop set (publish = 'truncate')", "PUBLICATION_NO_INSERTS"),
        (
            "alter publication outboxd_shop set (publish_via_partition_root = false)",
            "PUBLICATION_NOT_VIA_ROOT",
        ),
        ("alter publication outboxd_shop set table s.box where (id > 1)", "PUBLICATION_ROW_FILTER"),
        ("alter publication outboxd_shop set table s.box (id)", "PUBLICATION_COLUMN_LIST"),
        ("drop publication outboxd_shop", "PUBLICATION_MISSING"),
        ("alter table s.box rename to old; create table s.box (like s.old)", "PUBLICATION_LACKS_TABLE"),
        ("drop table s.box; create table s.box (like s.old)", "PUBLICATION_LACKS_TABLE"),
    ] {
        let before = shop.fingerprint().await;
        shop.sql.execute(change);
        assert_eq!(shop.rules().await, [rule], "{change}");
        assert_ne!(shop.fingerprint().await, before, "{change}");
        assert_eq!(shop.database.repair_publication().await.unwrap().len(), 1);
        assert_eq!(shop.rules().await, [""; 0], "{change}");
        assert_ne!(shop.fingerprint().await, before, "{change}, repaired");
    }
    assert_eq!(shop.database.repair_publication().await, Ok(vec![]));
    shop.sql.execute("alter publication outboxd_shop set (publish = 'insert, delete')");
    assert_eq!(shop.rules().await, ["PUBLICATION_BLOCKS_DELETE"]);
}

#[tokio::test]
async fn tables_whose_rows_are_never_sent_are_found_and_left_to_their_owner() {
    let shop = Shop::with(PARTITIONED, MAPPING).await;
    for (change, rule) in [
        ("create unlogged table s.two partition of s.box for values in (2)", "TABLE_UNLOGGED"),
        ("drop table s.box", "TABLE_MISSING"),
        ("create table s.box (id int); create table s.child () inherits (s.box)", "TABLE_CHILD_UNSENT"),
        (
            "drop table s.child; create table root (id int) partition by list (id);
          alter table root attach partition s.box default",
            "TABLE_IS_PARTITION",
        ),
    ] {
        let before = shop.fingerprint().await;
        shop.sql.execute(change);
        assert_eq!(shop.rules().await[0], rule, "{change}");
        assert_ne!(shop.fingerprint().await, before, "{change}");
        assert_eq!(shop.database.repair_publication().await.unwrap_err().exit_code(), 4);
    }
}

#[tokio::test]
async fn a_schema_taken_out_of_the_publication_and_put_back_shows() {
    let publication =
        "create publication outboxd_shop for tables in schema s with (publish_via_partition_root)";
    let shop = Shop::with(&format!("{PARTITIONED}; {publication}"), MAPPING).await;
    let before = shop.fingerprint().await;
    shop.sql.execute(
        "alter publication outboxd_shop drop tables in schema s; alter publication outboxd_shop add tables in schema s",
    );
    assert_eq!(shop.rules().await, [""; 0]);
    assert_ne!(shop.fingerprint().await, before);
}

#[tokio::test]
async fn upkeep_does_not_change_the_fingerprint_and_locks_do_not_delay_it() {
    let shop = Shop::with(PARTITIONED, MAPPING).await;
    let before = shop.fingerprint().await;
    for upkeep in [
        "create table s.two partition of s.box for values in (2)",
        "alter table s.box detach partition s.one",
        "alter publication outboxd_shop add table other",
        "alter table s.box add column note text, alter column payload type varchar(10)",
        "create index on s.box (id); grant select on s.box to public; truncate s.box",
        "vacuum (full, freeze, analyze) s.box, pg_publication, pg_publication_rel",
        "begin; lock table s.box",
    ] {
        shop.sql.execute(upkeep);
        assert_eq!(shop.fingerprint().await, before, "{upkeep}");
    }
}
