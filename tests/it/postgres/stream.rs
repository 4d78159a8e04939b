//! The replication stream: what it delivers, what it confirms, and how it ends.

use std::time::Duration;

use outboxd::{
    error::{Kind, Refusal},
    event::Wal,
    postgres::Replication,
};
use testbed::{Authority, Postgres, Proxy};

use super::{Shop, column, config, failure, next, patiently, start, transaction};

const SLOT_IS_FREE: &str = "select not active from pg_replication_slots";

#[tokio::test]
async fn only_committed_inserts_into_the_outbox_arrive_even_when_all_is_published() {
    let shop =
        Shop::with("create table other (x text); create publication outboxd_shop for all tables", "").await;
    assert_eq!(shop.database.publication_findings().await, Ok(vec![]));
    let mut stream = shop.stream().await;
    shop.sql.execute("begin; select outbox.emit('t', 'rolled back', '1'); rollback");
    shop.sql.execute(
        "begin;
         insert into other values (repeat('x', 40 << 20));
         select outbox.emit('t', 'toasted', to_json(string_agg(md5(n::text), ''))) from generate_series(1, 10000) n;
         savepoint s; select outbox.emit('t', 'undone', '1'); rollback to s;
         update outbox.events set version = 2; delete from outbox.events; truncate outbox.events;
         select pg_logical_emit_message(true, 'outboxd', 'x')",
    );
    shop.sql.copy_in("copy outbox.events (type, key) from stdin", "t\tcopied\nt\t\\N\n");
    shop.sql.execute("commit");
    let (rows, _) = transaction(&mut stream).await;
    assert_eq!(column(&rows, "key"), ["toasted", "copied", "NULL"]);
    assert_eq!(column(&rows, "payload")[0].len(), 320_002);
}

#[tokio::test]
async fn a_partitioned_outbox_arrives_in_the_shape_of_its_root() {
    let tables = "create table box (id int, payload text) partition by list (id);
                  create table one (payload text, id int); alter table box attach partition one for values in (1)";
    let shop =
        Shop::with(tables, "[outbox]\ntable = 'box'\ncolumns = { id = 'id', payload = 'payload' }").await;
    let mut stream = shop.stream().await;
    shop.sql.execute(
        "create table two partition of box for values in (2); insert into box values (1, 'a'), (2, 'b')",
    );
    let (rows, _) = transaction(&mut stream).await;
    assert_eq!([column(&rows, "id"), column(&rows, "payload")].concat(), ["1", "2", "a", "b"]);
}

#[tokio::test]
async fn the_slot_has_one_holder_and_moves_only_when_confirmed() {
    let shop = Shop::open().await;
    assert_eq!(Replication::connect(&shop.config).await.unwrap().create_slot().await, Ok(None));
    let created = shop.database.slot().await.unwrap().unwrap().confirmed;
    let mut stream = shop.stream().await;
    assert!(start(&shop.config).await.unwrap().is_none());
    shop.emit("first");
    shop.emit("second");
    let (_, first_end) = transaction(&mut stream).await;
    let (_, second_end) = transaction(&mut stream).await;
    // Only an answer to our status makes a quiet server speak again and again.
    for _ in 0..3 {
        while !matches!(patiently(next(&mut stream)).await, Ok(Wal::Progress { upto }) if upto >= second_end)
        {
        }
    }
    let slot = shop.database.slot().await.unwrap().unwrap();
    assert_eq!((slot.confirmed, slot.active_pid), (created, Some(stream.pid())));

    stream.confirm(first_end);
    stream.close().await;
    shop.sql.wait_until(SLOT_IS_FREE);
    assert_eq!(shop.database.slot().await.unwrap().unwrap().confirmed, first_end);
    let mut stream = shop.stream().await;
    assert_eq!(column(&transaction(&mut stream).await.0, "key"), ["second"]);
    drop(stream);
    shop.sql.wait_until(SLOT_IS_FREE);
}

#[tokio::test]
async fn a_backlog_over_tls_survives_a_pause_in_reading_and_cancelled_reads() {
    let authority = Authority::create();
    let postgres = Postgres::builder().tls(&authority.issue("localhost")).start();
    let config =
        config(&format!("{}?sslmode=require&options=-c%20wal_sender_timeout%3D3s", postgres.url()), "");
    postgres.sql().execute(&outboxd::postgres::setup_sql(&config).unwrap());
    Replication::connect(&config).await.unwrap().create_slot().await.unwrap();
    postgres.sql().execute(
        "select outbox.emit('t', n::text, to_json(repeat('x', 500))) from generate_series(1, 30000) n",
    );
    let mut stream = start(&config).await.unwrap().unwrap();
    tokio::time::sleep(Duration::from_secs(4)).await;
    let mut count = 0;
    while count < 30_000 {
        match stream.try_next().unwrap() {
            Some(Wal::Insert { row, .. }) => {
                count += 1;
                assert_eq!(row.value(3), Some(count.to_string().as_str()));
            }
            Some(_) => {}
            None => tokio::time::timeout(Duration::ZERO, stream.fill()).await.unwrap_or(Ok(())).unwrap(),
        }
    }
    assert!(stream.is_behind());
}

#[tokio::test]
async fn a_fast_shutdown_is_not_held_up_by_what_is_unconfirmed() {
    let shop = Shop::open().await;
    let mut stream = shop.stream().await;
    shop.emit("confirmed");
    let (_, end) = transaction(&mut stream).await;
    stream.confirm(end);
    shop.emit("unconfirmed");
    transaction(&mut stream).await;
    let postgres = shop.postgres;
    let stopping = tokio::task::spawn_blocking(move || {
        postgres.stop();
        postgres
    });
    let error = failure(&mut stream).await;
    assert!(error.kind == Kind::Unavailable && error.message.contains("ended the stream"), "{error}");
    patiently(shop.database.closed()).await;
    let postgres = stopping.await.unwrap();
    postgres.resume();
    let mut stream = start(&shop.config).await.unwrap().unwrap();
    while column(&transaction(&mut stream).await.0, "key") != ["unconfirmed"] {}
}

#[tokio::test]
async fn a_server_that_hears_us_but_cannot_be_heard_is_given_up_even_if_every_read_is_cancelled() {
    let shop = Shop::open().await;
    let proxy = Proxy::to(&shop.postgres.address());
    let url = format!("postgres://postgres@{}?options=-cwal_sender_timeout%3D3s", proxy.address());
    let mut stream = start(&config(&format!("{url}&connect_timeout=3"), "")).await.unwrap().unwrap();
    proxy.stall_replies();
    let error = patiently(async {
        loop {
            if let Ok(Err(error)) = tokio::time::timeout(Duration::from_millis(50), stream.fill()).await {
                break error;
            }
        }
    });
    assert!(error.await.message.contains("silent"));
}

#[tokio::test]
async fn a_missing_or_invalidated_slot_is_refused() {
    let shop = Shop::open().await;
    shop.sql.execute("alter system set max_slot_wal_keep_size = 0");
    shop.sql.execute("select pg_reload_conf()");
    testbed::wait_until("the slot to be invalidated", || {
        shop.emit("k");
        shop.sql.execute("select pg_switch_wal(); checkpoint");
        shop.sql.holds("select wal_status = 'lost' from pg_replication_slots")
    });
    assert_eq!(shop.database.slot().await.unwrap().unwrap().lost.as_deref(), Some("wal_removed"));
    assert_eq!(shop.database.server_findings().await.unwrap()[0].rule, "SLOT_LOST");
    for fate in ["was invalidated", "does not exist"] {
        let error = start(&shop.config).await.err().unwrap();
        assert_eq!(error.kind, Kind::Refused(Refusal::SlotLost));
        assert!(error.message.contains(fate) && error.fix.contains("outboxd recover"), "{error}");
        shop.database.drop_slot().await.unwrap();
    }
}

#[tokio::test]
async fn a_renamed_table_a_dropped_publication_and_an_oversized_row_stop_the_stream() {
    for (change, refusal) in [
        (
            "alter table outbox.events rename to e; insert into outbox.e (type) values ('t')",
            Refusal::PublicationChanged,
        ),
        (
            "drop publication outboxd_shop; insert into outbox.events (type) values ('t')",
            Refusal::PublicationChanged,
        ),
        ("insert into outbox.events (type) values (repeat('x', 33 << 20))", Refusal::RowTooLarge),
    ] {
        let shop = Shop::open().await;
        let mut stream = shop.stream().await;
        shop.sql.execute(change);
        assert_eq!(failure(&mut stream).await.kind, Kind::Refused(refusal), "{change}");
    }
}

#[tokio::test]
async fn creating_a_slot_outwaits_a_long_transaction() {
    let shop = Shop::open().await;
    shop.database.drop_slot().await.unwrap();
    shop.sql.execute("begin; select outbox.emit('t', 'k', '1')");
    let mut replication = Replication::connect(&shop.config).await.unwrap();
    // Past the point at which a stalled link is given up.
    let (slot, ()) = tokio::join!(replication.create_slot(), async {
        tokio::time::sleep(Duration::from_secs(33)).await;
        assert!(shop.database.slot().await.unwrap_err().message.contains("still being created"));
        shop.sql.execute("commit");
    });
    assert!(slot.unwrap().is_some());
}
