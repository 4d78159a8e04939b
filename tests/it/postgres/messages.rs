//! `source = "messages"`.

use outboxd::{
    error::{Kind, Refusal},
    postgres::setup_sql,
};

use testbed::World;

use super::{Shop, column, start, transaction};

const MESSAGES: &str = "[outbox]\nsource = 'messages'";

#[tokio::test]
async fn messages_are_refused_while_every_role_can_write_them() {
    let shop = Shop::with("", MESSAGES).await;
    let refused = Kind::Refused(Refusal::UnsafeSetting);
    assert_eq!(start(&shop.config).await.err().unwrap().kind, refused);
    assert_eq!(shop.database.sighting().await.unwrap_err().kind, refused);
    let finding = shop.database.server_findings().await.unwrap().remove(0);
    assert!(finding.rule == "MESSAGES_PUBLIC" && finding.is_error());
    shop.sql.execute(&finding.fix);
    shop.database.sighting().await.unwrap();
    assert_eq!(shop.database.publication_findings().await, Ok(vec![]));
    shop.stream().await;
}

#[tokio::test]
async fn committed_messages_of_a_granted_role_arrive_as_rows() {
    let shop = Shop::with("create role app; create role guest", MESSAGES).await;
    let printed = setup_sql(&shop.config).unwrap();
    shop.sql.execute(&printed);
    shop.sql.execute(&printed.replace("--   grant", "grant"));
    shop.sql.execute("grant usage on schema outbox to guest");
    for call in ["outbox.emit_message('t', 'k', '1')", "pg_logical_emit_message(true, 'outboxd', 'x')"] {
        let error = shop.sql.try_rows(&format!("set local role guest; select {call}")).unwrap_err();
        assert!(error.contains("permission denied"), "{error}");
    }
    let mut stream = shop.stream().await;
    shop.sql.execute(
        "select pg_logical_emit_message(true, 'other', 'x'), pg_logical_emit_message(false, 'outboxd', 'x')",
    );
    shop.sql.execute(
        "set role app; commit; begin; select outbox.emit_message('t', 'rolled back', '1'); rollback",
    );
    let ids = shop.sql.column(
        r#"select outbox.emit_message('t', e'é\n', '{"a":  "\""}', version => 2, headers => '{"h": "v"}');
           select outbox.emit_message('t', null, '[]'::jsonb)"#,
    );
    let (rows, _) = transaction(&mut stream).await;
    assert_eq!(column(&rows, "id"), ids);
    let values = ["type", "version", "key", "payload", "headers"].map(|name| column(&rows, name).join("|"));
    assert_eq!(values, ["t|t", "2|NULL", "é\n|NULL", r#"{"a":  "\""}|[]"#, r#"{"h": "v"}|NULL"#]);
    let created_at = &column(&rows, "created_at")[0];
    assert!(shop.sql.holds(&format!("select '{created_at}' between now() - interval '10 min' and now()")));
    assert!(shop.sql.holds("select to_regclass('outbox.events') is null"));
}

#[test]
fn messages_reach_kafka_once_across_a_restart() {
    let world = World::bare();
    world.configure(MESSAGES);
    world.run(&["setup"]).exits(4).says("revoke execute on function");
    world.sql().execute(&world.run(&["setup", "--print"]).success().stdout);
    world.setup();
    let call = format!("select outbox.emit_message('order.placed', 'k', '{}')", testbed::order_payload("k"));
    let mut ids = Vec::new();
    for _ in 0..2 {
        let _relay = world.start();
        ids.extend(world.sql().column(&format!("{call} from generate_series(1, 3)")));
        assert_eq!(
            world.records("orders", ids.len()).iter().map(testbed::Record::id).collect::<Vec<_>>(),
            ids
        );
    }
}

#[test]
fn without_a_table_audit_cannot_tell_and_recover_says_what_is_gone() {
    let world = World::bare();
    world.configure(MESSAGES);
    world.sql().execute(&world.run(&["setup", "--print"]).success().stdout);
    world.setup();
    world.run(&["audit"]).exits(3).says("no table to compare");
    let emit = || {
        world.sql().value(&format!(
            "select outbox.emit_message('order.placed', 'k', '{}')",
            testbed::order_payload("k")
        ))
    };
    emit();
    world.sql().execute(&format!("select pg_drop_replication_slot('{}')", world.slot()));
    world.run(&["recover", "--yes"]).success().says("it was a message and has no row");
    let (later, _relay) = (emit(), world.start());
    assert_eq!(world.records("orders", 1).iter().map(testbed::Record::id).collect::<Vec<_>>(), [later]);
}
