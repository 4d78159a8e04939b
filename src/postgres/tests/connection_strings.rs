use std::{fs, os::unix::fs::PermissionsExt};

use crate::{
    error::Result,
    postgres::{conninfo, settings::Settings},
};

fn resolve(text: &str, variables: &[(&str, &str)]) -> Result<Settings> {
    let variables = [variables, &[("HOME", "/nonexistent"), ("PGSYSCONFDIR", "/nonexistent")]].concat();
    Settings::resolve(text, &|name| variables.iter().find(|it| it.0 == name).map(|it| it.1.into()))
}

fn summary(settings: &Settings) -> String {
    let hosts: Vec<_> = settings.hosts.iter().map(ToString::to_string).collect();
    let password = settings.password(&settings.hosts[0]).unwrap_or_default();
    format!("{}|{password}|{}|{}", settings.text("user"), hosts.join(","), settings.text("dbname"))
}

const READINGS: [(&str, &str); 12] = [
    ("postgres://u:p%40ss%2F@h:6000/d", "u|p@ss/|h:6000|d"),
    ("postgresql://u@h", "u||h:5432|u"),
    ("postgres://u:a:b?c#d@h/d\r\n", "u|a:b?c#d|h:5432|d"),
    ("postgres://u@a:1,b,[::1]:3/d", "u||a:1,b:5432,::1:3|d"),
    ("postgres://u@h:1/d?port=6000&host=x,y&dbname=e", "u||x:6000,y:6000|e"),
    ("postgres://h/d?user=a@b", "a@b||h:5432|d"),
    ("postgres://u@%2Frun%2Fpg/d?password=", "u||/run/pg:5432|d"),
    ("postgres:///d?host=/run/pg&user=u&ssl=true&", "u||/run/pg:5432|d"),
    (r"host = h user=u password='it\'s \\ here' dbname=a\ b", r"u|it's \ here|h:5432|a b"),
    ("host=a host=b user=u password=", "u||b:5432|u"),
    ("hostaddr=127.0.0.1 user=u port=''", "u||127.0.0.1:5432|u"),
    ("host=a,b port=1,2 user=u sslmode=verify-ca target_session_attrs=primary", "u||a:1,b:2|u"),
];

#[test]
fn both_spellings_are_read_as_libpq_reads_them() {
    for (text, expected) in READINGS {
        assert_eq!(summary(&resolve(text, &[]).unwrap()), expected, "{text}");
    }
}

#[test]
fn a_faulty_string_is_refused_without_its_password() {
    for (text, cause) in [
        ("postgres://u:hunter2/x@h/d", "not percent-encoded"),
        ("postgres://u:x@hunter2@h/d", "not percent-encoded"),
        ("postgres://u:hunter2%zz@h", "two hex digits"),
        ("postgres://u:hunter2%00@h", "two hex digits"),
        ("postgres://u:hunter2", "a port is"),
        ("postgres://[::1/d", "IPv6"),
        ("postgres://h/d?password=a&hunter=2", "unknown option"),
        ("postgres://h/d?sslmode", "exactly one"),
        ("jdbc:postgresql://u:hunter2@h/d", "starts with postgres://"),
        ("jdbc:postgresql://u:hunter2@h/d?ssl=true", "unknown option"),
        ("password=a hunter2", "no `=`"),
        ("password='hunter2", "never closed"),
        ("hots=h password=hunter2", "`hots`"),
        ("sslmode=hunter2", "one of prefer"),
        ("host=a,b,c port=1,2", "differ in length"),
        ("connect_timeout=soon", "whole number"),
        ("sslrootcert=system sslmode=require", "needs sslmode=verify-full"),
        ("require_auth=md5,!password", "require_auth"),
        ("gssencmode=require", "gssencmode"),
        ("service=absent", "[absent]"),
    ] {
        let error = resolve(text, &[]).err().unwrap_or_else(|| panic!("{text} was accepted"));
        assert!(error.message.contains(cause) && error.exit_code() == 2, "{text}: {error}");
        assert!(!error.to_string().contains("hunter"), "{error}");
    }
}

#[test]
fn the_string_outranks_the_service_file_which_outranks_the_environment() {
    let home = tempfile::tempdir().unwrap();
    let services = "\u{feff}[shop]\r\n# a comment\r\nhost=filed\r\nport=2\r\n\r\n[other]\r\nuser=nobody\r\n";
    fs::write(home.path().join(".pg_service.conf"), services).unwrap();
    let variables = [
        ("HOME", home.path().to_str().unwrap()),
        ("PGSERVICE", "shop"),
        ("PGHOST", "exported"),
        ("PGUSER", "u"),
        ("PGPASSWORD", "p"),
    ];
    assert_eq!(summary(&resolve("port=1", &variables).unwrap()), "u|p|filed:1|u");
    assert_eq!(summary(&resolve("d", &variables).unwrap()), "u|p|filed:2|d");
}

#[test]
fn the_first_matching_line_of_a_private_password_file_counts() {
    let home = tempfile::tempdir().unwrap();
    let file = home.path().join(".pgpass");
    let lines =
        ["#h:*:*:*:comment", r"\*:*:*:*:star", r"h:1:*:u:a\:b\\c", "localhost:*:*:*:local", "*:*:d:*:any"];
    fs::write(&file, lines.join("\r\n")).unwrap();
    let password = |text| {
        let settings = resolve(text, &[("HOME", home.path().to_str().unwrap()), ("PGUSER", "u")]).unwrap();
        settings.password(&settings.hosts[0])
    };
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
    assert_eq!(password("host=h port=1 dbname=d").unwrap(), r"a:b\c");
    assert_eq!(password("host=h dbname=d").unwrap(), "any");
    assert_eq!(password("").unwrap(), "local");
    assert_eq!(password("host=h"), None);
    fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
    assert_eq!(password("host=h dbname=d"), None);
}

#[test]
fn any_password_survives_either_spelling() {
    let mut random = fastrand::Rng::with_seed(1);
    let alphabet: Vec<char> = "ab1 \t'\"\\=@:/?&%#,[]é".chars().collect();
    for _ in 0..3_000 {
        let password: String = (0..random.usize(1..12)).map(|_| *random.choice(&alphabet).unwrap()).collect();
        let encoded = percent_encoding::utf8_percent_encode(&password, percent_encoding::NON_ALPHANUMERIC);
        let quoted = password.replace('\\', r"\\").replace('\'', r"\'");
        for text in [format!("postgres://u:{encoded}@h/d"), format!("password='{quoted}' host=h")] {
            let keywords = conninfo::parse(&text).unwrap();
            assert_eq!((&keywords["password"], keywords["host"].as_str()), (&password, "h"), "{text}");
        }
    }
}

#[test]
fn a_mutated_string_is_read_or_refused_but_never_panics() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut accepted = 0;
    for _ in 0..20_000 {
        let mut bytes = READINGS[random.usize(..READINGS.len())].0.as_bytes().to_vec();
        super::mutate(&mut bytes, b"\0 '\\=@:/?&%,[]!09a\xc3\xa9", &mut random);
        match resolve(&String::from_utf8_lossy(&bytes), &[("PGUSER", "u")]) {
            Ok(settings) => accepted += usize::from(!summary(&settings).contains('\0')),
            Err(error) => assert_eq!(error.exit_code(), 2),
        }
    }
    assert!((2_000..18_000).contains(&accepted), "{accepted}");
}
