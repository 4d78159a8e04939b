//! Each finding on the server, by breaking a real one. Where the fix is SQL, running it must clear the finding.

use outboxd::{
    config::Config,
    error::Kind,
    postgres::{Database, Replication},
    report::Finding,
};
use testbed::Postgres;

use super::{Shop, config, patiently};

async fn find(config: &Config, rule: &str) -> Option<Finding> {
    let findings = Database::connect(config).await.unwrap().server_findings().await.unwrap();
    findings.into_iter().find(|finding| finding.rule == rule)
}

/// Expects each rule with its severity (`true` for an error), applies the fixes, and expects none.
async fn found_and_fixed(postgres: &Postgres, config: &Config, rules: &[(&str, bool)]) {
    for &(rule, is_error) in rules {
        let finding = find(config, rule).await.unwrap_or_else(|| panic!("{rule} was not found"));
        assert_eq!(finding.is_error(), is_error, "{finding}");
        let statements = finding.fix.split(" -- ").next().unwrap();
        statements.split_inclusive(';').for_each(|statement| postgres.sql().execute(statement));
    }
    postgres.restart();
    for (rule, _) in rules {
        assert_eq!(find(config, rule).await, None);
    }
}

#[tokio::test]
async fn a_sound_server_has_no_findings_before_setup_or_while_the_relay_runs() {
    let postgres = Postgres::builder()
        .setting("max_slot_wal_keep_size", "1GB")
        .setting("max_replication_slots", "1")
        .start();
    let config = config(&postgres.url(), "");
    let database = Database::connect(&config).await.unwrap();
    // Whether the installed release is recent is not this test's business.
    let findings = async || {
        let all = database.server_findings().await.unwrap();
        all.into_iter().filter(|finding| finding.rule != "MINOR_VERSION").collect::<Vec<_>>()
    };
    assert_eq!(findings().await, []);
    database.install().await.unwrap();
    Replication::connect(&config).await.unwrap().create_slot().await.unwrap();
    let _stream = super::start(&config).await.unwrap().unwrap();
    assert_eq!(findings().await, []);
}

#[tokio::test]
async fn wrong_settings_are_found_and_fixed() {
    let postgres = Postgres::builder()
        .setting("wal_level", "replica")
        .setting("max_replication_slots", "0")
        .setting("max_wal_senders", "0")
        .setting("synchronous_standby_names", "*")
        .start();
    let config = config(&postgres.url(), "");
    assert_eq!(Replication::connect(&config).await.err().unwrap().kind, Kind::Unavailable);
    let mut rules = vec![
        ("WAL_LEVEL", true),
        ("SLOTS_FULL", true),
        ("SENDERS_FULL", true),
        ("SYNCHRONOUS_STANDBY", true),
        ("WAL_UNCAPPED", false),
    ];
    if postgres.major_version() >= 18 {
        postgres.configure("idle_replication_slot_timeout", "1h");
        postgres.restart();
        rules.push(("SLOT_IDLE_TIMEOUT", false));
    }
    found_and_fixed(&postgres, &config, &rules).await;
}

#[tokio::test]
async fn missing_grants_are_found_and_fixed() {
    let shop = Shop::open().await;
    shop.sql.execute("create role relay login; alter table outbox.events enable row level security");
    let url = format!("postgres://relay@{}/postgres", shop.postgres.address());
    let rules = [
        ("ROLE_NO_REPLICATION", true),
        ("ROLE_NO_SELECT", false),
        ("ROLE_NO_DELETE", false),
        ("ROW_SECURITY", false),
    ];
    found_and_fixed(&shop.postgres, &config(&url, "[outbox]\nretention = '1d'"), &rules).await;
}

#[tokio::test]
async fn slots_that_keep_wal_are_found_and_fixed() {
    let shop = Shop::open().await;
    shop.sql.execute("select pg_create_logical_replication_slot('left_behind', 'pgoutput')");
    for _ in 0..6 {
        shop.emit("k");
        shop.sql.execute("select pg_switch_wal()");
    }
    shop.sql.execute("alter system set max_slot_wal_keep_size = '96MB'");
    shop.postgres.restart();
    found_and_fixed(&shop.postgres, &shop.config, &[("SLOT_ABANDONED", false), ("SLOT_NEAR_CAP", false)])
        .await;
}

#[tokio::test]
async fn a_database_or_a_slot_that_cannot_serve_is_an_error() {
    let postgres = Postgres::start();
    let sql = postgres.sql();
    sql.execute("create database bytes encoding 'SQL_ASCII' template template0");
    let elsewhere = config(&postgres.url_of("bytes"), "");
    assert!(find(&elsewhere, "ENCODING").await.unwrap().is_error());

    sql.execute("select pg_create_logical_replication_slot('outboxd_shop', 'pgoutput', false, true)");
    for (config, cause) in [(config(&postgres.url(), ""), "two-phase"), (elsewhere, "another database")] {
        assert!(find(&config, "SLOT_UNFIT").await.unwrap().message.contains(cause));
        assert_eq!(super::start(&config).await.err().unwrap().exit_code(), 4);
        assert_eq!(Database::connect(&config).await.unwrap().drop_slot().await.unwrap_err().exit_code(), 4);
    }
}

#[tokio::test]
async fn what_a_failover_would_lose_is_found_once_there_is_a_standby() {
    let shop = Shop::open().await;
    let standby = shop.postgres.standby(&["-C", "-S", "standby"]);
    shop.sql.wait_until("select exists (select from pg_stat_replication where state = 'streaming')");
    assert!(!find(&config(&standby.url(), ""), "SERVER_IS_STANDBY").await.unwrap().is_error());
    if shop.postgres.major_version() < 17 {
        assert!(
            find(&shop.config, "FAILOVER_LOSES_SLOT").await.unwrap().message.contains("before Postgres 17")
        );
        return;
    }
    assert_eq!(find(&shop.config, "FAILOVER_LOSES_SLOT").await, None);
    shop.sql.execute("select pg_create_logical_replication_slot('plain', 'pgoutput')");
    let plain = config(&shop.postgres.url(), "slot = 'plain'");
    let fix = find(&plain, "FAILOVER_LOSES_SLOT").await.unwrap().fix;
    let url = format!("{}?replication=database", shop.postgres.url());
    testbed::run(Postgres::program("psql").args(["-Xc", fix.rsplit('\'').nth(1).unwrap(), &url])).success();
    assert_eq!(find(&plain, "FAILOVER_LOSES_SLOT").await, None);

    let fix = find(&shop.config, "FAILOVER_UNSYNCHRONIZED").await.unwrap().fix;
    fix.split_inclusive(';').for_each(|statement| shop.sql.execute(statement));
    patiently(async { while find(&shop.config, "FAILOVER_UNSYNCHRONIZED").await.is_some() {} }).await;
}
