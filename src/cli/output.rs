//! Results go to stdout; a reader that has gone away is not an error.

use std::{
    fmt::Display,
    io::{self, Write},
};

use serde::Serialize;

use crate::error::{Error, Result};

/// How a command that ran to its end turned out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Fine,
    Findings,
    /// Something was unreachable, and the report says what.
    Incomplete,
}

impl Outcome {
    pub fn findings_if(any: bool) -> Self {
        if any { Self::Findings } else { Self::Fine }
    }
}

/// Prints one value as text or as one JSON document.
pub fn report(value: &(impl Display + Serialize), json: bool) -> Result<()> {
    if json { line(serde_json::to_string_pretty(value).map_err(unwritable)?) } else { line(value) }
}

pub fn line(text: impl Display) -> Result<()> {
    written(writeln!(io::stdout(), "{text}")).map(drop)
}

/// Whether anyone still reads stdout after this write.
pub fn written(result: io::Result<()>) -> Result<bool> {
    match result {
        Ok(()) => Ok(true),
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(cause) => Err(unwritable(cause)),
    }
}

fn unwritable(cause: impl Display) -> Error {
    Error::unavailable(format!("cannot write the result: {cause}"), "check where standard output goes")
}
