//! The one error type. Its kind decides both the exit code and whether the relay tries again.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Names the thing, the cause and the fix. Never holds a password or a payload.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    pub kind: Kind,
    pub message: String,
    pub fix: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The command line, the configuration or a contract is wrong.
    Usage,
    /// Something could not be reached or did not answer. The relay waits and tries again.
    Unavailable,
    /// Going on could lose, double or reorder events, so a person must act.
    Refused(Refusal),
}

/// Why outboxd refused. Each has an entry in the runbook under its [`Refusal::id`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    SlotLost,
    SlotAhead,
    CheckpointLost,
    OtherSource,
    HistoryForked,
    PublicationChanged,
    RowTooLarge,
    FormatUnknown,
    Unfinished,
    UnsafeSetting,
    TakeOverUnproved,
}

impl Refusal {
    pub const ALL: [Self; 11] = [
        Self::SlotLost,
        Self::SlotAhead,
        Self::CheckpointLost,
        Self::OtherSource,
        Self::HistoryForked,
        Self::PublicationChanged,
        Self::RowTooLarge,
        Self::FormatUnknown,
        Self::Unfinished,
        Self::UnsafeSetting,
        Self::TakeOverUnproved,
    ];

    pub fn id(self) -> &'static str {
        match self {
            Self::SlotLost => "SLOT_LOST",
            Self::SlotAhead => "SLOT_AHEAD",
            Self::CheckpointLost => "CHECKPOINT_LOST",
            Self::OtherSource => "OTHER_SOURCE",
            Self::HistoryForked => "HISTORY_FORKED",
            Self::PublicationChanged => "PUBLICATION_CHANGED",
            Self::RowTooLarge => "ROW_TOO_LARGE",
            Self::FormatUnknown => "FORMAT_UNKNOWN",
            Self::Unfinished => "UNFINISHED",
            Self::UnsafeSetting => "UNSAFE_SETTING",
            Self::TakeOverUnproved => "TAKE_OVER_UNPROVED",
        }
    }
}

impl Error {
    pub fn new(kind: Kind, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { kind, message: message.into(), fix: fix.into() }
    }

    pub fn usage(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(Kind::Usage, message, fix)
    }

    pub fn unavailable(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(Kind::Unavailable, message, fix)
    }

    pub fn refused(why: Refusal, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(Kind::Refused(why), message, fix)
    }

    pub fn exit_code(&self) -> u8 {
        match self.kind {
            Kind::Usage => 2,
            Kind::Unavailable => 3,
            Kind::Refused(_) => 4,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Kind::Refused(why) = self.kind {
            write!(f, "{}: ", why.id())?;
        }
        f.write_str(&self.message)?;
        if !self.fix.is_empty() {
            write!(f, "\nfix: {}", self.fix)?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}
