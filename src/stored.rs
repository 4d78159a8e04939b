//! How records in the relay's own topics are written: JSON with a format version.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::error::{Error, Refusal, Result};

pub const FORMAT: u32 = 1;

#[derive(Serialize)]
struct Versioned<'a, T> {
    format: u32,
    #[serde(flatten)]
    record: &'a T,
}

pub fn encode(record: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&Versioned { format: FORMAT, record })
        .expect("stored records are structs with string keys")
}

/// `what` names the record in errors, which never quote it: it may hold a payload.
pub fn decode<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }

    let Version { format } = serde_json::from_slice(bytes).map_err(|_| foreign(what))?;
    if format > FORMAT {
        return Err(Error::refused(
            Refusal::FormatUnknown,
            format!("{what} has format {format}, and this outboxd reads up to format {FORMAT}"),
            "run the newer outboxd that wrote it",
        ));
    }
    serde_json::from_slice(bytes).map_err(|_| foreign(what))
}

pub fn foreign(what: &str) -> Error {
    Error::refused(
        Refusal::FormatUnknown,
        format!("{what} is not in a format that this outboxd knows"),
        "if a newer outboxd wrote it, run that one; if another program did, stop it and delete its records",
    )
}
