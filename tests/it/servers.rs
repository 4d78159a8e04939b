//! The testbed's own promises, on which the other tests' verdicts rest.

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use testbed::{Authority, Kafka, PATIENCE, Postgres, Proxy, Record, Registry, Sql, run};

#[test]
fn the_reader_sees_committed_records_only_and_passes_a_final_abort() {
    let (kafka, topic) = (Kafka::shared(), format!("reader-{}", fastrand::u64(..)));
    kafka.create_topic(&topic, 2, &[]);
    let producer: BaseProducer = kafka.client_config().set("transactional.id", &topic).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    for (key, commit) in [("a", true), ("b", false), ("c", true), ("d", false)] {
        producer.begin_transaction().unwrap();
        producer.send(BaseRecord::to(&topic).partition(0).key(key).payload("")).unwrap();
        producer.flush(PATIENCE).unwrap();
        if commit { producer.commit_transaction(PATIENCE) } else { producer.abort_transaction(PATIENCE) }
            .unwrap();
    }
    assert_eq!(kafka.read(&topic).iter().map(Record::key).collect::<Vec<_>>(), ["a", "c"]);
}

#[test]
fn a_standby_follows_a_crashed_primary_and_can_be_promoted() {
    let primary = Postgres::start();
    let standby = primary.standby(&[]);
    primary.crash();
    primary.resume();
    primary.sql().execute("create table t as select 1");
    standby.sql().wait_until("select to_regclass('t') is not null");
    primary.stop();
    standby.promote();
    standby.sql().execute("insert into t values (2)");
}

#[test]
fn a_cut_proxy_ends_sessions_until_it_is_healed() {
    let postgres = Postgres::start();
    let proxy = Proxy::to(&postgres.address());
    let url = format!("postgres://postgres@{}", proxy.address());
    let session = Sql::connect(&url).unwrap();
    proxy.cut();
    assert!(session.try_rows("select 1").is_err());
    assert!(Sql::connect(&url).is_err());
    proxy.heal();
    assert!(Sql::connect(&url).unwrap().holds("select true"));
}

#[test]
fn psql_trusts_the_private_authority() {
    let authority = Authority::create();
    let postgres = Postgres::builder().tls(&authority.issue("localhost")).start();
    let root = authority.certificate().display().to_string();
    let url = format!(
        "host=localhost port={} user=postgres sslmode=verify-full sslrootcert={root}",
        postgres.port()
    );
    run(Postgres::program("psql").args(["-Xc", "", &url])).success();
}

#[test]
fn the_registry_returns_what_was_registered() {
    let registry = Registry::shared();
    let body = serde_json::json!({"schema": testbed::ORDER_SCHEMA});
    let id =
        registry.request("POST", "/subjects/testbed/versions", Some(&body)).json()["id"].as_u64().unwrap();
    assert!(registry.schema(id as u32).contains("OrderPlaced"));
}
