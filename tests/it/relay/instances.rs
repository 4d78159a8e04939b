//! Two relays of one name, and what each says about itself over HTTP.

use testbed::{Proxy, World, wait_until};

use super::*;

#[test]
fn a_standby_leaves_the_leader_alone_and_takes_over_when_it_dies() {
    let world = numbered(World::bare());
    let first = start_leading(&world);
    world.orders(2000);
    let second = world.start();
    assert_eq!(second.get("/readyz").unwrap().body, "standby\n");
    world.orders(2000);
    first.wait_for_metric("outboxd_events_total", 4000.0);
    assert_eq!(first.metric("outboxd_restarts_total"), Some(0.0), "the standby fenced the leader");
    assert_eq!(second.metric("outboxd_leader"), Some(0.0));

    world.orders(2000);
    first.kill();
    wait_until_leading(&second);
    assert_exactly_once(&world);
}

#[test]
fn a_leader_that_wakes_up_deposed_publishes_nothing_more() {
    let world = numbered(World::bare());
    let (first, second) = (start_leading(&world), world.start());
    first.pause();
    // These reach its socket, where it finds them on waking.
    world.orders(50);
    let sql = world.sql();
    sql.wait_until(
        "select sent_lsn >= pg_current_wal_lsn() from pg_stat_replication where state = 'streaming'",
    );
    sql.execute("select pg_terminate_backend(active_pid) from pg_replication_slots where not temporary");
    wait_until_leading(&second);
    world.records("orders", 50);
    first.resume();
    first.wait_for_metric("outboxd_standby", 1.0);
    assert_exactly_once(&world);
}

#[test]
fn a_relay_without_its_database_is_healthy_but_not_ready() {
    let world = numbered(World::bare());
    let link = Proxy::to(&world.postgres.address());
    world.configure(&format!("postgres.url = 'postgres://postgres@{}/postgres'", link.address()));
    let relay = start_leading(&world);
    let status = |path| relay.get(path).unwrap().status;
    assert_eq!(
        [status("/healthz"), status("/readyz"), status("/metrics"), status("/")],
        [200, 200, 200, 404]
    );
    world.orders(3);
    relay.wait_for_metric(r#"outboxd_events_total{type="order.placed"}"#, 3.0);
    let page = relay.get("/metrics").unwrap().body;
    assert!(page.lines().all(|line| line.starts_with("outboxd_") || line.starts_with('#')), "{page}");

    link.cut();
    wait_until("the relay to notice", || status("/readyz") == 503);
    assert_eq!(status("/healthz"), 200);
    world.orders(3);
    link.heal();
    relay.wait_until_ready();
    assert!(relay.metric("outboxd_restarts_total") > Some(0.0));
    assert_exactly_once(&world);
}
