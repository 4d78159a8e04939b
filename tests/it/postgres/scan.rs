//! Reading the table back.

use outboxd::{
    event::ColumnKind,
    postgres::{Replication, Selection},
};

use super::{Shop, column, scan, scanned, transaction};

#[tokio::test]
async fn a_row_reads_the_same_from_the_table_as_from_the_wal_whatever_the_database_sets() {
    let sql = r#"
        alter database postgres set datestyle = 'German'; alter database postgres set timezone = 'Asia/Kolkata';
        alter database postgres set bytea_output = 'escape'; alter database postgres set extra_float_digits = -3;
        create domain document as jsonb; create domain body as document; create type "json" as enum ('calm');
        create schema "order";
        create table "order"."Out'box" (
            "Id" bigint, gone int, payload body, raw bytea, ok bool, at timestamptz, local timestamp, ratio float8,
            mood public."json", tags text[], padded char(3), twice bigint generated always as ("Id" * 2) stored);
        alter table "order"."Out'box" drop column gone"#;
    let mapping =
        "[outbox]\ntable = '''\"order\".\"Out'box\"'''\ncolumns = { id = 'Id', payload = 'payload' }";
    let shop = Shop::with(sql, mapping).await;
    shop.sql.execute(
        r#"insert into "order"."Out'box" values
           (1, '{"é":1}', '\x00ff', true, '2026-05-01T15:30:00.5+05:30', 'infinity', 0.1::float8 + 0.2, 'calm', '{a}', 'x'),
           (2, null, null, null, null, null, null, null, null, null)"#,
    );
    let (rows, _) = transaction(&mut shop.stream().await).await;
    let values: Vec<_> = rows[0].values().flatten().collect();
    assert_eq!(
        values.join("|"),
        r#"1|{"é": 1}|\x00ff|t|2026-05-01 10:00:00.5+00|infinity|0.30000000000000004|calm|{a}|x  "#
    );
    use ColumnKind::*;
    let kinds: Vec<_> = rows[0].columns().iter().map(|column| column.kind).collect();
    assert_eq!(kinds, [Number, Json, Bytea, Bool, Timestamptz, Timestamp, Number, Text, Text, Text]);
    assert_eq!(scanned(scan(&shop.database, None, None).await).await, rows);
    assert_eq!(shop.database.table_columns().await.unwrap().as_ref(), Some(rows[0].columns()));
}

#[tokio::test]
async fn the_slots_snapshot_and_its_stream_share_no_row_and_miss_none() {
    let shop = Shop::open().await;
    assert_eq!((shop.database.has_rows().await, shop.database.drop_slot().await), (Ok(false), Ok(true)));
    shop.emit("before");
    let mut replication = Replication::connect(&shop.config).await.unwrap();
    let slot = replication.create_slot().await.unwrap().unwrap();
    shop.emit("after");
    let before = scan(&shop.database, Some(&slot.snapshot), None).await;
    let mut stream = replication.start().await.unwrap().unwrap();
    assert_eq!(column(&scanned(before).await, "key"), ["before"]);
    assert_eq!(column(&transaction(&mut stream).await.0, "key"), ["after"]);
    assert_eq!(shop.database.has_rows().await, Ok(true));
}

#[tokio::test]
async fn rows_are_chosen_by_time_id_or_a_condition_that_cannot_write() {
    let shop = Shop::with("", "[outbox]\nonly = { type = \"it's\" }").await;
    let ids = shop.sql.column(
        "insert into outbox.events (type, key, created_at)
         select case n when 0 then 'other' else 'it''s' end, n, to_timestamp(n) from generate_series(3, 0, -1) n
         returning id",
    );
    let all = Selection { ordered: true, ..Selection::default() };
    for (selection, keys) in [
        (all, "1 2 3"),
        (Selection { since: Some(2_000_000), until: Some(3_000_000), ..all }, "2"),
        (Selection { since: Some(i64::MIN), until: Some(i64::MAX), ..all }, "1 2 3"),
        (Selection { id: Some(&ids[0]), ..all }, "3"),
        (Selection { id: Some("no ' uuid"), ..all }, ""),
        (Selection { condition: Some("WHERE key = '0' or key = '1' -- a comment"), ..all }, "1"),
    ] {
        assert_eq!(column(&scanned(shop.database.select(selection).await).await, "key").join(" "), keys);
    }
    for faulty in ["sent is null", "true); commit; delete from outbox.events where (true"] {
        assert_eq!(scan(&shop.database, None, Some(faulty)).await.err().unwrap().exit_code(), 2);
    }
    let mut writing = scan(&shop.database, None, Some("outbox.emit('t', 'k', '1') is null")).await.unwrap();
    assert!(writing.next().await.unwrap_err().message.contains("read-only"));
    assert_eq!(shop.sql.value("select count(*) from outbox.events"), "4");
}

#[tokio::test]
async fn a_scan_reads_no_further_ahead_than_its_reader_and_a_broken_one_is_an_error() {
    let shop = Shop::open().await;
    shop.sql
        .execute("insert into outbox.events (type) select repeat('x', 20000) from generate_series(1, 5000)");
    shop.sql.execute("analyze outbox.events");
    let mut scan = shop.database.select(Selection::default()).await.unwrap();
    assert_eq!(scan.estimate(), 5_000);
    scan.next().await.unwrap().unwrap();
    let end_it = "select pg_terminate_backend(pid) from pg_stat_activity where wait_event = 'ClientWrite'";
    super::patiently(async {
        while !shop.sql.holds(end_it) {
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        }
    })
    .await;
    while let Ok(row) = scan.next().await {
        assert!(row.is_some(), "a cut scan looked complete");
    }
}
