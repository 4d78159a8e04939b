//! Postgres clusters. `OUTBOXD_TEST_POSTGRES` names the major version; by default any installed one serves.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use crate::{Identity, Port, Process, Signal, Sql, TempDir, literal, provide, run, wait_until};

const DEFAULTS: [(&str, &str); 6] = [
    ("listen_addresses", "127.0.0.1"),
    ("wal_level", "logical"),
    ("fsync", "off"),
    ("shared_buffers", "32MB"),
    ("dynamic_shared_memory_type", "mmap"),
    ("timezone", "UTC"),
];

/// Checksums are spelled out since their default differs by version, and `pg_upgrade` needs them alike.
const INITDB: [&str; 11] =
    ["--no-sync", "--no-locale", "-k", "-E", "UTF8", "-A", "trust", "-U", "postgres", "-D", "data"];

/// Postgres refuses to run as root, so root runs it with this user and group id.
static OWNER: LazyLock<Option<(u32, u32)>> = LazyLock::new(|| {
    let id =
        |arguments: &[&str]| run(Command::new("id").args(arguments)).success().stdout.trim().parse().unwrap();
    (id(&["-u"]) == 0).then(|| (id(&["-u", "nobody"]), id(&["-g", "nobody"])))
});

static TEMPLATE: LazyLock<TempDir> = LazyLock::new(|| initdb(&[]));

fn give_to_owner(path: &Path) {
    if let Some((user, group)) = *OWNER {
        chown(path, Some(user), Some(group)).unwrap();
    }
}

fn cluster_dir() -> TempDir {
    let dir = TempDir::new("pg");
    give_to_owner(&dir);
    dir
}

fn as_owner(mut command: Command, dir: &Path) -> Command {
    if let Some((user, group)) = *OWNER {
        command.uid(user).gid(group);
    }
    command.current_dir(dir).env("LC_ALL", "C");
    command
}

fn copy_of(data: &Path) -> TempDir {
    let dir = cluster_dir();
    run(as_owner(Command::new("cp"), &dir).arg("-a").arg(data).arg(".")).success();
    dir
}

fn initdb(arguments: &[String]) -> TempDir {
    let dir = cluster_dir();
    let mut initdb = as_owner(Postgres::program("initdb"), &dir);
    run(initdb.args(INITDB).args(arguments)).success();
    dir
}

#[derive(Default)]
pub struct PostgresBuilder {
    settings: Vec<(String, String)>,
    hba: Vec<String>,
    tls: Option<Identity>,
    initdb: Option<Vec<String>>,
}

impl PostgresBuilder {
    pub fn setting(mut self, name: &str, value: &str) -> Self {
        self.settings.push((name.into(), value.into()));
        self
    }

    /// A line of `pg_hba.conf`, which goes before the lines that trust everyone on loopback.
    pub fn hba(mut self, line: &str) -> Self {
        self.hba.push(line.into());
        self
    }

    /// Serves TLS, and accepts client certificates from the same authority.
    pub fn tls(mut self, identity: &Identity) -> Self {
        self.tls = Some(identity.clone());
        self
    }

    /// Runs `initdb` afresh. Other clusters are copies of one template, and share its system identifier.
    pub fn initdb(mut self, arguments: &[&str]) -> Self {
        self.initdb = Some(arguments.iter().map(ToString::to_string).collect());
        self
    }

    pub fn start(self) -> Postgres {
        let dir = self.initdb.as_deref().map_or_else(|| copy_of(&TEMPLATE.join("data")), initdb);
        let postgres = Postgres::stopped(dir);
        let data = postgres.data_dir();
        DEFAULTS.iter().for_each(|(name, value)| postgres.configure(name, value));
        if let Some(Identity { certificate, key, authority }) = &self.tls {
            for (from, to) in [(certificate, "server.crt"), (key, "server.key"), (authority, "ca.crt")] {
                fs::copy(from, data.join(to)).unwrap();
                give_to_owner(&data.join(to));
            }
            postgres.configure("ssl", "on");
            postgres.configure("ssl_ca_file", "ca.crt");
        }
        self.settings.iter().for_each(|(name, value)| postgres.configure(name, value));
        let trusting = fs::read_to_string(data.join("pg_hba.conf")).unwrap();
        fs::write(data.join("pg_hba.conf"), format!("{}\n{trusting}", self.hba.join("\n"))).unwrap();
        postgres.resume();
        postgres
    }
}

/// A cluster with `wal_level = logical`, whose superuser `postgres` needs no password.
pub struct Postgres {
    server: Mutex<Option<Process>>,
    port: Port,
    dir: TempDir,
}

impl Postgres {
    pub fn builder() -> PostgresBuilder {
        PostgresBuilder::default()
    }

    pub fn start() -> Postgres {
        Postgres::builder().start()
    }

    /// One of Postgres's programs, such as `psql` or `pgbench`.
    pub fn program(name: &str) -> Command {
        let version = std::env::var("OUTBOXD_TEST_POSTGRES").unwrap_or_default();
        Command::new(provide(&format!("postgres {version}")).join(name))
    }

    fn stopped(dir: TempDir) -> Postgres {
        Postgres { server: Mutex::new(None), port: Port::reserve(), dir }
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub fn address(&self) -> String {
        self.port.address()
    }

    pub fn url(&self) -> String {
        self.url_of("postgres")
    }

    pub fn url_of(&self, database: &str) -> String {
        format!("postgres://postgres@{}/{database}", self.address())
    }

    pub fn socket_dir(&self) -> &Path {
        &self.dir
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir.join("data")
    }

    /// A new session as the superuser. It uses the Unix socket, which `host` rules leave alone.
    pub fn sql(&self) -> Sql {
        self.sql_in("postgres")
    }

    pub fn sql_in(&self, database: &str) -> Sql {
        self.connect(database).unwrap()
    }

    fn connect(&self, database: &str) -> Result<Sql, String> {
        Sql::connect(&format!(
            "host='{}' port={} user=postgres dbname={database}",
            self.dir.display(),
            self.port
        ))
    }

    pub fn major_version(&self) -> u32 {
        fs::read_to_string(self.data_dir().join("PG_VERSION")).unwrap().trim().parse().unwrap()
    }

    /// Sets a parameter from the next start on.
    pub fn configure(&self, name: &str, value: &str) {
        let mut file = OpenOptions::new().append(true).open(self.data_dir().join("postgresql.conf")).unwrap();
        writeln!(file, "{name} = {}", literal(value)).unwrap();
    }

    /// The server's log since its last start.
    pub fn log(&self) -> String {
        self.server.lock().unwrap().as_ref().map(Process::log).unwrap_or_default()
    }

    pub fn pid(&self) -> u32 {
        self.server.lock().unwrap().as_ref().expect("Postgres is running").pid()
    }

    /// Starts a stopped cluster, on the same port as before.
    pub fn resume(&self) {
        let program = provide(&format!("postgres {}", self.major_version())).join("postgres");
        let mut command = as_owner(Command::new(program), &self.dir);
        command.args(["-D", "data", "-p", &self.port.to_string(), "-k"]).arg(&*self.dir);
        let server = Process::start("Postgres", &mut command);
        wait_until("Postgres to start", || {
            server.assert_running();
            self.connect("postgres").is_ok()
        });
        *self.server.lock().unwrap() = Some(server);
    }

    /// What `pg_ctl stop -m fast` does.
    #[track_caller]
    pub fn stop(&self) {
        self.end(Signal::Interrupt);
    }

    /// Stops with no checkpoint, so that the next start is a crash recovery.
    pub fn crash(&self) {
        self.end(Signal::Quit);
    }

    pub fn restart(&self) {
        self.stop();
        self.resume();
    }

    #[track_caller]
    fn end(&self, signal: Signal) {
        let server = self.server.lock().unwrap().take().expect("Postgres is running");
        server.signal(signal);
        server.wait();
    }

    /// A stopped copy of the cluster as it is now, without its slots. `resume` starts it.
    pub fn base_backup(&self) -> Postgres {
        self.copy(&[])
    }

    /// A running standby. `arguments` go to `pg_basebackup`, for example `-C -S NAME` for a slot.
    pub fn standby(&self, arguments: &[&str]) -> Postgres {
        let standby = self.copy(&[&["--write-recovery-conf"], arguments].concat());
        standby.resume();
        standby
    }

    pub fn has_failover_slots(&self) -> bool {
        self.major_version() >= 17
    }

    /// A running standby on the slot `standby`, which copies failover slots if this version can.
    /// It inherits `hot_standby_feedback`, which must be on.
    pub fn failover_standby(&self) -> Postgres {
        let standby = self.copy(&["--write-recovery-conf", "--create-slot", "--slot=standby"]);
        if self.has_failover_slots() {
            standby.configure("sync_replication_slots", "on");
        }
        standby.resume();
        standby
    }

    /// Whether this standby has a usable copy of a slot. Asking also hurries the copying along.
    pub fn has_synced_slot(&self, primary: &Postgres) -> bool {
        self.has_failover_slots() && {
            primary.sql().execute("select pg_log_standby_snapshot()");
            let sql = self.sql();
            sql.execute("select pg_reload_conf()");
            sql.holds("select true from pg_replication_slots where synced and not temporary")
        }
    }

    /// Stops this cluster, and returns what `pg_upgrade` makes of it in version 18 or its own, running.
    pub fn upgrade(&self) -> Postgres {
        self.stop();
        let [old, new] =
            [0, 18].map(|least| provide(&format!("postgres {}", self.major_version().max(least))));
        let upgraded = Postgres::stopped(cluster_dir());
        let program = |name: &str| as_owner(Command::new(new.join(name)), &upgraded.dir);
        run(program("initdb").args(INITDB)).success();
        DEFAULTS.iter().for_each(|(name, value)| upgraded.configure(name, value));
        let port = upgraded.port.to_string();
        let mut upgrade = program("pg_upgrade");
        upgrade.args(["-U", "postgres", "-D", "data", "-p", &port, "-P", &port, "-d"]).arg(self.data_dir());
        run(upgrade.arg("-b").arg(old).arg("-B").arg(&new)).success();
        upgraded.resume();
        upgraded
    }

    /// A stopped copy of the files, slots and all. The cluster restarts for it.
    pub fn disk_snapshot(&self) -> Postgres {
        self.stop();
        let dir = copy_of(&self.data_dir());
        self.resume();
        Postgres::stopped(dir)
    }

    fn copy(&self, arguments: &[&str]) -> Postgres {
        let dir = cluster_dir();
        let mut backup = as_owner(Postgres::program("pg_basebackup"), &dir);
        backup.args(["--no-sync", "--checkpoint=fast", "-D", "data", "-d", &self.url()]);
        run(backup.args(arguments)).success();
        Postgres::stopped(dir)
    }

    pub fn promote(&self) {
        assert!(self.sql().holds("select pg_promote(true, 120)"), "the standby was not promoted");
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // SIGKILL would leave its shared memory behind.
        if let Ok(Some(server)) = self.server.get_mut() {
            server.signal(Signal::Continue);
            server.signal(Signal::Quit);
            server.wait();
        }
    }
}
