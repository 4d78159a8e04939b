//! `schema push` and the relay's ids, with a real registry. A mock in front of it gives the answers that it never does.

use std::{
    collections::VecDeque,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
};

use outboxd::{
    config::Config,
    contract::{Contracts, Decoder, Router},
    error::Result,
    event::{Column, ColumnKind, Origin, Record, Route, Row},
    position::{Lsn, Position, Sequence},
};
use serde_json::json;
use testbed::{Registry, block_on};

use super::*;

/// A project whose subject no other test has.
struct Shop {
    project: Project,
    subject: String,
}

impl Shop {
    fn new(url: &str, settings: &str, manifest: &str, versions: &[&str]) -> Self {
        let (project, prefix) =
            (Project::with_contract(manifest, versions), format!("t{:x}.", fastrand::u64(..)));
        let kafka = format!("[kafka]\nbrokers = 'unused'\ntopic_prefix = '{prefix}'");
        project.write(
            "outboxd.toml",
            &format!(
                "name = 'shop'\npostgres.url = 'unused'\n{kafka}\n[registry]\nurl = '{url}'\n{settings}"
            ),
        );
        Self { project, subject: prefix + "orders-value" }
    }

    fn real(settings: &str, manifest: &str, versions: &[&str]) -> Self {
        Self::new(Registry::shared().url(), settings, manifest, versions)
    }

    /// `S` in the path stands for the subject.
    fn call(&self, method: &str, path: &str, body: Option<Value>) -> Value {
        Registry::shared().request(method, &path.replace('S', &self.subject), body.as_ref()).json()
    }

    fn register(&self, fields: &str) -> Value {
        self.call("POST", "/subjects/S/versions", Some(json!({"schema": record("shop.Order", fields)})))["id"]
            .clone()
    }

    /// Each version's action, which a dry run must have foretold.
    #[track_caller]
    fn push(&self, code: i32) -> Vec<Value> {
        let actions = |arguments| -> Vec<Value> {
            let report = self.project.run(arguments).exits(code).json();
            report["subjects"][0]["versions"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["action"].clone())
                .collect()
        };
        let before = self.call("GET", "/subjects/S/versions", None);
        let foretold = actions("schema push --json --dry-run");
        assert_eq!(self.call("GET", "/subjects/S/versions", None), before);
        assert_eq!(actions("schema push --json"), foretold);
        foretold
    }

    fn load(&self) -> (Config, Contracts) {
        let config = Config::load(&self.project.0.join("outboxd.toml")).unwrap();
        let contracts = Contracts::load(&config).unwrap();
        (config, contracts)
    }

    /// The schema id with which a relay that starts now sends an event.
    fn id(&self) -> Result<u32> {
        let (config, contracts) = self.load();
        let names = ["id", "type", "payload", "version", "key", "headers", "created_at"];
        let columns: Arc<[Column]> =
            names.map(|name| Column { name: name.into(), kind: ColumnKind::Text }).into();
        let row = Row::new(
            columns,
            [Some("1"), Some("order.placed"), Some(r#"{"id": "a"}"#), None, None, None, None],
        );
        let origin =
            Origin { sequence: Sequence { generation: 0, position: Position::at(Lsn(1)) }, commit_time: 0 };
        let mut record = Record::default();
        block_on(Router::new(&config, &contracts))?.route(&row, origin, &mut record).unwrap();
        let value = record.value.get().unwrap();
        assert!(self.decode(value).starts_with(r#"{"id":"a""#));
        Ok(u32::from_be_bytes(value[1..5].try_into().unwrap()))
    }

    fn decode(&self, value: &[u8]) -> String {
        let ((config, contracts), mut json) = (self.load(), Vec::new());
        block_on(Decoder::new(&config, &contracts).unwrap().write_json(value, None, &mut json)).unwrap();
        String::from_utf8(json).unwrap()
    }
}

#[test]
fn push_needs_the_variables_of_the_registry_and_not_those_of_postgres_or_kafka() {
    let shop = Shop::real("", "", &[ID]);
    let config = shop.project.read("outboxd.toml").replace("unused", "${OUTBOXD_UNSET}");
    shop.project.write("outboxd.toml", &config);
    assert_eq!(shop.push(0), ["register"]);
    shop.project.write("outboxd.toml", &format!("{config}token = '${{OUTBOXD_UNSET}}'"));
    shop.project.run("schema push").exits(2).says("`registry.token`: the environment variable");
}

#[test]
fn push_is_idempotent_and_keeps_docs_defaults_and_logical_types() {
    let decimal = r#"{"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}"#;
    let second = with("fee", &format!(r#"{decimal}, "default": "\u0000", "doc": "kept""#));
    let shop = Shop::real("", "", &[ID, &second]);
    assert_eq!(shop.push(0), ["register", "register"]);
    assert_eq!(shop.push(0), ["present", "present"]);
    assert_eq!(shop.call("GET", "/config/S", None)["compatibilityLevel"], "FULL_TRANSITIVE");
    let stored: Value =
        shop.call("GET", "/subjects/S/versions/2", None)["schema"].as_str().unwrap().parse().unwrap();
    assert_eq!(stored["fields"], format!("[{second}]").parse::<Value>().unwrap());

    shop.project.version(1, &ID.replace('}', r#", "doc": "new"}"#));
    assert_eq!(shop.push(0), ["present", "present"]);
    assert_eq!(shop.call("GET", "/subjects/S/versions/1", None)["id"], shop.id().unwrap());
}

#[test]
fn an_allowed_break_is_pushed_past_the_level_which_the_relay_never_does() {
    let allow = "[[allow]]\nrule = 'FIELD_NO_DEFAULT'\nversion = 2\npath = 'n'\nreason = 'all have v2'";
    let shop = Shop::real("", allow, &[ID, &with("n", "\"int\"")]);
    shop.call("PUT", "/config/S", Some(json!({"compatibility": "BACKWARD"})));
    let refusal = shop.id().unwrap_err();
    assert!(refusal.exit_code() == 2 && refusal.fix.contains("schema push"), "{refusal}");
    assert_eq!(shop.push(0), ["present", "register_allowed"]);
    assert_eq!(shop.call("GET", "/config/S", None)["compatibilityLevel"], "FULL_TRANSITIVE");
    shop.id().unwrap();
}

#[test]
fn a_version_that_breaks_what_the_registry_holds_is_refused_before_anything_is_written() {
    let shop = Shop::real("", "", &[ID]);
    shop.register(&with("n", "\"int\""));
    assert_eq!(shop.push(1), ["refused"]);
    shop.project.run("schema push").exits(1).says("FIELD_NO_DEFAULT").says("nothing was changed");
    assert_eq!(shop.call("GET", "/subjects/S/versions", None), json!([1]));
    shop.call("PUT", "/config/S", Some(json!({"compatibility": "FULL_TRANSITIVE"})));
    assert_eq!(shop.register(ID), Value::Null, "the registry itself refuses it too");
}

#[test]
fn without_registering_an_equivalent_version_is_found_and_never_the_latest() {
    let time = |unit: &str| {
        with("at", &format!(r#"{{"type": "long", "logicalType": "timestamp-{unit}"}}, "default": 0"#))
    };
    let shop = Shop::real("register = false", "", &[&time("millis")]);
    assert!(shop.id().unwrap_err().message.contains("missing or deleted"));
    shop.register(&time("micros"));
    let difference = shop.id().unwrap_err().message;
    assert!(
        difference.contains("timestamp-millis") && difference.contains("timestamp-micros"),
        "{difference}"
    );
    let equivalent = shop.register(
        &time("millis").replace("\"string\"", r#"{"type": "string", "avro.java.string": "String"}"#),
    );
    shop.register(ID);
    assert_eq!(equivalent, shop.id().unwrap());
}

#[test]
fn a_deleted_subject_is_registered_again() {
    let shop = Shop::real("", "", &[ID]);
    shop.id().unwrap();
    shop.call("DELETE", "/subjects/S", None);
    let id = shop.id().unwrap();
    assert_eq!(shop.call("GET", "/subjects/S/versions/latest", None)["id"], id);
}

/// Gives its scripted answers first, and then those of the real registry.
#[derive(Clone, Default)]
struct Mock {
    script: Arc<Mutex<VecDeque<(u16, Value)>>>,
    heads: Arc<Mutex<Vec<String>>>,
}

impl Mock {
    fn start(script: impl IntoIterator<Item = (u16, Value)>) -> (Self, String) {
        let (mock, listener) = (Self::default(), TcpListener::bind("127.0.0.1:0").unwrap());
        mock.script.lock().unwrap().extend(script);
        let (served, url) = (mock.clone(), format!("http://{}", listener.local_addr().unwrap()));
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|stream| served.answer(stream).unwrap_or_default())
        });
        (mock, url)
    }

    fn answer(&self, stream: std::net::TcpStream) -> Option<()> {
        let mut reader = BufReader::new(&stream);
        let head: Vec<_> =
            reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let body = serde_json::from_reader(reader.take(length.unwrap_or(0))).ok();
        let (method, path) = head.first()?.strip_suffix(" HTTP/1.1")?.split_once(' ')?;
        self.heads.lock().unwrap().push(head.join("\n"));
        let scripted =
            self.script.lock().unwrap().pop_front().map(|(status, body)| (status, body.to_string()));
        let (status, body) = scripted.unwrap_or_else(|| {
            let response = Registry::shared().request(method, path, body.as_ref());
            (response.status, response.body)
        });
        write!(
            &stream,
            "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        )
        .ok()
    }
}

#[test]
fn an_outage_is_told_from_a_refusal_and_no_password_shows() {
    for (status, code, exit) in [
        (503, 503, 3),
        (500, 50001, 3),
        (429, 429, 3),
        (401, 401, 2),
        (422, 42205, 2),
        (404, 404, 2),
        (200, 0, 2),
    ] {
        let (mock, url) =
            Mock::start(vec![(status, json!({"error_code": code, "message": "its own words"})); 2]);
        let shop = Shop::new(&format!("{}/base/", url.replace("//", "//user:hunter2@")), "", "", &[ID]);
        let error = shop.id().unwrap_err();
        let output = shop.project.run("schema push").exits(exit);
        assert_eq!(i32::from(error.exit_code()), exit, "{error}");
        assert!(
            !format!("{error} {output:?}").contains("hunter2")
                && (status == 200 || error.message.contains("its own words"))
        );
        let head = mock.heads.lock().unwrap()[0].clone();
        assert!(head.starts_with(&format!("POST /base/subjects/{} ", shop.subject)), "{head}");
        assert!(head.contains("authorization: Basic dXNlcjpodW50ZXIy"), "{head}");
    }
}

#[test]
fn a_schema_with_references_decodes_and_other_values_stay_as_they_are() {
    let references = json!([{"name": "Money", "subject": "common/money", "version": 3}]);
    let (mock, url) = Mock::start([
        (200, json!({"schema": record("Order", &with("total", "\"Money\"")), "references": references})),
        (200, json!({"id": 8, "schema": record("Money", r#"{"name": "cents", "type": "long"}"#)})),
        (404, json!({"error_code": 40403})),
    ]);
    let shop = Shop::new(&url, "token = 'abc'", "", &[ID]);
    assert_eq!(shop.decode(b"\0\0\0\0\x09\x02a\x04"), r#"{"id":"a","total":{"cents":2}}"#);
    let head = mock.heads.lock().unwrap()[1].clone();
    assert!(
        head.starts_with("GET /subjects/common%2Fmoney/versions/3 ") && head.contains("Bearer abc"),
        "{head}"
    );
    assert_eq!(shop.decode(b"\0\0\0\0\x01\xff"), r#""AAAAAAH/""#);
    assert_eq!(shop.decode(b"{\r\n\"n\": 1.50}\n"), r#"{"n": 1.50}"#);
    assert_eq!(shop.decode(b"plain"), r#""plain""#);
}

#[test]
fn the_relay_waits_out_a_registry_outage_and_holds_nothing() {
    let (mock, url) = Mock::start([]);
    let world = World::builder().registry(&url).build();
    world.setup();
    world.order("during");
    mock.script.lock().unwrap().extend([503, 503, 429].map(|status| (status, json!({}))));
    let _relay = world.spawn();
    assert_eq!(world.records("orders", 1).len(), 1);
    assert!(mock.script.lock().unwrap().is_empty());
    assert!(testbed::Reader::new(&world.kafka, &world.held_topic()).read_to_end().is_empty());
}
