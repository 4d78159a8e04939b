//! Which rows pruning may touch.

use outboxd::{
    position::Lsn,
    postgres::{Expiry, Horizon},
};

use testbed::World;

use super::Shop;

const SECOND: i64 = 1_000_000;

fn insert(key: &str, second: i64) -> String {
    format!(
        "insert into outbox.events (type, key, created_at) values ('t', '{key}', to_timestamp({second})) returning id"
    )
}

impl Shop {
    async fn prune(&self, horizon: Horizon, expiry: &Expiry) -> u64 {
        self.database.prune(horizon.reached_by(Lsn(u64::MAX)).unwrap(), expiry).await.unwrap()
    }
}

#[tokio::test]
async fn only_rows_that_are_old_and_delivered_go() {
    let shop = Shop::with("", "[outbox]\nonly = { type = 't' }").await;
    let [_, _, _, held] = [("old", 50), ("young", 100), ("skipped", 9), ("held", 50)]
        .map(|(key, at)| shop.sql.value(&insert(key, at)));
    shop.sql.execute(&insert("no event", 50).replace("'t'", "'command'"));
    let delivered: Lsn = shop.sql.value("select pg_current_wal_insert_lsn()").parse().unwrap();
    let slow = shop.postgres.sql();
    slow.execute(&format!("begin; {}; savepoint s; {}", insert("slow", 50), insert("slow, nested", 50)));

    let horizon = shop.database.horizon().await.unwrap();
    assert!(horizon.reached_by(delivered).is_none());
    slow.execute("commit");
    shop.sql.execute(&insert("backdated", 50));
    let expiry = Expiry { before: 100 * SECOND, skipped_before: Some(10 * SECOND), held: vec![held] };
    assert_eq!(shop.prune(horizon, &expiry).await, 1);
    let keys = || shop.sql.value("select string_agg(key, '|' order by key) from outbox.events");
    assert_eq!(keys(), "backdated|held|no event|skipped|slow|slow, nested|young");

    shop.prune(shop.database.horizon().await.unwrap(), &expiry).await;
    assert_eq!(keys(), "held|no event|skipped|young");
}

#[tokio::test]
async fn a_partitioned_table_with_no_index_is_pruned_in_batches_that_give_way_to_locks() {
    let tables = "create table box (id int, payload text, at timestamp) partition by hash (id);
                  create table a partition of box for values with (modulus 2, remainder 0);
                  create table b partition of box for values with (modulus 2, remainder 1)";
    let mapping = "[outbox]\ntable = 'box'\ncolumns = { id = 'id', payload = 'payload', created_at = 'at' }";
    let shop = Shop::with(tables, mapping).await;
    shop.sql.execute(
        "insert into box select n, repeat('x', 300), case n % 10 when 0 then timestamp 'infinity' else 'epoch' end
         from generate_series(1, 20000) n",
    );
    let (horizon, expiry) =
        (shop.database.horizon().await.unwrap(), Expiry { before: SECOND, ..Expiry::default() });
    shop.sql.execute("begin; select from box where id = 1 for update");
    let first = shop.prune(horizon, &expiry).await;
    assert!((14_000..18_000).contains(&first), "{first}");
    shop.sql.execute("commit");
    assert_eq!(first + shop.prune(horizon, &expiry).await, 18_000);
    assert_eq!(shop.sql.value("select count(*) from box where id % 10 = 0"), "2000");
}

#[test]
fn the_leader_prunes_what_it_has_published_and_keeps_what_is_held_or_was_skipped() {
    let world = World::bare();
    let sql = world.sql();
    sql.execute(include_str!("../../../sql/outbox.sql"));
    world.order("skipped");
    world.configure("outbox.retention = '1s'");
    world.run(&["setup", "--skip-existing"]).success();
    world.order("published");
    world.emit("order.later", "held", &testbed::order_payload("held"));
    world.order("held");
    let keys = "select string_agg(key, ' ' order by key)";

    let _relay = world.start();
    world.order("last");
    sql.wait_until(&format!("{keys} = 'held held skipped' from outbox.events"));
    assert_eq!(world.records("orders", 2).len(), 2);

    world.contract("order.later", "topic = '{name}.later'", &[testbed::ORDER_SCHEMA]);
    world.kafka.create_topic(&world.topic("later"), 1, &[]);
    sql.wait_until(&format!("{keys} = 'skipped' from outbox.events"));
    assert_eq!((world.records("orders", 3).len(), world.records("later", 1).len()), (3, 1));
}
