//! The parsers, without a server. What needs one is in `tests/it/postgres/`.

mod connection_strings;
mod stream_bytes;

use super::{checks::could_be_synchronous, table::Table};

/// A few random edits, drawing on `alphabet`.
fn mutate(bytes: &mut Vec<u8>, alphabet: &[u8], random: &mut fastrand::Rng) {
    for _ in 0..random.usize(1..5) {
        let (place, byte) = (random.usize(..=bytes.len()), alphabet[random.usize(..alphabet.len())]);
        match random.u8(..7) {
            0 => bytes.truncate(place),
            1 if place < bytes.len() => drop(bytes.remove(place)),
            2..5 if place < bytes.len() => bytes[place] = byte,
            _ => bytes.insert(place, byte),
        }
    }
}

#[test]
fn a_table_is_named_as_in_sql() {
    for (written, quoted) in [
        ("Outbox.Events", Some(r#""outbox"."events""#)),
        (r#" "Shop" . "Out""box.x" "#, Some(r#""Shop"."Out""box.x""#)),
        ("événements", Some(r#""événements""#)),
        ("a.b.c", None),
        ("a; drop table b", None),
        (r#""open"#, None),
        (r#""""#, None),
        ("a.", None),
    ] {
        assert_eq!(Table::parse(written).ok().map(|table| table.to_string()).as_deref(), quoted, "{written}");
    }
    assert_eq!(Table::parse(&"é".repeat(40)).unwrap().name.len(), 62);
}

#[test]
fn standby_names_that_match_the_relay_are_told_from_those_that_do_not() {
    for names in ["*", "a, *", "FIRST 1 (a, OutboxD)", r#"ANY 2 ("outboxd", b) "#, "1(*)"] {
        assert!(could_be_synchronous(names, "outboxd"), "{names}");
    }
    for names in ["", "a, b", "ANY 1 (outboxd2)"] {
        assert!(!could_be_synchronous(names, "outboxd"), "{names}");
    }
}
