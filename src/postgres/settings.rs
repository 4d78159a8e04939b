//! What a connection string means once service files, `PG*` variables and libpq's defaults have filled it in.

use std::{os::unix::fs::PermissionsExt, path::PathBuf, time::Duration};

use super::conninfo::{self, KEYWORDS, Keywords, invalid};
use crate::error::{Error, Result};

/// The values that each keyword with a fixed set may take; the first is its default.
const CHOICES: [(&str, &[&str]); 10] = [
    ("channel_binding", &["prefer", "disable", "require"]),
    ("gssencmode", &["disable", "prefer"]),
    ("load_balance_hosts", &["disable", "random"]),
    ("ssl_max_protocol_version", &["TLSv1.3", "TLSv1.2", "TLSv1.1", "TLSv1"]),
    ("ssl_min_protocol_version", &["TLSv1.2", "TLSv1.3", "TLSv1.1", "TLSv1"]),
    ("sslcertmode", &["allow", "disable"]),
    ("sslmode", &["prefer", "disable", "allow", "require", "verify-ca", "verify-full"]),
    ("sslnegotiation", &["postgres", "direct"]),
    ("sslsni", &["1", "0"]),
    ("target_session_attrs", &["any", "primary", "read-write", "standby", "read-only", "prefer-standby"]),
];
const NUMBERS: [&str; 6] = [
    "connect_timeout",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "tcp_user_timeout",
];
const AUTH_METHODS: [&str; 7] = ["none", "password", "md5", "scram-sha-256", "gss", "sspi", "oauth"];
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

/// Holds passwords, so it has no `Debug`.
pub struct Settings {
    keywords: Keywords,
    home: Option<PathBuf>,
    pub hosts: Vec<Host>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Host {
    /// A name, an address or a socket's folder. Certificates and `.pgpass` are matched against it.
    pub name: String,
    /// `hostaddr`, which is dialled instead of `name`.
    pub address: Option<std::net::IpAddr>,
    pub port: u16,
}

impl Host {
    pub fn socket_path(&self) -> Option<PathBuf> {
        (self.address.is_none() && self.name.starts_with('/')).then(|| socket_in(&self.name, self.port))
    }
}

fn socket_in(folder: &str, port: u16) -> PathBuf {
    PathBuf::from(folder).join(format!(".s.PGSQL.{port}"))
}

impl std::fmt::Display for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.name, self.port)
    }
}

impl Settings {
    pub fn from_environment(text: &str) -> Result<Self> {
        Self::resolve(text, &|name| std::env::var(name).ok())
    }

    pub fn resolve(text: &str, variable: &dyn Fn(&str) -> Option<String>) -> Result<Self> {
        let home = variable("HOME").map(PathBuf::from).or_else(std::env::home_dir);
        let mut keywords = conninfo::parse(text)?;
        if let Some(service) = keywords.get("service").cloned().or_else(|| variable("PGSERVICE")) {
            let own = variable("PGSERVICEFILE").map(PathBuf::from);
            let own = own.or_else(|| Some(home.as_ref()?.join(".pg_service.conf")));
            let shared = variable("PGSYSCONFDIR").unwrap_or_else(|| "/etc/postgresql-common".into());
            let files = own.into_iter().chain([PathBuf::from(shared).join("pg_service.conf")]);
            for (keyword, value) in read_service(&service, files)? {
                keywords.entry(keyword).or_insert(value);
            }
        }
        for (keyword, name) in KEYWORDS.into_iter().filter(|(_, name)| !name.is_empty()) {
            if let Some(value) = variable(name) {
                keywords.entry(keyword).or_insert(value);
            }
        }
        keywords.retain(|_, value| !value.is_empty());
        if keywords.get("sslrootcert").is_some_and(|roots| roots == "system") {
            keywords.entry("sslmode").or_insert("verify-full".into());
        }
        for (keyword, choices) in CHOICES {
            if !choices.contains(&keywords.entry(keyword).or_insert(choices[0].into()).as_str()) {
                return Err(invalid(format!("`{keyword}` must be one of {}", choices.join(", "))));
            }
        }
        if !keywords.contains_key("user") {
            keywords.insert("user", whoami::username().map_err(|_| invalid("it names no user"))?);
        }
        let user = keywords["user"].clone();
        keywords.entry("dbname").or_insert(user);
        let mut settings = Self { keywords, home, hosts: Vec::new() };
        settings.hosts = settings.list_hosts()?;
        settings.check()?;
        Ok(settings)
    }

    fn check(&self) -> Result<()> {
        let is_not_number = |text: &str| text.trim().parse::<i32>().is_err();
        if let Some(keyword) = NUMBERS.iter().find(|keyword| self.get(keyword).is_some_and(is_not_number)) {
            return Err(invalid(format!("`{keyword}` must be a whole number")));
        }
        let methods = self.list("require_auth");
        let negated = methods.iter().filter(|method| method.starts_with('!')).count();
        let is_method = |method: &&str| AUTH_METHODS.contains(&method.strip_prefix('!').unwrap_or(method));
        let mode = self.text("sslmode");
        let flaw = if !methods.iter().all(is_method) || (negated != 0 && negated != methods.len()) {
            "`require_auth` lists methods such as scram-sha-256, either all with `!` or all without"
        } else if self.text("sslrootcert") == "system" && mode != "verify-full" {
            "sslrootcert=system needs sslmode=verify-full"
        } else if self.text("sslnegotiation") == "direct" && matches!(mode, "disable" | "allow" | "prefer") {
            "sslnegotiation=direct needs sslmode=require or stricter"
        } else if self.get("requirepeer").is_some() && self.hosts.iter().any(|h| h.socket_path().is_some()) {
            "outboxd does not support `requirepeer`"
        } else {
            return Ok(());
        };
        Err(invalid(flaw))
    }

    fn list_hosts(&self) -> Result<Vec<Host>> {
        let (names, addresses, ports) = (self.list("host"), self.list("hostaddr"), self.list("port"));
        let count = names.len().max(addresses.len()).max(1);
        if ![0, count].contains(&names.len())
            || ![0, count].contains(&addresses.len())
            || ![0, 1, count].contains(&ports.len())
        {
            return Err(invalid("its lists of hosts, addresses and ports differ in length"));
        }
        let host = |index: usize| {
            let item =
                |list: &[&str]| list.get(index).filter(|item| !item.is_empty()).map(|&item| item.to_owned());
            let port = match ports.get(index).or(ports.first()).map(|port| port.trim()) {
                None | Some("") => Some(5432),
                Some(port) => port.parse().ok().filter(|&port| port != 0),
            };
            let port = port.ok_or_else(|| invalid("a port is a number from 1 to 65535"))?;
            let address = item(&addresses).map(|address| address.parse()).transpose();
            let address = address.map_err(|_| invalid("`hostaddr` must be a numeric address"))?;
            let name = item(&names).or_else(|| item(&addresses)).unwrap_or_else(|| {
                let folder = SOCKET_FOLDERS.into_iter().find(|folder| socket_in(folder, port).exists());
                folder.unwrap_or(SOCKET_FOLDERS[0]).into()
            });
            Ok(Host { name, address, port })
        };
        (0..count).map(host).collect()
    }

    pub fn get(&self, keyword: &str) -> Option<&str> {
        self.keywords.get(keyword).map(String::as_str)
    }

    pub fn text(&self, keyword: &str) -> &str {
        self.get(keyword).unwrap_or_default()
    }

    fn list(&self, keyword: &str) -> Vec<&str> {
        self.get(keyword).map_or(Vec::new(), |list| list.split(',').collect())
    }

    /// Zero and less mean "the default", as in libpq.
    pub fn positive(&self, keyword: &str) -> Option<u32> {
        self.get(keyword)?.trim().parse().ok().filter(|&number| number > 0)
    }

    pub fn seconds(&self, keyword: &str, default: u32) -> Duration {
        Duration::from_secs(self.positive(keyword).unwrap_or(default).into())
    }

    /// The file that `keyword` names, or libpq's default for it under the home folder.
    pub fn file(&self, keyword: &str, default: &str) -> Option<PathBuf> {
        self.get(keyword).map(PathBuf::from).or_else(|| Some(self.home.as_ref()?.join(default)))
    }

    pub fn application_name(&self) -> &str {
        self.get("application_name").or(self.get("fallback_application_name")).unwrap_or("outboxd")
    }

    pub fn allows_auth(&self, method: &str) -> bool {
        let methods = self.list("require_auth");
        if methods.iter().all(|listed| listed.starts_with('!')) {
            methods.iter().all(|listed| &listed[1..] != method)
        } else {
            methods.contains(&method)
        }
    }

    pub fn password(&self, host: &Host) -> Option<String> {
        if let Some(password) = self.get("password") {
            return Some(password.into());
        }
        let path = self.file("passfile", ".pgpass")?;
        if path.metadata().ok().filter(|file| file.is_file())?.permissions().mode() & 0o077 != 0 {
            tracing::warn!("ignoring {0}, which others can read; fix: chmod 600 {0}", path.display());
            return None;
        }
        let name = if SOCKET_FOLDERS.contains(&host.name.as_str()) { "localhost" } else { &host.name };
        let wanted = [name, &host.port.to_string(), self.text("dbname"), self.text("user")];
        read_text(&path)?.lines().find_map(|line| password_in(line, wanted))
    }
}

fn read_text(path: &std::path::Path) -> Option<String> {
    Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).trim_start_matches('\u{feff}').to_owned())
}

/// The password on a line of `.pgpass`, if the line is for this host, port, database and user.
fn password_in(line: &str, wanted: [&str; 4]) -> Option<String> {
    let mut characters = line.chars();
    let mut field = || {
        let is_wildcard = characters.as_str().starts_with("*:");
        let mut text = String::new();
        while let Some(character) = characters.next().filter(|&character| character != ':') {
            text.push(if character == '\\' { characters.next().unwrap_or('\\') } else { character });
        }
        (text, is_wildcard)
    };
    let matches = wanted.into_iter().all(|wanted| {
        let (text, is_wildcard) = field();
        is_wildcard || text == wanted
    });
    matches.then(|| field().0).filter(|password| !password.is_empty())
}

/// The settings of the first file that defines `service`.
fn read_service(service: &str, files: impl Iterator<Item = PathBuf>) -> Result<Vec<(&'static str, String)>> {
    let heading = format!("[{service}]");
    for path in files {
        let text = read_text(&path).unwrap_or_default();
        let mut lines = (1..).zip(text.lines().map(str::trim));
        if lines.any(|(_, line)| line.starts_with(&heading)) {
            let setting = |(number, line): (usize, &str)| {
                line.split_once('=')
                    .and_then(|(name, value)| Some((conninfo::known(name)?, value.to_owned())))
                    .ok_or_else(|| {
                        let place = format!("{}:{number}", path.display());
                        Error::usage(format!("{place}: not a connection option"), "write keyword=value")
                    })
            };
            return lines
                .take_while(|(_, line)| !line.starts_with('['))
                .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
                .map(setting)
                .collect();
        }
    }
    Err(Error::usage(
        format!("`postgres.url`: no service file defines {heading}"),
        "add it to ~/.pg_service.conf, or name the file in PGSERVICEFILE",
    ))
}
