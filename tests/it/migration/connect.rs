//! Debezium on the one Kafka Connect worker that these tests share, and a world that imports its connector.

use std::sync::{Arc, LazyLock};

use serde_json::Value;
use testbed::{Jvm, Kafka, Output, Port, Postgres, Process, TempDir, World, connect, wait_until};

/// The table of Debezium's manual, and a column to order by.
pub const TABLE: &str = "create table outbox (
    id uuid primary key default gen_random_uuid(), aggregatetype varchar(255) not null default 'Order',
    aggregateid varchar(255) not null, type varchar(255) not null default 'Placed', payload jsonb, n bigserial)";

pub struct Worker {
    process: Process,
    listener: Port,
    /// Unlike the shared one, it creates topics by itself.
    pub kafka: Arc<Kafka>,
    dir: TempDir,
}

pub static WORKER: LazyLock<Worker> = LazyLock::new(|| {
    let kafka = Kafka::builder()
        .property("auto.create.topics.enable", "true")
        .property("num.partitions", "5")
        .start();
    let (listener, dir) = (Port::reserve(), TempDir::new("connect"));
    let properties = connect::worker_properties(
        "connect",
        kafka.bootstrap(),
        1,
        &format!("http://{}", listener.address()),
    );
    let file = dir.write("worker.properties", properties + "task.shutdown.graceful.timeout.ms=60000");
    let process = Process::start("Kafka Connect", &mut connect::worker_command(Jvm::QuickStart, &file));
    Worker { process, listener, kafka, dir }
});

impl Worker {
    pub fn request(&self, method: &str, path: &str, body: Option<&Value>) -> String {
        connect::request(&self.process, method, &self.url(path), body)
    }

    fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.listener.address())
    }
}

/// A world whose table Debezium reads, with the `outboxd.toml` that `import debezium` makes of the connector.
pub struct Migration {
    pub world: World,
}

impl Migration {
    /// Events go to `{name}.<aggregatetype>`. `settings` override the connector's.
    pub fn start(table: &str, settings: &str) -> Self {
        let postgres = Postgres::builder().hba("host all debezium 127.0.0.1/32 scram-sha-256");
        let world =
            World::builder().postgres(postgres).kafka(WORKER.kafka.clone()).registry("unused").build();
        std::fs::remove_dir_all(world.dir.join("schemas")).unwrap();
        world
            .sql()
            .execute(&format!("create role debezium superuser login password 'it''s a secret'; {table}"));
        let (name, port) = (&world.name, world.postgres.port());
        let connector = connect::connector_json(&format!(
            "connector.class=io.debezium.connector.postgresql.PostgresConnector
             database.hostname=127.0.0.1
             database.port={port}
             database.user=debezium
             database.password=it's a secret
             database.dbname=postgres
             topic.prefix={name}
             plugin.name=pgoutput
             table.include.list=public.outbox
             snapshot.mode=no_data
             poll.interval.ms=20
             transforms=outbox
             transforms.outbox.type=io.debezium.transforms.outbox.EventRouter
             transforms.outbox.route.topic.replacement={name}.${{routedByValue}}
             {settings}"
        ));
        let migration = Self { world };
        migration.request("PUT", "/config", Some(&connector));
        migration.wait_until_streaming();
        migration.import();
        migration
    }

    pub fn request(&self, method: &str, path: &str, body: Option<&Value>) -> String {
        WORKER.request(method, &format!("/connectors/{}{path}", self.world.name), body)
    }

    pub fn url(&self) -> String {
        WORKER.url(&format!("/connectors/{}", self.world.name))
    }

    pub fn wait_until_streaming(&self) {
        let sql = self.world.sql();
        wait_until("Debezium to stream", || {
            let status = self.request("GET", "/status", None);
            assert!(!status.contains("FAILED"), "{status}");
            sql.holds(
                "select exists (select from pg_stat_replication where state in ('streaming', 'catchup'))",
            )
        });
    }

    fn import(&self) {
        self.world.dir.write("connector.json", self.request("GET", "", None));
        let worker = WORKER.dir.join("worker.properties");
        let arguments = ["import", "debezium", "connector.json", "--worker", worker.to_str().unwrap()];
        let imported = self.world.run(&arguments).success();
        assert!(!format!("{imported:?}").contains("a secret"));
        let password = self.world.dir.write("password", "it's a secret");
        let config = imported.stdout.replace("DATABASE_PASSWORD", &format!("file:{}", password.display()));
        // Not `configure`, which would sort the headers.
        self.world.dir.write("outboxd.toml", config + "[http]\nlisten = '${HTTP_LISTEN}'");
    }

    /// Returns once Connect calls it stopped, which may be before its task has ended.
    pub fn stop(&self) {
        self.request("PUT", "/stop", None);
        wait_until("the connector to stop", || self.request("GET", "/status", None).contains("STOPPED"));
    }

    pub fn wait_until_slot_is_free(&self) {
        self.world
            .sql()
            .wait_until("select not active from pg_replication_slots where slot_name = 'debezium'");
    }

    #[track_caller]
    pub fn take_over(&self) -> Output {
        self.world.run(&["setup", "--take-over", &self.url()])
    }
}

impl Drop for Migration {
    fn drop(&mut self) {
        testbed::http::request("DELETE", &self.url(), None);
    }
}
