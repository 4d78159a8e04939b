//! Lists of event ids in the held topic: the rows that `setup` left out, and those that an unfinished backfill or
//! `recover` has sent. A table cannot say either, since a row does not know where in the WAL it was committed.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{event::Micros, held::Note, stored};

/// As many as fit one record of any topic.
pub const ROSTER_IDS: usize = 8_000;

/// An id of any length in sixteen bytes, which is enough that no two ever collide.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct IdDigest([u8; 16]);

impl IdDigest {
    pub fn of(id: &str) -> Self {
        let mut hasher = openssl::sha::Sha256::new();
        hasher.update(id.as_bytes());
        let hash = hasher.finish();
        Self(std::array::from_fn(|index| hash[index]))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Listed {
    /// Published or held. Erased when the command ends.
    Sent,
    /// Left out by a `setup` at the time `at`. So is every row created before `older_than`, listed or not.
    Skipped { at: Micros, older_than: Option<Micros> },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    pub name: String,
    pub listed: Listed,
    #[serde(serialize_with = "pack", deserialize_with = "unpack")]
    pub ids: Vec<IdDigest>,
}

impl Roster {
    pub fn new(listed: Listed, ids: Vec<IdDigest>) -> Self {
        Self { name: format!("{:032x}", fastrand::u128(..)), listed, ids }
    }

    pub fn note(&self) -> Note {
        Note { value: Some(stored::encode(self)), ..Self::erasure(&self.name) }
    }

    pub fn erasure(name: &str) -> Note {
        Note { key: format!("roster/{name}"), value: None }
    }
}

fn pack<S: Serializer>(ids: &[IdDigest], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&STANDARD.encode(ids.iter().map(|id| id.0).collect::<Vec<_>>().as_flattened()))
}

fn unpack<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<IdDigest>, D::Error> {
    match STANDARD.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)?.as_chunks() {
        (ids, []) => Ok(ids.iter().copied().map(IdDigest).collect()),
        _ => Err(de::Error::custom("part of an id")),
    }
}
