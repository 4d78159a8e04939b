//! Where a change stands in the WAL, and where an event stands in everything a relay has published.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// A WAL location, written as Postgres writes it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Lsn(pub u64);

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 & 0xFFFF_FFFF)
    }
}

impl FromStr for Lsn {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
        text.split_once('/')
            .and_then(|(high, low)| Some(Self(half(high)? << 32 | half(low)?)))
            .ok_or_else(|| format!("`{text}` is not a WAL location such as 16/B374D848"))
    }
}

/// A change's place in commit order. A change's own LSN is neither unique (COPY shares one among many rows)
/// nor rising across transactions, and its index in its transaction can differ on replay.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Position {
    pub commit: Lsn,
    pub change: Lsn,
    /// Counts the changes that share `change`. They come from one heap page, so there are few.
    pub ordinal: u16,
}

impl Position {
    /// The position before every change of a transaction that commits at or after `lsn`.
    pub fn at(lsn: Lsn) -> Self {
        Self { commit: lsn, ..Self::default() }
    }

    /// `last` is the change before it in the same transaction. Positions must rise whatever the server sends, or a
    /// row would be taken for one already published.
    pub fn of_change(commit: Lsn, change: Lsn, last: Option<Self>) -> Self {
        match last {
            Some(last) if change <= last.change => Self { ordinal: last.ordinal + 1, ..last },
            _ => Self { commit, change, ordinal: 0 },
        }
    }
}

/// An event's place among all that a relay has published. `recover` starts a new generation, so sequences
/// rise even when a restored database counts its WAL from lower down.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Sequence {
    pub generation: u16,
    pub position: Position,
}

impl Sequence {
    pub const WIDTH: usize = 43;

    /// Fixed-width text that sorts as the sequence does: the value of the `ce_outboxposition` header.
    pub fn to_ascii(self) -> [u8; Self::WIDTH] {
        let Position { commit, change, ordinal } = self.position;
        let mut text = [b'-'; Self::WIDTH];
        for (digits, number) in
            [(0..4, self.generation.into()), (5..21, commit.0), (22..38, change.0), (39..43, ordinal.into())]
        {
            for (place, digit) in text[digits].iter_mut().rev().enumerate() {
                *digit = b"0123456789ABCDEF"[(number >> (4 * place)) as usize & 0xF];
            }
        }
        text
    }
}

impl fmt::Display for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.to_ascii()))
    }
}

impl FromStr for Sequence {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.split('-');
        let mut next = || u64::from_str_radix(parts.next()?, 16).ok();
        let mut parse = || {
            let generation = next()?.try_into().ok()?;
            let position =
                Position { commit: Lsn(next()?), change: Lsn(next()?), ordinal: next()?.try_into().ok()? };
            Some(Self { generation, position })
        };
        parse()
            .filter(|sequence| sequence.to_ascii() == text.as_bytes())
            .ok_or_else(|| format!("`{text}` is not an outbox position"))
    }
}

macro_rules! stored_as_text {
    ($($name:ty),*) => {$(
        impl From<$name> for String {
            fn from(value: $name) -> Self {
                value.to_string()
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }
    )*};
}
stored_as_text!(Lsn, Sequence);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_lsn_is_written_as_postgres_writes_it() {
        assert_eq!("16/B374D848".parse(), Ok(Lsn(0x16_B374_D848)));
        assert_eq!(Lsn(0x16_0000_0008).to_string(), "16/8");
        assert!("16".parse::<Lsn>().is_err() && "1/100000000".parse::<Lsn>().is_err());
    }

    #[test]
    fn sequences_sort_as_their_text_and_come_back_from_it() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut number = || random.u64(..) >> random.u32(0..64);
        let mut sequence = || Sequence {
            generation: (number() % 3) as u16,
            position: Position { commit: Lsn(number()), change: Lsn(number()), ordinal: number() as u16 },
        };
        for _ in 0..5_000 {
            let (a, b) = (sequence(), sequence());
            assert_eq!(a.cmp(&b), a.to_string().cmp(&b.to_string()));
            assert_eq!(a.to_string().parse(), Ok(a));
        }
    }
}
