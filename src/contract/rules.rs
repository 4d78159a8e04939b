//! Every rule of `schema check`. Users put the ids in their files, so one is never renamed or reused.

use serde::Serialize;

use crate::report::Severity;

#[derive(Debug, PartialEq, Eq)]
pub struct Rule {
    pub id: &'static str,
    pub kind: Kind,
    pub severity: Severity,
    pub waiver: Waiver,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Java Avro, and so a registry, refuses the change too.
    Compatibility,
    /// Java Avro accepts the change, yet consumers would get other values.
    Meaning,
    Lint,
}

/// What an `[[allow]]` for the rule covers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Waiver {
    Never,
    /// A finding on one version and path.
    Standing,
    /// A difference from the base, and only in the change that adds the `[[allow]]`.
    Once,
}

macro_rules! rules {
    ($($id:ident: $kind:ident, $severity:ident, $waiver:ident;)*) => {
        $(pub const $id: &Rule = &Rule {
            id: stringify!($id),
            kind: Kind::$kind,
            severity: Severity::$severity,
            waiver: Waiver::$waiver,
        };)*
        pub const ALL: &[&Rule] = &[$($id),*];
    };
}

rules! {
    FIELD_NO_DEFAULT: Compatibility, Error, Standing;
    TYPE_MISMATCH: Compatibility, Error, Standing;
    UNION_BRANCH_MISSING: Compatibility, Error, Standing;
    ENUM_SYMBOL_MISSING: Compatibility, Error, Standing;
    FIXED_SIZE_CHANGED: Compatibility, Error, Standing;
    NAME_MISMATCH: Compatibility, Error, Standing;
    ALIAS_AMBIGUOUS: Compatibility, Error, Standing;

    TIME_UNIT_CHANGED: Meaning, Error, Standing;
    TIME_ZONE_CHANGED: Meaning, Error, Standing;
    DECIMAL_SCALE_CHANGED: Meaning, Error, Standing;
    DECIMAL_PRECISION_EXCEEDED: Meaning, Warning, Standing;
    LOGICAL_TYPE_CHANGED: Meaning, Error, Standing;
    LOSSY_PROMOTION: Meaning, Error, Standing;
    FIELD_RENAMED: Meaning, Error, Standing;
    ALIAS_ONE_WAY: Meaning, Warning, Standing;
    DEFAULT_CHANGED: Meaning, Error, Standing;
    ENUM_SYMBOLS_REPLACED: Meaning, Error, Standing;
    NAME_CHANGED: Meaning, Error, Standing;

    VERSION_EDITED: Meaning, Error, Once;
    VERSION_REMOVED: Meaning, Error, Once;
    SCHEMA_REMOVED: Meaning, Error, Never;
    TOPIC_CHANGED: Meaning, Error, Once;
    KEY_CHANGED: Meaning, Error, Once;
    FORMAT_CHANGED: Meaning, Error, Once;
    SUBJECT_CHANGED: Meaning, Error, Once;

    FILE_INVALID: Lint, Error, Never;
    SCHEMA_INVALID: Lint, Error, Never;
    TYPE_UNKNOWN: Lint, Error, Never;
    TYPE_AMBIGUOUS: Lint, Error, Never;
    TYPE_ENDLESS: Lint, Error, Never;
    LOGICAL_TYPE_UNKNOWN: Lint, Error, Standing;
    LOGICAL_TYPE_MISPLACED: Lint, Error, Standing;
    DECIMAL_INVALID: Lint, Error, Never;
    DEFAULT_INVALID: Lint, Error, Never;
    UNION_AMBIGUOUS: Lint, Error, Standing;
    CONTRACT_INVALID: Lint, Error, Never;
    SUBJECT_SHARED: Lint, Error, Never;
    ALLOW_UNUSED: Lint, Error, Never;
    EXAMPLE_INVALID: Lint, Error, Never;
    FINGERPRINT_SHARED: Lint, Warning, Standing;
}

pub fn by_id(id: &str) -> Option<&'static Rule> {
    ALL.iter().copied().find(|rule| rule.id == id)
}
