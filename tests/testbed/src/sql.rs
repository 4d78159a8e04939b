//! A blocking SQL session in which every value is text.

use bytes::Bytes;
use futures_util::SinkExt;
use tokio_postgres::{Client, Error, NoTls, SimpleQueryMessage};

use crate::block_on;

/// `text` as an SQL string constant.
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// One connection, so `begin` and `commit` may be separate calls.
pub struct Sql(Client);

impl Sql {
    pub fn connect(url: &str) -> Result<Sql, String> {
        block_on(async {
            let (client, connection) = tokio_postgres::connect(url, NoTls).await.map_err(describe)?;
            tokio::spawn(connection);
            Ok(Sql(client))
        })
    }

    /// Runs one or more statements.
    #[track_caller]
    pub fn execute(&self, statements: &str) {
        self.rows(statements);
    }

    /// As `rows`, but an error is returned as the server words it.
    pub fn try_rows(&self, statements: &str) -> Result<Vec<Vec<Option<String>>>, String> {
        let messages = block_on(self.0.simple_query(statements)).map_err(describe)?;
        let rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|i| row.get(i).map(Into::into)).collect())
            }
            _ => None,
        });
        Ok(rows.collect())
    }

    #[track_caller]
    pub fn rows(&self, query: &str) -> Vec<Vec<Option<String>>> {
        match self.try_rows(query) {
            Ok(rows) => rows,
            Err(error) => panic!("{error}\nin: {query:.500}"),
        }
    }

    /// The first column, with NULL as the empty string.
    #[track_caller]
    pub fn column(&self, query: &str) -> Vec<String> {
        self.rows(query).into_iter().map(|mut row| row.swap_remove(0).unwrap_or_default()).collect()
    }

    /// The first column of the only row.
    #[track_caller]
    pub fn value(&self, query: &str) -> String {
        let mut values = self.column(query);
        assert_eq!(values.len(), 1, "expected one row from: {query:.500}");
        values.remove(0)
    }

    /// Whether the query gives one row, which is true.
    #[track_caller]
    pub fn holds(&self, query: &str) -> bool {
        self.column(query) == ["t"]
    }

    /// Waits until `holds`.
    #[track_caller]
    pub fn wait_until(&self, query: &str) {
        crate::wait_until(query, || self.holds(query));
    }

    /// Runs `COPY ... FROM STDIN`.
    #[track_caller]
    pub fn copy_in(&self, statement: &str, data: impl Into<Vec<u8>>) {
        let copied = block_on(async {
            let mut sink = std::pin::pin!(self.0.copy_in(statement).await?);
            sink.send(Bytes::from(data.into())).await?;
            sink.finish().await
        });
        copied.map_err(describe).expect(statement);
    }
}

fn describe(error: Error) -> String {
    error.as_db_error().map_or_else(|| format!("{error:?}"), ToString::to_string)
}
