//! Connection strings, authentication and TLS, with `psql` as the judge where it can be.

use std::{
    fs,
    io::{Read, Write, copy},
    net::{TcpListener, TcpStream},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    process::Command,
    thread,
};

use outboxd::{
    error::{Error, Kind},
    postgres::{Database, Replication},
};
use testbed::{Authority, Port, Postgres, Process, Proxy, TempDir, provide, run, wait_until};

use super::{config, patiently};

async fn refusal(url: &str) -> Error {
    Replication::connect(&config(url, "")).await.err().expect("the connection is refused")
}

/// Tries each URL with psql and with both kinds of connection, and counts those that work.
async fn agree_with_psql(urls: impl IntoIterator<Item = String>) -> usize {
    let mut working = 0;
    for url in urls {
        let psql = run(Postgres::program("psql").args(["-Xwc", "", &url]));
        let config = config(&url, "");
        for ours in [Database::connect(&config).await.err(), Replication::connect(&config).await.err()] {
            assert_eq!(ours.is_none(), psql.code == 0, "{url}\nours: {ours:?}\npsql: {}", psql.stderr);
            assert!(!format!("{ours:?}").contains("p@ss"));
        }
        working += usize::from(psql.code == 0);
    }
    working
}

const MODES: [&str; 6] = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];

#[tokio::test]
async fn every_tls_setting_succeeds_or_fails_as_in_psql() {
    let (authority, stranger) = (Authority::create(), Authority::create());
    let postgres = Postgres::builder()
        .tls(&authority.issue("localhost"))
        .hba("hostssl all secure all scram-sha-256\nhostnossl all plain all trust\nhostssl all holder all cert")
        .hba("host all secure,plain,holder all reject")
        .start();
    postgres.sql().execute(
        "create role secure login replication password 'p@ss'; create role plain login replication;
         create role holder login replication",
    );
    let url = |who: &str, rest: String| format!("postgres://{who}:{}/postgres?{rest}", postgres.port());
    let roots = |authority: &Authority| format!("sslrootcert={}", authority.certificate().display());
    let mut urls = Vec::new();
    for mode in MODES {
        for who in ["secure:p%40ss@localhost", "secure:p%40ss@127.0.0.1", "plain@localhost"] {
            for roots in [roots(&authority), roots(&stranger), "sslrootcert=/nonexistent".into()] {
                urls.push(url(who, format!("sslmode={mode}&{roots}")));
            }
        }
    }
    assert_eq!(agree_with_psql(urls).await, 24);

    let verified = format!("sslmode=verify-full&{}", roots(&authority));
    let (own, foreign) = (authority.issue("holder"), stranger.issue("holder"));
    let (locked, open) = (own.key.with_extension("locked"), own.key.with_extension("open"));
    run(Command::new("openssl")
        .args(["pkey", "-aes256", "-passout", "pass:word", "-in"])
        .arg(&own.key)
        .arg("-out")
        .arg(&locked))
    .success();
    fs::copy(&own.key, &open).unwrap();
    fs::set_permissions(&open, fs::Permissions::from_mode(0o644)).unwrap();
    let holder = |certificate: &std::path::Path, key: &std::path::Path, more: &str| {
        url(
            "holder@localhost",
            format!("{verified}&sslcert={}&sslkey={}{more}", certificate.display(), key.display()),
        )
    };
    let working = [
        url("secure:p%40ss@localhost", format!("{verified}&channel_binding=require")),
        url("secure:p%40ss@localhost", "channel_binding=disable&ssl_max_protocol_version=TLSv1.2".into()),
        url("secure:p%40ss@localhost", format!("{verified}&hostaddr=127.0.0.1")),
        holder(&own.certificate, &own.key, ""),
        holder(&own.certificate, &locked, "&sslpassword=word"),
    ];
    assert_eq!(agree_with_psql(working).await, 5);
    let failing = [
        url("secure:p%40ssed@localhost", verified.clone()),
        url("secure@localhost", verified.clone()),
        url("postgres@localhost", format!("{verified}&channel_binding=require")),
        url("plain@localhost", "channel_binding=require".into()),
        url("holder@localhost", verified.clone()),
        holder(&foreign.certificate, &foreign.key, ""),
        holder(&own.certificate, &foreign.key, ""),
        holder(&own.certificate, &locked, "&sslpassword=wrong"),
        holder(&own.certificate, &open, ""),
    ];
    assert_eq!(agree_with_psql(failing).await, 0);

    let direct = url("secure:p%40ss@localhost", format!("{verified}&sslnegotiation=direct"));
    assert_eq!(Database::connect(&config(&direct, "")).await.is_ok(), postgres.major_version() >= 17);
}

#[tokio::test]
async fn without_tls_on_the_server_only_the_lenient_modes_and_sockets_work() {
    let postgres = Postgres::start();
    assert_eq!(agree_with_psql(MODES.map(|mode| format!("{}?sslmode={mode}", postgres.url()))).await, 3);
    let socket = format!("host={} port={} user=postgres", postgres.socket_dir().display(), postgres.port());
    assert_eq!(agree_with_psql([format!("{socket} sslmode=verify-full")]).await, 1);
}

#[tokio::test]
async fn passwords_are_read_anew_for_each_connection() {
    let postgres = Postgres::builder().hba("host all relay all scram-sha-256").start();
    let (sql, dir) = (postgres.sql(), TempDir::new("secrets"));
    sql.execute("create role relay login replication");
    let (secret, passfile) = (dir.write("secret", "stale"), dir.write("pgpass", "*:*:*:*:stale"));
    fs::set_permissions(&passfile, fs::Permissions::from_mode(0o600)).unwrap();
    let url = format!("host=127.0.0.1 port={} user=relay dbname=postgres", postgres.port());
    let configs = [
        config(&format!("{url} password=${{file:{}}}", secret.display()), ""),
        config(&format!("{url} passfile={}", passfile.display()), ""),
        config(&url, &format!("password_command = 'cat {}'", secret.display())),
    ];
    for password in ["hunter2", "hunter3"] {
        sql.execute(&format!("alter role relay password '{password}'"));
        for config in &configs {
            let error = Replication::connect(config).await.err().unwrap();
            assert!(
                error.kind == Kind::Unavailable && error.message.contains("password authentication"),
                "{error}"
            );
            assert!(!error.to_string().contains("hunter"));
        }
        dir.write("secret", format!("{password}\n"));
        dir.write("pgpass", format!("*:*:postgres:relay:{password}\n"));
        for config in &configs {
            Replication::connect(config).await.unwrap();
        }
    }
    Replication::connect(&config(&format!("{url} password=hunter3 require_auth=scram-sha-256"), ""))
        .await
        .unwrap();
    assert!(refusal(&format!("{url} password=hunter3 require_auth=md5")).await.message.contains("rules out"));
    assert!(refusal(&format!("{}?require_auth=!none", postgres.url())).await.message.contains("rules out"));
}

#[tokio::test]
async fn of_several_hosts_the_primary_is_found_also_after_a_promotion() {
    let primary = Postgres::start();
    let (standby, nobody) = (primary.standby(&[]), Port::reserve());
    let url = format!(
        "postgres://postgres@{},{},{}/postgres",
        nobody.address(),
        standby.address(),
        primary.address()
    );
    let server = async || Replication::connect(&config(&url, "")).await?.server().await;
    let before = server().await.unwrap();
    assert_eq!((before.timeline, before.history.len(), before.database.as_str()), (1, 0, "postgres"));
    assert!(refusal(&format!("{url}?target_session_attrs=standby")).await.message.contains("is a standby"));

    primary.stop();
    let error = server().await.unwrap_err();
    assert!(error.kind == Kind::Unavailable && error.message.contains("is a standby"), "{error}");
    let error = refusal(&format!("{url}?target_session_attrs=read-write")).await;
    assert!(error.message.contains(&nobody.address()) && error.message.contains("read-write"), "{error}");

    standby.promote();
    let after = server().await.unwrap();
    assert_eq!((after.system_id, after.timeline, after.history.len()), (before.system_id, 2, 1));
}

#[tokio::test]
async fn no_call_waits_for_ever_on_a_stalled_link() {
    let postgres = Postgres::start();
    let proxy = Proxy::to(&postgres.address());
    let config = config(&format!("postgres://postgres@{}?connect_timeout=3", proxy.address()), "");
    let database = Database::connect(&config).await.unwrap();
    let mut replication = Replication::connect(&config).await.unwrap();
    proxy.stall();
    let calls =
        async { tokio::join!(database.sighting(), Database::connect(&config), replication.create_slot()) };
    let (sighting, connection, slot) = patiently(calls).await;
    for error in [sighting.err(), connection.err(), slot.err()].map(Option::unwrap) {
        assert!(error.kind == Kind::Unavailable && error.message.contains("no answer"), "{error}");
    }
    patiently(database.closed()).await;
}

#[tokio::test]
async fn a_proxy_that_strips_the_request_for_replication_is_called_a_pooler() {
    let postgres = Postgres::start();
    let (listener, target) = (TcpListener::bind("127.0.0.1:0").unwrap(), postgres.address());
    let url = format!("postgres://postgres@{}?sslmode=disable", listener.local_addr().unwrap());
    thread::spawn(move || {
        let (client, server) = (listener.accept().unwrap().0, TcpStream::connect(target).unwrap());
        let mut length = [0; 4];
        (&client).read_exact(&mut length).unwrap();
        let mut startup = vec![0; u32::from_be_bytes(length) as usize - 4];
        (&client).read_exact(&mut startup).unwrap();
        let stripped = String::from_utf8(startup).unwrap().replace("replication\0database\0", "");
        (&server)
            .write_all(&[&(stripped.len() as u32 + 4).to_be_bytes(), stripped.as_bytes()].concat())
            .unwrap();
        thread::scope(|scope| {
            scope.spawn(|| copy(&mut &client, &mut &server));
            let _ = copy(&mut &server, &mut &client);
        });
    });
    let error = refusal(&url).await;
    assert!(error.message.contains("pooler") && error.fix.contains("direct address"), "{error}");
}

#[tokio::test]
async fn pgbouncer_is_called_a_pooler_whatever_it_ignores() {
    let postgres = Postgres::start();
    for ignored in ["", "options,replication"] {
        let (dir, port) = (TempDir::new("pgbouncer"), Port::reserve());
        let users = dir.write("users", r#""postgres" """#);
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             unix_socket_dir =\nauth_type = trust\nauth_file = {}\nignore_startup_parameters = {ignored}\n",
            postgres.port(),
            users.display()
        );
        // Like Postgres, it refuses to run as root.
        let owner = std::os::unix::fs::MetadataExt::uid(&postgres.data_dir().metadata().unwrap());
        let mut command = Command::new(provide("pgbouncer"));
        let pgbouncer =
            Process::start("PgBouncer", command.arg(dir.write("pgbouncer.ini", settings)).uid(owner));
        wait_until("PgBouncer to listen", || {
            pgbouncer.assert_running();
            TcpStream::connect(port.address()).is_ok()
        });
        let url = format!("postgres://postgres@{}", port.address());
        for error in [refusal(&url).await, Database::connect(&config(&url, "")).await.err().unwrap()] {
            assert!(error.message.contains("pooler") && error.exit_code() == 2, "{error}");
        }
    }
}
