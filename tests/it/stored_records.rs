//! Records of the relay's own topics, intact and damaged: each reads back as written, or is refused.

use fastrand::Rng;
use outboxd::{
    checkpoint::{Checkpoint, Existing, Source},
    error::{Kind, Refusal, Result},
    event::{Cause, Column, ColumnKind, Fault, Row},
    held::{self, Action, Blocks, Decision, Item, Note, Request, State},
    ledger::Ledger,
    position::{Lsn, Position, Sequence},
    source::{Server, Sighting},
    stored,
};

const SECRET: &str = "4111-1111";

fn text(random: &mut Rng) -> String {
    let pieces = ["\"", "\\", "\0", "\n", "/", "é", "𝄞", "null", SECRET];
    (0..random.u8(..6)).map(|_| random.choice(pieces).unwrap()).collect()
}

fn row(random: &mut Rng) -> Row {
    let values: Vec<_> = (0..random.u8(..5)).map(|_| random.bool().then(|| text(random))).collect();
    let columns = values.iter().map(|_| Column { name: text(random), kind: ColumnKind::Json }).collect();
    Row::new(columns, values.iter().map(Option::as_deref))
}

fn state(random: &mut Rng) -> State {
    let position =
        Position { commit: Lsn(random.u64(..)), change: Lsn(random.u64(..)), ordinal: random.u16(..) };
    let blocks = [Blocks::Nothing, Blocks::Key(random.u64(..)), Blocks::Stream];
    State {
        sequence: Sequence { generation: random.u16(..), position },
        commit_time: random.i64(..),
        id: text(random),
        event_type: Some(text(random)),
        key: random.bool().then(|| text(random)),
        blocks: random.choice(blocks).unwrap(),
        fault: Fault::new(random.choice(Cause::ALL).unwrap(), text(random)),
        row_chunks: 1,
        fix: None,
    }
}

fn request(state: &State) -> Request {
    let action = Action::Fix(state.sequence, Request::payload_notes("r", b"{}").0);
    Request { id: "r".into(), action, by: state.id.clone(), at: state.commit_time, reason: state.key.clone() }
}

fn checkpoint(random: &mut Rng) -> Checkpoint {
    let server =
        Server { system_id: random.u64(..), database: text(random), timeline: 1, history: Vec::new() };
    let sighting = Sighting { publication: text(random), wal_end: Lsn(0), now: random.i64(..) };
    let begun = Checkpoint::starting(Source::of(&server, "slot"), &sighting, Existing::None);
    Checkpoint { next: state(random).sequence.position, ..begun }
}

fn damaged(random: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    let (mut bytes, deep) = (bytes.to_vec(), "[".repeat(500));
    for _ in 0..random.u8(..3) {
        let from = random.usize(..=bytes.len());
        let to = (from + random.choice([0, 1, 8, 1_000]).unwrap()).min(bytes.len());
        let pieces: [&[u8]; 9] =
            [b"", b"-", b"9", b"99999999999999999999", b"/", b"\"", b"\xff", b"null", deep.as_bytes()];
        bytes.splice(from..to, random.choice(pieces).unwrap().iter().copied());
    }
    bytes
}

#[track_caller]
fn read_or_refused<T>(outcome: Result<T>) -> Option<T> {
    let check = |error: &outboxd::error::Error| {
        assert_eq!(error.kind, Kind::Refused(Refusal::FormatUnknown));
        assert!(!error.to_string().contains(SECRET));
    };
    outcome.inspect_err(check).ok()
}

#[test]
fn stored_records_read_back_as_they_were_written() {
    let random = &mut Rng::with_seed(1);
    let parse = |note: &Note| Item::parse(note.key.as_bytes(), note.value.as_deref()).unwrap();
    for _ in 0..500 {
        let (state, row, checkpoint) = (state(random), row(random), checkpoint(random));
        let notes = state.clone().notes_with(&row);
        assert_eq!(held::decode_row(notes[0].value.as_ref().unwrap()), Ok(row));
        assert_eq!(parse(&request(&state).note()), Item::Request(request(&state)));
        assert_eq!(parse(&notes[1]), Item::State(state));
        assert_eq!(stored::decode("", &stored::encode(&checkpoint)), Ok(checkpoint));
    }
}

#[test]
fn a_damaged_record_is_read_or_refused_and_never_quoted() {
    let (random, mut ledger) = (&mut Rng::with_seed(2), Ledger::default());
    for offset in 0..2_000 {
        let state = state(random);
        let mut notes = state.clone().notes_with(&row(random));
        notes.extend([request(&state).note(), Note::review_ended()]);
        notes.extend(State::erasure(state.sequence, 1));
        notes.extend(Decision { request: request(&state), event: Some(state) }.notes());
        for Note { key, value } in notes {
            let (key, value) = (damaged(random, key.as_bytes()), value.map(|value| damaged(random, &value)));
            read_or_refused(Item::parse(&key, value.as_deref())).inspect(|item| ledger.apply(offset, item));
            read_or_refused(held::decode_row(&value.unwrap_or_default())).map(|row| row.values().count());
        }
        let checkpoint = stored::encode(&checkpoint(random));
        read_or_refused(stored::decode::<Checkpoint>("the checkpoint", &damaged(random, &checkpoint)));
    }
    assert!(ledger.entries().len() > 0);
}
