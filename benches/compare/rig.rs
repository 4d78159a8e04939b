//! The servers that the contenders of one section share, and the host that the contenders run on.

use std::env;
use std::process::Command;
use std::sync::{Arc, LazyLock};

use testbed::{Authority, Identity, Jvm, Kafka, Postgres, Registry, World};

/// Nothing in the background may disturb a run, and a frozen WAL sender must not time out.
const POSTGRES_SETTINGS: [(&str, &str); 5] = [
    ("shared_buffers", "512MB"),
    ("max_wal_size", "20GB"),
    ("checkpoint_timeout", "1h"),
    ("autovacuum", "off"),
    ("wal_sender_timeout", "0"),
];

static REGISTRY: LazyLock<Registry> = LazyLock::new(|| Registry::start_on(&server_address()));

/// The variables here are set by `scripts/with-round-trip`.
pub fn server_address() -> String {
    env::var("SERVER_ADDRESS").unwrap_or("127.0.0.1".into())
}

pub fn relay_address() -> String {
    env::var("RELAY_ADDRESS").unwrap_or("127.0.0.1".into())
}

/// The same command, run where the contenders run.
pub fn on_relay_host(command: Command) -> Command {
    let Ok(namespace) = env::var("RELAY_NAMESPACE") else { return command };
    let mut wrapped = Command::new("ip");
    wrapped.args(["netns", "exec", &namespace]).arg(command.get_program()).args(command.get_args());
    wrapped.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    wrapped.current_dir(command.get_current_dir().unwrap_or(".".as_ref()));
    wrapped
}

/// This program, in one of its other roles.
pub fn role(name: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.arg(name);
    command
}

pub struct Rig {
    pub kafka: Arc<Kafka>,
    pub brokers: usize,
    tls: Option<(Identity, Authority)>,
}

impl Rig {
    pub fn start(brokers: usize, tls: bool) -> Rig {
        std::thread::spawn(|| LazyLock::force(&REGISTRY));
        let tls = tls.then(Authority::create).map(|authority| (authority.issue("localhost"), authority));
        let mut kafka = Kafka::builder().brokers(brokers).jvm(Jvm::FullSpeed).host(&server_address());
        if let Some((identity, _)) = &tls {
            kafka = kafka.tls(identity);
        }
        Rig { kafka: kafka.start(), brokers, tls }
    }

    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// A fresh Postgres, and a configuration that reaches the servers from the contenders' host.
    pub fn world(&self) -> World {
        let mut postgres = Postgres::builder().setting("listen_addresses", &server_address());
        postgres = postgres.hba(&format!("host all all {}/30 trust", server_address()));
        for (name, value) in POSTGRES_SETTINGS {
            postgres = postgres.setting(name, value);
        }
        if let Some((identity, _)) = &self.tls {
            postgres = postgres.tls(identity);
        }
        let world =
            World::builder().kafka(self.kafka.clone()).registry(REGISTRY.url()).postgres(postgres).build();
        world.configure(&format!("postgres.url = '{}'", database_url(&world)));
        if let Some((identity, _)) = &self.tls {
            let (port, authority) = (world.postgres.port(), identity.authority.display());
            world.configure(&format!(
                "postgres.url = 'host=localhost port={port} user=postgres sslmode=verify-full sslrootcert={authority}'
                 kafka.properties = {{ 'security.protocol' = 'ssl', 'ssl.ca.location' = '{authority}' }}"
            ));
        }
        world
    }
}

pub fn database_url(world: &World) -> String {
    format!("postgres://postgres@{}:{}/postgres", server_address(), world.postgres.port())
}
