//! Finds the server: each host and address in turn, with or without TLS, until one is of the kind wanted.

use std::{io, net::SocketAddr, time::Duration};

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use socket2::{SockRef, Socket, TcpKeepalive};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UnixStream},
    time::timeout,
};
use tokio_postgres::config::{ChannelBinding, SslMode, SslNegotiation};

use super::{
    failure::{self, CHECK_SERVER},
    lend::{AsItIs, Io, Lent},
    session::{Mode, Session},
    settings::{Host, Settings},
    tls,
};
use crate::{
    command::secret_from,
    config::Postgres,
    error::{Error, Kind, Result},
};

/// The URL and the password are read anew, so rotated secrets need no restart.
pub async fn dial(config: &Postgres, mode: Mode) -> Result<Session> {
    let settings = Settings::from_environment(&config.url.reveal()?)?;
    let password = match &config.password_command {
        Some(command) => Some(secret_from("postgres.password_command", command).await?),
        None => config.password.as_ref().map(|password| password.reveal()).transpose()?,
    };
    let mut hosts = settings.hosts.clone();
    if settings.text("load_balance_hosts") == "random" {
        fastrand::shuffle(&mut hosts);
    }
    let wanted = settings.text("target_session_attrs");
    let limit = settings.seconds("connect_timeout", if hosts.len() > 1 { 5 } else { 10 });
    let (mut second_best, mut failures) = (None, Vec::new());
    for host in &hosts {
        let password = password.clone().or_else(|| settings.password(host));
        let addresses = within(limit, addresses(host)).await.unwrap_or_else(|error| {
            failures.push((host, error));
            Vec::new()
        });
        for address in addresses {
            let attempt = Attempt { config, settings: &settings, host, address, password: &password, mode };
            match within(limit, attempt.run()).await {
                Ok(session) if suits(&session, wanted) => return Ok(session),
                Ok(session) if matches!(wanted, "any" | "prefer-standby") => {
                    second_best.get_or_insert(session);
                }
                Ok(_) => {
                    failures.push((host, unreachable(format!("it is not target_session_attrs={wanted}"))))
                }
                Err(error) => failures.push((host, error)),
            }
        }
    }
    second_best.ok_or_else(|| summarise(failures))
}

/// Only a primary is of use to the relay, so "any" looks for one before it settles for less.
fn suits(session: &Session, wanted: &str) -> bool {
    match wanted {
        "read-write" => !session.is_read_only,
        "read-only" => session.is_read_only,
        "standby" | "prefer-standby" => session.is_standby,
        _ => !session.is_standby,
    }
}

fn summarise(mut failures: Vec<(&Host, Error)>) -> Error {
    failures.dedup();
    let causes: Vec<_> = failures.iter().map(|(host, error)| format!("{host}: {}", error.message)).collect();
    let message = format!("cannot connect to Postgres at {}", causes.join("; at "));
    match failures.into_iter().map(|(_, error)| error).find(|error| error.fix != CHECK_SERVER) {
        Some(telling) => Error { message, ..telling },
        None => unreachable(message),
    }
}

fn unreachable(cause: impl ToString) -> Error {
    Error::unavailable(cause.to_string(), CHECK_SERVER)
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(limit, work).await.map_err(|_| unreachable(format!("no answer within {limit:?}")))?
}

#[derive(Clone)]
enum Address {
    Tcp(SocketAddr),
    Unix(std::path::PathBuf),
}

async fn addresses(host: &Host) -> Result<Vec<Address>> {
    Ok(match (host.socket_path(), host.address) {
        (Some(path), _) => vec![Address::Unix(path)],
        (_, Some(address)) => vec![Address::Tcp((address, host.port).into())],
        _ => {
            let found = tokio::net::lookup_host((host.name.as_str(), host.port)).await;
            found.map_err(unreachable)?.map(Address::Tcp).collect()
        }
    })
}

struct Attempt<'a> {
    config: &'a Postgres,
    settings: &'a Settings,
    host: &'a Host,
    address: Address,
    password: &'a Option<String>,
    mode: Mode,
}

#[derive(Clone, Copy, PartialEq)]
enum Encryption {
    Off,
    IfOffered,
    Required,
}

impl Attempt<'_> {
    async fn run(&self) -> Result<Session> {
        let (first, second) = match (&self.address, self.settings.text("sslmode")) {
            (Address::Unix(_), _) | (_, "disable") => (Encryption::Off, None),
            (_, "allow") => (Encryption::Off, Some(Encryption::IfOffered)),
            (_, "prefer") => (Encryption::IfOffered, Some(Encryption::Off)),
            _ => (Encryption::Required, None),
        };
        let mut used_tls = false;
        let error = match self.log_in(self.open().await.map_err(unreachable)?, first, &mut used_tls).await {
            Err(error) if error.kind == Kind::Unavailable => error,
            settled => return settled,
        };
        let Some(second) = second.filter(|_| used_tls || first == Encryption::Off) else { return Err(error) };
        let retried = self.log_in(self.open().await.map_err(unreachable)?, second, &mut used_tls).await;
        retried.map_err(|again| match again.kind {
            Kind::Unavailable if again == error => error,
            Kind::Unavailable => {
                Error { message: format!("{}; then {}", error.message, again.message), ..error }
            }
            _ => again,
        })
    }

    /// The stream, and a second handle on its socket.
    async fn open(&self) -> io::Result<(Io, Socket)> {
        let stream = match &self.address {
            Address::Tcp(address) => TcpStream::connect(address).await?,
            Address::Unix(path) => {
                let stream = UnixStream::connect(path).await?;
                let socket = SockRef::from(&stream).try_clone()?;
                return Ok((Box::new(stream), socket));
            }
        };
        stream.set_nodelay(true)?;
        let socket = SockRef::from(&stream).try_clone()?;
        if self.settings.text("keepalives") != "0" {
            let keepalive = TcpKeepalive::new()
                .with_time(self.settings.seconds("keepalives_idle", 15))
                .with_interval(self.settings.seconds("keepalives_interval", 5))
                .with_retries(self.settings.positive("keepalives_count").unwrap_or(3));
            socket.set_tcp_keepalive(&keepalive)?;
        }
        #[cfg(target_os = "linux")]
        if let Some(millis) = self.settings.positive("tcp_user_timeout") {
            socket.set_tcp_user_timeout(Some(Duration::from_millis(millis.into())))?;
        }
        Ok((Box::new(stream), socket))
    }

    async fn log_in(
        &self,
        link: (Io, Socket),
        encryption: Encryption,
        used_tls: &mut bool,
    ) -> Result<Session> {
        let ((mut io, socket), mut binding) = (link, None);
        if encryption != Encryption::Off {
            if self.settings.text("sslnegotiation") == "direct"
                || offers_tls(&mut io).await.map_err(unreachable)?
            {
                *used_tls = true;
                (io, binding) =
                    tls::handshake(io, &self.host.name, self.settings).await.map_err(|cause| {
                        Error::unavailable(cause, "correct `sslmode` and the certificates in `postgres.url`")
                    })?;
            } else if encryption == Encryption::Required {
                let fix = "turn on `ssl` on the server, or lower `sslmode` in `postgres.url`";
                return Err(Error::unavailable("it does not offer TLS", fix));
            }
        }
        let answer = self.greet(&mut io).await.map_err(unreachable)?;
        self.check_method(answer)?;

        let mut client = tokio_postgres::Config::new();
        client
            .user(self.settings.text("user"))
            .ssl_mode(SslMode::Require)
            .ssl_negotiation(SslNegotiation::Direct);
        client.channel_binding(match self.settings.text("channel_binding") {
            "disable" => ChannelBinding::Disable,
            "require" => ChannelBinding::Require,
            _ => ChannelBinding::Prefer,
        });
        if let Some(password) = self.password {
            client.password(password);
        }
        let (lent, returned) = Lent::new(io, answer.into(), binding);
        let (client, connection) = client.connect_raw(lent, AsItIs).await.map_err(failure::from_client)?;
        Session::begin(self.config, client, connection, returned, socket).await
    }

    /// Sends the startup packet and reads as much of the answer as names the way to authenticate.
    async fn greet(&self, io: &mut Io) -> io::Result<[u8; 9]> {
        let options = self.mode.options(self.settings.text("options"));
        let parameters = [
            ("user", self.settings.text("user")),
            ("database", self.settings.text("dbname")),
            ("application_name", self.settings.application_name()),
            ("client_encoding", "UTF8"),
            ("options", &options),
        ];
        let replication = (self.mode == Mode::Replication).then_some(("replication", "database"));
        let mut packet = BytesMut::new();
        frontend::startup_message(replication.into_iter().chain(parameters), &mut packet)?;
        io.write_all(&packet).await?;
        let mut answer = [0; 9];
        io.read_exact(&mut answer).await?;
        Ok(answer)
    }

    fn check_method(&self, answer: [u8; 9]) -> Result<()> {
        let method = match answer {
            [b'R', .., 0, 0, 0, 0] => "none",
            [b'R', .., 0, 0, 0, 3] => "password",
            [b'R', .., 0, 0, 0, 5] => "md5",
            [b'R', .., 0, 0, 0, 10] => "scram-sha-256",
            [b'E', 0, ..] => return Ok(()),
            [b'R', ..] => return Err(unreachable("it asks for GSSAPI or another method that outboxd lacks")),
            _ => return Err(unreachable("it does not answer as Postgres does")),
        };
        if !self.settings.allows_auth(method) {
            let cause = format!("its authentication method is `{method}`, which `require_auth` rules out");
            return Err(Error::unavailable(cause, "change pg_hba.conf, or `require_auth` in `postgres.url`"));
        }
        if method != "none" && self.password.is_none() {
            let fix = "put one in `postgres.url`, PGPASSWORD or .pgpass, or set `postgres.password_command`";
            return Err(Error::unavailable("it asks for a password, and there is none", fix));
        }
        Ok(())
    }
}

/// Reads one byte only, so nothing sent before the handshake can pass for encrypted.
async fn offers_tls(io: &mut Io) -> io::Result<bool> {
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    io.write_all(&request).await?;
    match io.read_u8().await? {
        b'S' => Ok(true),
        b'N' => Ok(false),
        _ => Err(io::Error::other("it does not answer as Postgres does")),
    }
}
