//! `sql/outbox.sql`, and how it gets installed.

use outboxd::{
    error::{Kind, Refusal},
    postgres::{Database, Replication, setup_sql},
};
use testbed::{Postgres, Sql};

use super::{Shop, column, config, race, scan, scanned, start, transaction};

const OUTBOX_SQL: &str = include_str!("../../../sql/outbox.sql");
const ID: &str = "00000000-0000-4000-8000-000000000001";

fn installed() -> (Postgres, Sql) {
    let postgres = Postgres::start();
    let sql = postgres.sql();
    sql.execute(OUTBOX_SQL);
    sql.execute(OUTBOX_SQL);
    (postgres, sql)
}

#[test]
fn the_payload_may_be_json_jsonb_or_text_but_must_be_json() {
    let (_postgres, sql) = installed();
    for payload in
        [r#"'{"a": 1}'"#, r#"'{"a": 1}'::json"#, "jsonb_build_object('a', 1)", r#"'{"a": 1}'::varchar"#]
    {
        let id =
            sql.value(&format!("select outbox.emit('t', 'k', {payload}, version => 2, headers => '{{}}')"));
        let stored = sql.value(&format!(
            "select concat_ws('|', type, version, key, payload, headers) from outbox.events where id = '{id}'"
        ));
        assert_eq!(stored, r#"t|2|k|{"a": 1}|{}"#);
    }
    let error = |payload| sql.try_rows(&format!("select outbox.emit('t', 'k', {payload})")).unwrap_err();
    assert!(error("'not json'").contains("invalid input syntax for type json"));
    assert!(error("to_json(repeat('x', 32 << 20))").contains("larger than 31 MiB"));
}

#[test]
fn an_id_may_be_repeated_only_with_the_same_content() {
    let (_postgres, sql) = installed();
    let emit = |arguments: &str| sql.try_rows(&format!("select outbox.emit({arguments}, id => '{ID}')"));
    for same in [
        r#"'t', 'k', '{"a":1,"b":2}'"#,
        r#"'t', 'k', '{"a":1,"b":2}'"#,
        r#"'t', 'k', '{"b": 2, "a": 1}'::jsonb"#,
        r#"'t', 'k', '{"a":1,"b":2}', headers => '{"traceparent": "another span"}'"#,
    ] {
        assert_eq!(emit(same), Ok(vec![vec![Some(ID.into())]]), "{same}");
    }
    for other in [
        r#"'u', 'k', '{"a":1,"b":2}'"#,
        r#"'t', null, '{"a":1,"b":2}'"#,
        r#"'t', 'k', '{"a":1,"b":3}'"#,
        r#"'t', 'k', '{"a":"\u0000"}'"#,
        r#"'t', 'k', null"#,
        r#"'t', 'k', '{"a":1,"b":2}', version => 1"#,
        r#"'t', 'k', '{"a":1,"b":2}', headers => '{"tenant": "x"}'"#,
    ] {
        assert!(emit(other).unwrap_err().contains("already exists with other content"), "{other}");
    }
    assert_eq!(sql.value("select count(*) from outbox.events"), "1");
}

#[test]
fn two_transactions_racing_with_one_id_leave_one_event() {
    let (postgres, sql) = installed();
    let emit = |payload| format!("select outbox.emit('t', 'k', '{payload}', id => '{ID}')");
    for (second, end, succeeds, stays) in
        [(1, "commit", true, "1"), (2, "commit", false, "1"), (2, "rollback", true, "2")]
    {
        let outcome = race(&postgres, &emit(1), &emit(second), end);
        assert_eq!(outcome.is_ok(), succeeds, "{outcome:?}");
        assert_eq!(sql.column("delete from outbox.events returning payload"), [stays]);
    }
}

#[tokio::test]
async fn of_several_installs_at_once_one_creates_everything() {
    let postgres = Postgres::start();
    let database = Database::connect(&config(&postgres.url(), "")).await.unwrap();
    let installs = futures_util::future::try_join_all((0..4).map(|_| database.install())).await.unwrap();
    assert_eq!(
        installs.concat(),
        ["table outbox.events", "function outbox.emit", "publication outboxd_shop"]
    );

    let rival = Database::connect(&config(&postgres.url(), "")).await.unwrap();
    assert_eq!((database.try_lock_setup().await, rival.try_lock_setup().await), (Ok(true), Ok(false)));
}

#[tokio::test]
async fn the_printed_sql_is_all_that_an_unprivileged_relay_and_application_need() {
    let postgres = Postgres::start();
    let sql = postgres.sql();
    sql.execute(r#"create role "re'lay" login; create role app"#);
    let url = format!("postgres://re%27lay@{}/postgres", postgres.address());
    let config = config(&url, r#"publication = "it's $$ \"odd\" \\""#);
    let database = Database::connect(&config).await.unwrap();
    assert!(database.install().await.unwrap_err().fix.contains("setup --print"));

    let printed = setup_sql(&config).unwrap();
    sql.execute(&printed);
    sql.execute(&printed.replace("--   grant", "grant"));
    assert_eq!(database.install().await, Ok(vec![]));
    let mut findings = database.server_findings().await.unwrap();
    findings.retain(|finding| !["WAL_UNCAPPED", "MINOR_VERSION"].contains(&finding.rule));
    assert_eq!((findings, database.publication_findings().await), (vec![], Ok(vec![])));
    Replication::connect(&config).await.unwrap().create_slot().await.unwrap();
    let emit = format!("select outbox.emit('t', 'k', '1', id => '{ID}');");
    sql.execute(&format!("set role app; {emit} {emit}"));
    let (rows, _) = transaction(&mut start(&config).await.unwrap().unwrap()).await;
    assert_eq!(column(&rows, "id"), [ID]);
    assert_eq!(scanned(scan(&database, None, None).await).await, rows);
    database.sighting().await.unwrap();
}

#[tokio::test]
async fn objects_of_a_newer_format_are_refused_and_left_alone() {
    let shop = Shop::open().await;
    shop.database.check_format().await.unwrap();
    shop.sql
        .execute("create or replace function outbox.format_version() returns int language sql as 'select 2'");
    let refused = Kind::Refused(Refusal::FormatUnknown);
    assert_eq!(shop.database.check_format().await.unwrap_err().kind, refused);
    assert_eq!(shop.database.install().await.unwrap_err().kind, refused);
    assert!(shop.sql.try_rows(OUTBOX_SQL).unwrap_err().contains("newer outboxd"));
}

#[tokio::test]
async fn deletes_still_work_on_tables_with_no_key() {
    let tables = "create table outbox (id int, payload text); create table audit_log (line text)";
    let shop =
        Shop::with(tables, "[outbox]\ntable = 'outbox'\ncolumns = { id = 'id', payload = 'payload' }").await;
    shop.sql.execute("insert into outbox values (1); insert into audit_log values ('x')");
    assert_eq!(
        shop.sql.column("delete from outbox returning id; delete from audit_log returning line"),
        ["1", "x"]
    );
    assert!(shop.sql.holds("select to_regnamespace('outbox') is null"));

    assert_eq!(
        (shop.database.drop_slot().await, shop.database.drop_publication().await),
        (Ok(true), Ok(true))
    );
    assert_eq!(
        (shop.database.drop_slot().await, shop.database.drop_publication().await),
        (Ok(false), Ok(false))
    );
}
