use bytes::BytesMut;

use crate::{
    error::{Kind, Refusal, Result},
    event::{ColumnKind, MAX_ROW_BYTES, Wal},
    position::Lsn,
    postgres::{
        pgoutput::{Decoder, Wanted},
        table::Table,
    },
};

const OUTBOX: u32 = 7;
const OTHER: u32 = 8;
const DOMAIN: u32 = 20_000;

fn frame(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&[tag], &(body.len() as u32 + 4).to_be_bytes()[..], &body].concat()
}

fn data(parts: &[&[u8]]) -> Vec<u8> {
    frame(b'd', &[b"w", &5u64.to_be_bytes(), &[0; 16], &parts.concat()])
}

fn begin(commit: u64) -> Vec<u8> {
    data(&[b"B", &commit.to_be_bytes(), &[0; 12]])
}

fn relation(oid: u32, name: &str) -> Vec<u8> {
    let columns =
        [b"\0\x02\0a\0", &25u32.to_be_bytes()[..], &[0; 4], b"\0b\0", &DOMAIN.to_be_bytes(), &[0; 4]];
    data(&[b"R", &oid.to_be_bytes(), b"outbox\0", name.as_bytes(), b"\0d", &columns.concat()])
}

fn insert(oid: u32, text: &[u8]) -> Vec<u8> {
    data(&[b"I", &oid.to_be_bytes(), b"N\0\x02t", &(text.len() as u32).to_be_bytes(), text, b"n"])
}

fn message(flags: u8, prefix: &str, content: &str) -> Vec<u8> {
    let length = (content.len() as u32).to_be_bytes();
    data(&[b"M", &[flags], &[0; 8], prefix.as_bytes(), b"\0", &length, content.as_bytes()])
}

fn transaction() -> Vec<Vec<u8>> {
    let content = r#"["1","id","type",null,"key","{}",null,"2026-05-01 10:00:00+00"]"#;
    vec![
        message(0, "outboxd", content),
        begin(200),
        data(&[b"O", &[0; 8], b"origin\0"]),
        data(&[b"Y", &DOMAIN.to_be_bytes(), b"\0jsonb\0"]),
        relation(OTHER, "other"),
        insert(OTHER, b"not ours"),
        relation(OUTBOX, "events"),
        insert(OUTBOX, "é".as_bytes()),
        data(&[b"U", &OUTBOX.to_be_bytes(), b"N\0\x02un"]),
        data(&[b"D", &OUTBOX.to_be_bytes(), b"K\0\x02nn"]),
        data(&[b"T", &1u32.to_be_bytes(), b"\0", &OUTBOX.to_be_bytes()]),
        message(1, "outboxd2", "other"),
        message(1, "outboxd", content),
        frame(b'S', &[b"name\0value\0"]),
        data(&[b"C\0", &200u64.to_be_bytes(), &300u64.to_be_bytes(), &[0; 8]]),
        frame(b'd', &[b"k", &400u64.to_be_bytes(), &[0; 8], b"\x01"]),
    ]
}

fn inserts() -> Decoder {
    let table = Table::parse("outbox.events").unwrap();
    Decoder::new(Wanted::Inserts { table, oid: Some(OUTBOX), started_at: Lsn(100) })
}

/// What was said, and the most that was left in the buffer between reads.
fn feed(decoder: &mut Decoder, bytes: &[u8], read_size: usize) -> Result<(Vec<Wal>, usize)> {
    let (mut buffer, mut said, mut most) = (BytesMut::new(), Vec::new(), 0);
    for piece in bytes.chunks(read_size) {
        buffer.extend_from_slice(piece);
        while let Some(wal) = decoder.next(&mut buffer)? {
            said.push(wal);
        }
        most = most.max(buffer.len());
    }
    Ok((said, most))
}

#[test]
fn only_outbox_inserts_are_reported_however_the_bytes_are_cut() {
    let bytes = transaction().concat();
    for read_size in 1..=bytes.len() {
        let mut decoder = inserts();
        let (said, _) = feed(&mut decoder, &bytes, read_size).unwrap();
        let [Wal::Begin { commit: Lsn(200), .. }, Wal::Insert { change: Lsn(5), row }, rest @ ..] = &said[..]
        else {
            panic!("{said:?}");
        };
        assert_eq!(row.values().collect::<Vec<_>>(), [Some("é"), None]);
        assert_eq!(row.columns()[1].kind, ColumnKind::Json);
        assert_eq!(rest, [Wal::Commit { end: Lsn(300) }, Wal::Progress { upto: Lsn(400) }]);
        assert_eq!(decoder.ping, Some(Lsn(400)));

        let (said, _) = feed(&mut Decoder::new(Wanted::Messages), &bytes, read_size).unwrap();
        let [_, Wal::Insert { row, .. }, _, _] = &said[..] else { panic!("{said:?}") };
        assert_eq!(row.value(3), Some("key"));
    }
}

#[test]
fn a_huge_row_is_skipped_unbuffered_if_it_is_anothers_and_refused_if_it_is_ours() {
    let opening = [begin(200), relation(OUTBOX, "events")].concat();
    let read =
        |oid, size| feed(&mut inserts(), &[&opening[..], &insert(oid, &vec![b'x'; size])].concat(), 1 << 20);
    assert_eq!(read(OTHER, 2 * MAX_ROW_BYTES).map(|(said, most)| (said.len(), most)), Ok((1, 0)));
    assert_eq!(read(OUTBOX, MAX_ROW_BYTES).map(|(said, _)| said.len()), Ok(2));
    for size in [MAX_ROW_BYTES + 1, 2 * MAX_ROW_BYTES] {
        assert_eq!(read(OUTBOX, size).err().unwrap().kind, Kind::Refused(Refusal::RowTooLarge));
    }
}

#[test]
fn another_name_is_history_before_the_stream_started_and_a_rename_after() {
    let read = |commit| {
        feed(&mut inserts(), &[begin(commit), relation(OUTBOX, "x"), insert(OUTBOX, b"")].concat(), 99)
    };
    assert_eq!(read(99).unwrap().0.len(), 2);
    assert_eq!(read(100).unwrap_err().kind, Kind::Refused(Refusal::PublicationChanged));
}

#[test]
fn mutated_bytes_are_read_or_refused_but_never_panic() {
    let mut random = fastrand::Rng::with_seed(3);
    let (frames, mut refused) = (transaction(), 0);
    for round in 0..20_000 {
        let mut frames = frames.clone();
        let (chosen, other) = (random.usize(..frames.len()), random.usize(..frames.len()));
        let alphabet = b"\0\0\x01\x04\x7f\xffBCIMRYNEdkwntu";
        match random.u8(..4) {
            0 => frames.swap(chosen, other),
            1 => super::mutate(&mut frames[chosen], alphabet, &mut random),
            // With a length that fits, the damage reaches the message's own parser.
            _ => {
                let mut body = frames[chosen][5..].to_vec();
                super::mutate(&mut body, alphabet, &mut random);
                frames[chosen] = frame(frames[chosen][0], &[&body]);
            }
        }
        let mut decoder = if round % 2 == 0 { inserts() } else { Decoder::new(Wanted::Messages) };
        refused += usize::from(feed(&mut decoder, &frames.concat(), random.usize(1..400)).is_err());
    }
    assert!((2_000..18_000).contains(&refused), "{refused}");
}
