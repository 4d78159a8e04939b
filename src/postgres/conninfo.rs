//! libpq's two spellings of a connection string, read into keywords and values.
//!
//! No error quotes a value: a password with a stray character ends up in the host, the port or the next keyword.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use crate::error::{Error, Result};

pub type Keywords = BTreeMap<&'static str, String>;

/// Each keyword with the environment variable that stands in for it, if any.
pub const KEYWORDS: [(&str, &str); 42] = [
    ("application_name", "PGAPPNAME"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("client_encoding", ""),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("dbname", "PGDATABASE"),
    ("fallback_application_name", ""),
    ("gssdelegation", ""),
    ("gssencmode", "PGGSSENCMODE"),
    ("gsslib", ""),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("keepalives", ""),
    ("keepalives_count", ""),
    ("keepalives_idle", ""),
    ("keepalives_interval", ""),
    ("krbsrvname", ""),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("max_protocol_version", ""),
    ("options", "PGOPTIONS"),
    ("passfile", "PGPASSFILE"),
    ("password", "PGPASSWORD"),
    ("port", "PGPORT"),
    ("replication", ""),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("service", "PGSERVICE"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("sslcert", "PGSSLCERT"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslcompression", ""),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslkey", "PGSSLKEY"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslpassword", ""),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslsni", "PGSSLSNI"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("tcp_user_timeout", ""),
    ("user", "PGUSER"),
];

pub fn invalid(cause: impl std::fmt::Display) -> Error {
    Error::usage(
        format!("`postgres.url`: {cause}"),
        "write it as psql takes it, such as postgres://user:password@host:5432/database?sslmode=require, \
         with `@`, `/` and `%` in a password as %40, %2F and %25",
    )
}

pub fn parse(text: &str) -> Result<Keywords> {
    let text = text.trim_ascii();
    if text.contains('\0') {
        return Err(invalid("it holds a NUL character"));
    }
    let pairs = match ["postgresql://", "postgres://"].iter().find_map(|scheme| text.strip_prefix(scheme)) {
        Some(url) => url_pairs(url)?,
        None if text.contains('=') => keyword_pairs(text)?,
        None if text.contains([':', '@', '/']) => return Err(invalid("a URL starts with postgres://")),
        None if text.is_empty() => Vec::new(),
        None => vec![("dbname".into(), text.into())],
    };
    let mut keywords = Keywords::new();
    let mut follows_password = false;
    for (name, value) in pairs {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
        match (known(&name), name.as_str(), value.as_str()) {
            (Some(keyword), ..) => keywords.insert(keyword, value),
            (_, "ssl", "true") | (_, "requiressl", "1") => keywords.insert("sslmode", "require".into()),
            (_, "requiressl", _) => keywords.insert("sslmode", "prefer".into()),
            _ if is_plain && !follows_password => {
                return Err(invalid(format!("`{name}` is not a connection option that outboxd knows")));
            }
            _ => return Err(invalid("it holds an unknown option, or a password that needs quoting")),
        };
        follows_password = name.ends_with("password");
    }
    Ok(keywords)
}

pub fn known(name: &str) -> Option<&'static str> {
    KEYWORDS.iter().map(|&(keyword, _)| keyword).find(|&keyword| keyword == name)
}

fn keyword_pairs(mut rest: &str) -> Result<Vec<(String, String)>> {
    let mut pairs = Vec::new();
    while !rest.is_empty() {
        let (name, after) = rest.split_once('=').ok_or_else(|| invalid("an option has no `=`"))?;
        let after = after.trim_ascii_start();
        let quoted = after.starts_with('\'');
        let mut characters = after[usize::from(quoted)..].chars();
        let mut value = String::new();
        loop {
            match characters.next() {
                None if quoted => return Err(invalid("a quote is never closed")),
                None => break,
                Some('\\') => value.extend(characters.next()),
                Some('\'') if quoted => break,
                Some(space) if !quoted && space.is_ascii_whitespace() => break,
                Some(character) => value.push(character),
            }
        }
        pairs.push((name.trim_ascii().to_owned(), value));
        rest = characters.as_str().trim_ascii_start();
    }
    Ok(pairs)
}

fn url_pairs(url: &str) -> Result<Vec<(String, String)>> {
    let (credentials, rest) = match url.split_once('@') {
        Some((credentials, rest)) if !credentials.contains('/') => (credentials, rest),
        _ => ("", url),
    };
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
    if authority.contains('@') || (credentials.is_empty() && database.contains('@')) {
        return Err(invalid("it holds an `@` or a `/` that is not percent-encoded"));
    }
    let (hosts, ports): (Vec<_>, Vec<_>) = authority.split(',').map(host_and_port).collect::<Result<_>>()?;
    let mut pairs = Vec::new();
    for (name, value) in [
        ("user", user),
        ("password", password),
        ("host", &hosts.join(",")),
        ("port", &ports.join(",")),
        ("dbname", database),
    ] {
        if !value.is_empty() {
            pairs.push((name.to_owned(), decode(value)?));
        }
    }
    for parameter in query.split_terminator('&') {
        match parameter.split_once('=') {
            Some((name, value)) if !value.contains('=') => pairs.push((decode(name)?, decode(value)?)),
            _ => return Err(invalid("each parameter after `?` needs exactly one `=`; write others as %3D")),
        }
    }
    Ok(pairs)
}

fn host_and_port(text: &str) -> Result<(&str, &str)> {
    let Some(bracketed) = text.strip_prefix('[') else {
        return Ok(text.split_once(':').unwrap_or((text, "")));
    };
    bracketed
        .split_once("]:")
        .or_else(|| Some((bracketed.strip_suffix(']')?, "")))
        .filter(|(address, _)| !address.is_empty())
        .ok_or_else(|| invalid("an IPv6 address is written as [::1] or [::1]:5432"))
}

fn decode(text: &str) -> Result<String> {
    let is_escape =
        |after: &str| after.as_bytes().get(..2).is_some_and(|two| two.iter().all(u8::is_ascii_hexdigit));
    match percent_decode_str(text).decode_utf8() {
        Ok(decoded) if text.split('%').skip(1).all(is_escape) && !decoded.contains('\0') => {
            Ok(decoded.into())
        }
        _ => Err(invalid("a `%` is not followed by the two hex digits of a UTF-8 byte other than 00")),
    }
}
