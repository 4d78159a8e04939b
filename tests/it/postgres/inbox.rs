//! `sql/inbox.sql`.

use testbed::{Postgres, Sql};

use super::race;

fn installed() -> (Postgres, Sql) {
    let postgres = Postgres::start();
    let sql = postgres.sql();
    (0..2).for_each(|_| sql.execute(include_str!("../../../sql/inbox.sql")));
    (postgres, sql)
}

fn claim(arguments: &str) -> String {
    format!("select inbox.claim({arguments})")
}

#[test]
fn a_claim_belongs_to_its_consumer_and_its_transaction() {
    let (_postgres, sql) = installed();
    sql.execute(&format!("begin; {}; rollback", claim("'a', 'e1', 'x'")));
    let answers =
        ["'a', 'e1', 'x'", "'a', 'e1', 'x'", "'a', 'e1'", "'b', 'e1', 'y'"].map(|it| sql.value(&claim(it)));
    assert_eq!(answers, ["new", "duplicate", "duplicate", "new"]);
    for (arguments, cause) in [
        ("'a', 'e1', 'y'", "with other content"),
        ("'a', null", "not-null"),
        ("'a', 'e2', key => 'k'", "or neither"),
    ] {
        assert!(sql.try_rows(&claim(arguments)).unwrap_err().contains(cause), "{arguments}");
    }
}

#[test]
fn versions_of_a_key_are_applied_one_after_the_other() {
    let (_postgres, sql) = installed();
    for (arguments, answer) in [
        ("'e2', null, 'k', 2", "gap"),
        ("'e1', null, 'k', 1", "new"),
        ("'e3', null, 'k', 3", "gap"),
        ("'e2', null, 'k', 2", "new"),
        ("'e3', null, 'k', 3", "new"),
        ("'e3', null, 'k', 3", "duplicate"),
        ("'again', null, 'k', 3", "stale"),
        ("'late', null, 'k', 1", "stale"),
        ("'e9', null, 'k', 9, allow_gap => true", "new"),
        ("'e8', null, 'k', 8, allow_gap => true", "stale"),
        ("'f7', null, 'other', 7, allow_gap => true", "new"),
    ] {
        assert_eq!(sql.value(&claim(&format!("'a', {arguments}"))), answer, "{arguments}");
    }
}

#[test]
fn of_two_claims_at_the_same_moment_one_is_new() {
    let (postgres, sql) = installed();
    for (first, second, end, answer) in [
        ("'e1'", "'e1'", "commit", "duplicate"),
        ("'e1'", "'e1'", "rollback", "new"),
        ("'e1', null, 'k', 1", "'e2', null, 'k', 1", "commit", "stale"),
    ] {
        let [first, second] = [first, second].map(|arguments| claim(&format!("'a', {arguments}")));
        assert_eq!(race(&postgres, &first, &second, end).as_deref(), Ok(answer));
        sql.execute("truncate inbox.claims");
    }
}

#[test]
fn pruning_forgets_only_one_consumers_claims_outside_the_replay_window() {
    let (_postgres, sql) = installed();
    sql.execute(
        "insert into inbox.claims (consumer, id, claimed_at)
         select consumer, days, now() - days * interval '1 day'
         from unnest('{a,b}'::text[]) consumer, unnest('{29,31,32,33}'::int[]) days",
    );
    assert_eq!([0; 3].map(|_| sql.value("select inbox.prune('a', batch_size => 2)")), ["2", "1", "0"]);
    let answers = ["'a', '29'", "'a', '31'", "'b', '31'"].map(|it| sql.value(&claim(it)));
    assert_eq!(answers, ["duplicate", "new", "duplicate"]);
}
