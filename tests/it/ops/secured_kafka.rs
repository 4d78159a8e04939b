//! One broker that is run as managed services are: TLS, SASL, ACLs, and topics that only an administrator can make.

use std::sync::{Arc, LazyLock};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use rdkafka::admin::{AdminOptions, NewTopic, TopicReplication};
use testbed::{Authority, Kafka, Postgres, World, block_on, run_with_input, wait_until};

use super::{administer, fixes, rules};

static AUTHORITY: LazyLock<Authority> = LazyLock::new(Authority::create);

/// Its default replication factor is more than its one broker can give. Sessions of SCRAM-SHA-256 are short.
static KAFKA: LazyLock<Arc<Kafka>> = LazyLock::new(|| {
    let scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;";
    let bearer = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \
                  unsecuredLoginStringClaim_sub=\"broker\";";
    Kafka::builder()
        .tls(&AUTHORITY.issue("localhost"))
        .protocol("SASL_SSL")
        .property("listener.name.client.sasl.enabled.mechanisms", "SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER")
        .property("listener.name.client.scram-sha-256.sasl.jaas.config", scram)
        .property("listener.name.client.scram-sha-256.connections.max.reauth.ms", "5000")
        .property("listener.name.client.scram-sha-512.sasl.jaas.config", scram)
        .property("listener.name.client.oauthbearer.sasl.jaas.config", bearer)
        .property("listener.name.client.oauthbearer.connections.max.reauth.ms", "3600000")
        .property("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer")
        .property("super.users", "User:ANONYMOUS;User:trusted")
        .property("default.replication.factor", "3")
        .start()
});

fn world() -> World {
    let world = World::builder().kafka(KAFKA.clone()).build();
    world.configure(&format!("kafka.properties.'ssl.ca.location' = '{}'", AUTHORITY.certificate().display()));
    world
}

fn create_topics(world: &World) {
    let names = [world.checkpoint_topic(), world.held_topic(), world.topic("orders")];
    let topics = names.iter().zip(["compact", "compact", "delete"]);
    let topics = topics.map(|(name, policy)| {
        NewTopic::new(name, 1, TopicReplication::Fixed(1)).set("cleanup.policy", policy)
    });
    block_on(KAFKA.admin().create_topics(&topics.collect::<Vec<_>>(), &AdminOptions::new())).unwrap();
    wait_until("the topics", || names.iter().all(|name| KAFKA.partitions(name).is_some()));
}

/// Gives the user this password, at the broker and in the file that the world reads it from.
fn use_scram(world: &World, mechanism: &str, user: &str, password: &str) {
    let command = format!(
        "kafka-configs.sh --bootstrap-server {} --alter --entity-type users --entity-name {user} \
         --add-config {mechanism}=[password={password}]",
        KAFKA.bootstrap()
    );
    administer(&KAFKA, [command]);
    let file = world.dir.write("password", format!("{password}\n"));
    world.configure(&format!(
        "[kafka.properties]
         'security.protocol' = 'sasl_ssl'
         'sasl.mechanism' = '{mechanism}'
         'sasl.username' = '{user}'
         'sasl.password' = '${{file:{}}}'",
        file.display()
    ));
}

/// Has `token_command` print unsigned tokens that last this long, and note each one's expiry in `issued`.
fn use_tokens(world: &World, seconds: u32) {
    let script = format!(
        r#"expiry=$(($(date +%s) + {seconds})); echo "$expiry" >>issued
           claims=$(printf '{{"sub":"trusted","exp":%s}}' "$expiry" | base64 | tr '/+' '_-' | tr -d '=\n')
           echo "{}.$claims.""#,
        BASE64_URL_SAFE_NO_PAD.encode(r#"{"alg":"none"}"#)
    );
    world.dir.write("token", script);
    world.configure("kafka.token_command = 'sh token'");
}

#[test]
fn each_missing_acl_is_named_and_what_setup_prints_is_enough() {
    let world = world();
    use_scram(&world, "SCRAM-SHA-512", "least", "hunter2");
    world.sql().execute("create role relay login");
    world.configure(&format!("postgres.url = '{}'", world.postgres.url().replacen("postgres@", "relay@", 1)));
    let mut psql = Postgres::program("psql");
    psql.args(["--no-psqlrc", "--set", "ON_ERROR_STOP=1", &world.postgres.url()]);
    run_with_input(&mut psql, world.run(&["setup", "--print"]).success().stdout).success();
    let printed = world.run(&["setup", "--print", "--json"]).success().json();
    let [topics, acls]: [Vec<String>; 2] =
        ["topics", "acls"].map(|list| serde_json::from_value(printed[list].clone()).unwrap());
    let orders = world.topic("orders");
    let write_only = acls[2].replace(" --operation Read --operation DescribeConfigs", "");
    administer(
        &KAFKA,
        topics.iter().map(|topic| format!("{topic} --replication-factor 1")).chain([write_only]),
    );

    let report = world.run(&["doctor", "--json"]).exits(1);
    let read_only = acls[2].replace(" --operation Write", "");
    assert_eq!(fixes(&report, "ACL_MISSING")[..2], acls[..2]);
    assert!(fixes(&report, "ACL_MISSING")[2].starts_with(&acls[3]));
    assert_eq!(fixes(&report, "ACL_MISSING")[3..], [read_only]);
    report.says(&format!("lacks Read, DescribeConfigs on the topic `{orders}`"));
    for verb in ["setup", "run"] {
        world.run(&[verb]).exits(2).says(&acls[0]).says(&acls[1]).says(&acls[3]);
    }

    administer(&KAFKA, &acls);
    world.setup();
    let relay = world.start();
    let id = world.order("a");
    world.emit("order.placed", "b", "{}");
    assert_eq!(world.records("orders", 1)[0].id(), id);
    relay.wait_for_metric("outboxd_held_keys", 1.0);
    wait_until("the held event to show", || {
        rules(&world.run(&["doctor", "--json"]).success()) == ["EVENTS_HELD"]
    });
    assert_eq!(world.run(&["status", "--json"]).success().json()["age_is_exact"], true);
    world.run(&["tail"]).success().says(&id);
    assert_eq!(relay.metric("outboxd_restarts_total"), Some(0.0));
}

#[test]
fn setup_asks_for_the_default_replication_and_takes_topics_made_beforehand() {
    let world = world();
    use_tokens(&world, 600);
    world.run(&["setup"]).exits(2).says("replication factor of 3").says("setup --print");
    create_topics(&world);
    world.setup();
}

#[test]
fn tokens_are_renewed_through_an_idle_spell() {
    let world = world();
    create_topics(&world);
    use_tokens(&world, 600);
    world.setup();
    use_tokens(&world, 6);
    let relay = world.start();
    let first = world.order("a");
    world.records("orders", 1);
    let issued = std::fs::read_to_string(world.dir.join("issued")).unwrap();
    let expiry: i64 = issued.lines().last().unwrap().parse().unwrap();
    wait_until("every token so far to expire", || jiff::Timestamp::now().as_second() > expiry + 1);
    let second = world.order("a");
    assert_eq!(
        world.records("orders", 2).iter().map(|record| record.id()).collect::<Vec<_>>(),
        [first, second]
    );
    assert!(!relay.log().contains("eyJ"), "a token was logged");
}

#[test]
fn a_rotated_password_is_read_from_its_file_without_a_restart() {
    let world = world();
    create_topics(&world);
    use_tokens(&world, 600);
    world.setup();
    use_scram(&world, "SCRAM-SHA-256", "trusted", "hunter2-old");
    let (relay, standby) = (world.start(), world.start());
    // Kept from taking over when the leader starts anew.
    standby.pause();
    use_scram(&world, "SCRAM-SHA-256", "trusted", "hunter2-new");
    let mut sent = Vec::new();
    wait_until("the old password to fail", || {
        sent.push(world.order("a"));
        relay.metric("outboxd_restarts_total").unwrap() > 0.0
    });
    assert_eq!(
        world.records("orders", sent.len()).iter().map(|record| record.id()).collect::<Vec<_>>(),
        sent
    );
    assert!(!relay.terminate().stderr.contains("hunter2"));
    standby.resume();
    standby.wait_for_metric("outboxd_leader", 1.0);
    assert!(!standby.log().contains("invalid credentials"), "{}", standby.log());
}

#[test]
fn an_untrusted_certificate_a_wrong_password_and_a_failing_token_command_are_each_named() {
    let stranger = Authority::create();
    let untrusted = format!("kafka.properties.'ssl.ca.location' = '{}'", stranger.certificate().display());
    let wrong_password = "kafka.properties = { 'sasl.mechanism' = 'SCRAM-SHA-512', 'sasl.username' = 'nobody', \
                          'sasl.password' = 'hunter2' }";
    std::thread::scope(|scope| {
        for (fault, cause) in [
            (untrusted.as_str(), "certificate verify failed"),
            (wrong_password, "invalid credentials"),
            ("kafka.token_command = 'echo hunter2; exit 7'", "`kafka.token_command` failed"),
        ] {
            scope.spawn(move || {
                let world = world();
                use_tokens(&world, 600);
                world.configure(fault);
                let report =
                    world.run(&["doctor", "--log-level", "debug"]).exits(3).says("kafka      unreachable");
                assert!(report.stdout.contains(cause), "{}", report.stdout);
                assert!(!format!("{report:?}").contains("hunter2"));
            });
        }
    });
}
