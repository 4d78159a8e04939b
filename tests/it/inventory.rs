//! `examples/inventory`: stock of 10 and one event that reserves 2 always ends at 8, with one inbox row.

use std::{fs, process::Command};

use testbed::{Process, Registry, Sql, World, provide, repository, wait_until};

struct Inventory {
    world: World,
    sql: Sql,
}

fn read(path: &str) -> String {
    fs::read_to_string(repository().join(path)).unwrap()
}

impl Inventory {
    /// Publishes the example event `deliveries` times under one id, then one event for each of `more` quantities.
    fn with(deliveries: usize, more: &[i32]) -> Inventory {
        let world = World::bare();
        let contract = "examples/inventory/schemas/stock.requested";
        let event_toml = read(&format!("{contract}/event.toml")).replace("stock", "{name}.stock");
        world.contract("stock.requested", &event_toml, &[&read(&format!("{contract}/v1.avsc"))]);
        world.setup();
        let sql = world.sql();
        sql.execute(&(read("sql/inbox.sql") + &read("examples/inventory/tables.sql")));
        let payload = read(&format!("{contract}/v1.example.json"));
        let id = sql.value("select gen_random_uuid()");
        for _ in 0..deliveries {
            sql.execute(&format!(
                "delete from outbox.events; select outbox.emit('stock.requested', 'teapot', '{payload}', id => '{id}')"
            ));
        }
        for quantity in more {
            world.emit("stock.requested", "teapot", &payload.replace(": 2", &format!(": {quantity}")));
        }
        let relay = world.start();
        world.records("stock", deliveries + more.len());
        drop(relay);
        Inventory { world, sql }
    }

    /// A static member, so that a restarted consumer need not wait for the killed one's session to expire.
    fn consumer(&self, group: &str) -> Process {
        let world = &self.world;
        let mut python = Command::new(provide("python").join("python"));
        python.arg(repository().join("examples/inventory/consumer.py"));
        python.args(["--database", &world.postgres.url(), "--brokers", world.kafka.bootstrap()]);
        python.args(["--registry", Registry::shared().url(), "--topic", &world.topic("stock")]);
        python.args([
            "--kafka",
            &format!("group.id={}", world.topic(group)),
            "--kafka",
            "group.instance.id=one",
        ]);
        Process::start("the consumer", &mut python)
    }

    fn wait_until_blocked(&self, consumers: usize) {
        self.sql.wait_until(&format!("select count(*) = {consumers} from pg_locks where not granted"));
    }

    #[track_caller]
    fn assert_stock_and_claims(&self, expected: &str) {
        let found =
            self.sql.value("select available || ' ' || (select count(*) from inbox.claims) from stock");
        assert_eq!(found, expected);
    }
}

fn outcomes(consumer: &Process, count: usize) -> Vec<String> {
    wait_until("the consumer to handle its events", || {
        consumer.assert_running();
        consumer.stdout().matches('\n').count() >= count
    });
    consumer.stdout().lines().map(|line| line.split_once(' ').unwrap().1.into()).collect()
}

#[test]
fn an_event_delivered_twice_and_then_replayed_counts_once() {
    let inventory = Inventory::with(2, &[]);
    assert_eq!(outcomes(&inventory.consumer("first"), 2), ["reserved", "duplicate"]);
    inventory.assert_stock_and_claims("8 1");
    assert_eq!(outcomes(&inventory.consumer("replay"), 2), ["duplicate", "duplicate"]);
    inventory.assert_stock_and_claims("8 1");
}

#[test]
fn an_event_delivered_twice_at_the_same_moment_counts_once() {
    let inventory = Inventory::with(1, &[]);
    inventory.sql.execute("begin; select from stock for update");
    let consumers = [inventory.consumer("one"), inventory.consumer("other")];
    inventory.wait_until_blocked(2);
    inventory.sql.execute("commit");
    let mut both = consumers.each_ref().map(|consumer| outcomes(consumer, 1)).concat();
    both.sort();
    assert_eq!(both, ["duplicate", "reserved"]);
    inventory.assert_stock_and_claims("8 1");
}

#[test]
fn a_crash_before_the_sql_commit_loses_nothing() {
    let inventory = Inventory::with(1, &[]);
    inventory.sql.execute("begin; lock table reservations");
    let doomed = inventory.consumer("group");
    inventory.wait_until_blocked(1);
    doomed.kill();
    inventory.sql.execute("commit");
    inventory.assert_stock_and_claims("10 0");
    assert_eq!(outcomes(&inventory.consumer("group"), 1), ["reserved"]);
    inventory.assert_stock_and_claims("8 1");
}

#[test]
fn a_crash_between_the_sql_commit_and_the_offset_repeats_nothing() {
    let inventory = Inventory::with(1, &[]);
    // A deferred trigger holds the COMMIT, which Postgres then completes for a client that is gone.
    inventory.sql.execute(
        "create function pause() returns trigger language plpgsql
           as 'begin perform pg_advisory_xact_lock(1); return null; end';
         create constraint trigger pause after insert on reservations initially deferred
           for each row execute function pause();
         select pg_advisory_lock(1)",
    );
    let doomed = inventory.consumer("group");
    inventory.wait_until_blocked(1);
    doomed.kill();
    inventory.sql.execute("select pg_advisory_unlock(1)");
    inventory.sql.wait_until("select available = 8 from stock");
    assert_eq!(outcomes(&inventory.consumer("group"), 1), ["duplicate"]);
    inventory.assert_stock_and_claims("8 1");
}

#[test]
fn stock_is_reserved_only_while_there_is_enough() {
    let inventory = Inventory::with(1, &[9, -1, 8]);
    assert_eq!(outcomes(&inventory.consumer("group"), 4), ["reserved", "refused", "refused", "reserved"]);
    inventory.assert_stock_and_claims("0 4");
}
