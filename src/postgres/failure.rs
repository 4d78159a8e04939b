//! Turns what went wrong on a connection into an error with a fix.

use std::fmt::Display;

use crate::error::Error;

pub const CHECK_SERVER: &str =
    "check that Postgres is up and that `postgres.url` works in psql from this host";

pub fn lost(cause: impl Display) -> Error {
    Error::unavailable(format!("the connection to Postgres failed: {cause}"), CHECK_SERVER)
}

pub fn pooler(sign: &str) -> Error {
    Error::usage(
        format!("`postgres.url` seems to lead to a connection pooler such as PgBouncer: {sign}"),
        "set `postgres.url` to the direct address of the Postgres server",
    )
}

pub fn from_client(error: tokio_postgres::Error) -> Error {
    match (error.as_db_error(), std::error::Error::source(&error)) {
        (Some(refusal), _) => from_server(refusal.code().code(), refusal.message()),
        (None, Some(cause)) => lost(format!("{error}: {cause}")),
        (None, None) => lost(error),
    }
}

/// Only the primary message is passed on: an error's detail can quote a row.
pub fn from_server(sqlstate: &str, message: &str) -> Error {
    let said = format!("Postgres says: {message}");
    let fix = match sqlstate {
        _ if message.starts_with("unsupported startup parameter") => return pooler(message),
        "42501" => {
            return Error::usage(
                said,
                "have an administrator run the SQL that `outboxd setup --print` shows",
            );
        }
        "28P01" => "correct the user or the password in `postgres.url`, .pgpass or `password_command`",
        "28000" => {
            "check the user and `sslmode` in `postgres.url` against the server's roles and pg_hba.conf"
        }
        "3D000" => "correct the database in `postgres.url`",
        "53300" => "end other connections, or raise max_wal_senders or max_connections and restart Postgres",
        "53400" => "drop a slot that is not used, or raise max_replication_slots and restart Postgres",
        "55006" => "stop the process that uses it; pg_replication_slots.active_pid names it",
        "55P03" => "try again once the transaction that holds the lock has ended",
        "57P01" | "57P02" | "57P03" => "wait for Postgres to come back",
        _ => "`outboxd doctor` and the server's log may say more",
    };
    Error::unavailable(said, fix)
}
