//! A primary and a synchronous standby behind two proxies, which the relays know as a multi-host URL.

use std::sync::Mutex;

use testbed::{Postgres, PostgresBuilder, Proxy, Sql, World};

pub struct Database {
    /// Where writers connect; they pass by the proxies.
    url: Mutex<String>,
    links: [Proxy; 2],
}

/// The servers as they are now. Only one thread at a time may disturb them.
pub struct Servers<'a> {
    database: &'a Database,
    first: &'a Postgres,
    promoted: Option<Postgres>,
    pub standby: Postgres,
    failovers: usize,
}

impl Database {
    pub fn builder() -> PostgresBuilder {
        Postgres::builder()
            .setting("hot_standby_feedback", "on")
            .setting("max_wal_senders", "20")
            .setting("wal_retrieve_retry_interval", "100ms")
    }

    pub fn of(world: &World) -> Self {
        let links = [(); 2].map(|()| Proxy::to(&world.postgres.address()));
        let hosts = links.each_ref().map(Proxy::address).join(",");
        // So that a relay which is stopped for a few seconds is deposed.
        let options = "options=-c%20wal_sender_timeout%3D2s";
        world.configure(&format!("postgres.url = 'postgres://postgres@{hosts}/postgres?{options}'"));
        Self { url: Mutex::new(world.postgres.url()), links }
    }

    pub fn connect(&self) -> Option<Sql> {
        let url = self.url.lock().unwrap().clone();
        Sql::connect(&url).ok()
    }

    /// Neither a writer's commit nor the relay gets ahead of the standby, so a failover loses nothing.
    pub fn add_standby<'a>(&'a self, first: &'a Postgres) -> Servers<'a> {
        first.configure("synchronous_standby_names", "walreceiver");
        if first.has_failover_slots() {
            first.configure("synchronized_standby_slots", "standby");
        }
        let standby = first.failover_standby();
        first.sql().execute("select pg_reload_conf()");
        self.links[1].redirect(&standby.address());
        Servers { database: self, first, promoted: None, standby, failovers: 0 }
    }
}

impl Servers<'_> {
    pub fn primary(&self) -> &Postgres {
        self.promoted.as_ref().unwrap_or(self.first)
    }

    pub fn link(&self) -> &Proxy {
        &self.database.links[self.failovers % 2]
    }

    /// Crashes the primary, promotes the standby, and gives that a standby of its own.
    pub fn fail_over(&mut self) {
        self.primary().crash();
        self.standby.promote();
        let standby = self.standby.failover_standby();
        self.link().redirect(&standby.address());
        *self.database.url.lock().unwrap() = self.standby.url();
        self.promoted = Some(std::mem::replace(&mut self.standby, standby));
        self.failovers += 1;
    }
}
