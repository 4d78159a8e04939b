//! Commands that need no base.

use serde_json::json;
use testbed::{run, run_with_input};

use super::*;

#[test]
fn init_writes_a_project_that_checks_and_encodes_and_overwrites_nothing() {
    let project = Project::new();
    project.run("init").success().says("wrote outboxd.toml");
    assert_eq!(project.check(""), CLEAN);
    let lines =
        "\u{feff}{\"order_id\": \"o\", \"total\": \"19.90\"}\r\n\r\n{\"order_id\": \"o\", \"total\": 0.001}";
    let output = run_with_input(&mut project.command("schema encode order.placed"), lines).exits(1);
    assert!(
        output.stdout.starts_with("026f0407c6\nerror: total: ") && output.stdout.lines().count() == 2,
        "{output:?}"
    );
    project.run("schema encode order.palced").exits(2).says("try `order.placed`");
    project.run("schema encode order.placed --version 2").exits(2).says("it has v1");
    let config = project.read("outboxd.toml").replace("${DATABASE_URL}", "postgres://db");
    assert_eq!(outboxd::config::Config::parse(&config, "outboxd.toml".as_ref()).unwrap().name, "shop");

    project.write("outboxd.toml", "mine");
    project.run("init").success().says("kept outboxd.toml");
    assert_eq!(project.read("outboxd.toml"), "mine");
}

#[test]
fn the_folder_comes_from_the_configuration_and_is_never_guessed() {
    let project = Project::with_contract("", &[ID]);
    project.write("events/Broken.avsc", "{");
    project.write("outboxd.toml", "\u{feff}schemas = '${EVENTS}'\r\npostgres.url = '${OUTBOXD_UNSET}'");
    run(project.command("schema check").env("EVENTS", "events")).exits(1).says("events/Broken.avsc");
    run(project.command("schema check").env_remove("EVENTS")).exits(2).says("EVENTS is not set");
    project.write("outboxd.toml", "schemas = 'events'\nname = shop");
    project.run("schema check").exits(2).says("outboxd.toml:2:");
}

#[test]
fn each_level_looks_in_its_directions_and_as_far_back_as_it_says() {
    let (optional, required) =
        (with("region", r#""string", "default": "eu""#), with("region", r#""string""#));
    let failing = |versions: &[&str]| {
        let project = Project::with_contract("", versions);
        let levels = [
            "none",
            "backward",
            "backward-transitive",
            "forward",
            "forward-transitive",
            "full",
            "FULL_TRANSITIVE",
        ];
        let fails = |level: &&str| {
            project.findings(&format!("--level {level}")).iter().any(|it| it["kind"] == "compatibility")
        };
        levels.into_iter().filter(fails).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(failing(&[ID, &optional]), "");
    assert_eq!(failing(&[ID, &required]), "backward backward-transitive full FULL_TRANSITIVE");
    assert_eq!(failing(&[&required, ID]), "forward forward-transitive full FULL_TRANSITIVE");
    assert_eq!(failing(&[ID, &optional, &required]), "backward-transitive FULL_TRANSITIVE");
    assert_eq!(failing(&[&required, &optional, ID]), "forward-transitive FULL_TRANSITIVE");
}

#[test]
fn a_finding_shows_both_places_who_suffers_and_the_fix() {
    let project = Project::with_contract("", &[ID, &with("region", r#""string""#)]);
    let shown = project.run("schema check").exits(1).stdout;
    let page = fs::read_to_string(testbed::repository().join("docs/ci.md")).unwrap();
    assert!(page.contains(&shown), "docs/ci.md should show:\n{shown}");
}

#[test]
fn an_allow_covers_one_break_in_every_later_version_and_nothing_else() {
    let allow =
        "[[allow]]\nrule = 'FIELD_NO_DEFAULT'\nversion = 2\npath = 'currency'\nreason = 'all have v2'";
    let second = with("currency", r#""string""#);
    let third = format!("{second},\n{}", r#"{"name": "n", "type": "int", "default": 0}"#);
    let project = Project::with_contract(allow, &[ID, &second, &third]);
    assert_eq!(project.check(""), CLEAN);
    project.version(3, &third.replace(r#", "default": 0"#, ""));
    assert_eq!(project.check(""), ["FIELD_NO_DEFAULT v3.avsc:4 n"]);
    assert_eq!(Project::with_contract(allow, &[ID]).check(""), ["ALLOW_UNUSED event.toml:4 currency"]);
}

#[test]
fn one_run_reports_every_fault_of_broken_files() {
    let deep = format!("{}\"int\"{}", r#"{"type": "array", "items": "#.repeat(70), "}".repeat(70));
    let two_faults = format!("{},\n{}", with("a", "\"strng\""), r#"{"name": "b-c", "type": "int"}"#);
    let project = Project::with_contract(
        "",
        &[&format!("{ID},"), &two_faults, &with("a", &deep), &"[".repeat(100_000)],
    );
    project.0.write("schemas/order.placed/v5.avsc", b"\xff\xfe{\0");
    project.version(6, &with("a", r#""int", "order": 1"#));
    project.write("schemas/other/event.toml", "# a comment\ntopic = orders");
    project.write("schemas/stray/v1.avsc", &record("Stray", ID));
    assert_eq!(
        project.check(""),
        [
            "FILE_INVALID v1.avsc:3",
            "TYPE_UNKNOWN v2.avsc:3 a",
            "SCHEMA_INVALID v2.avsc:4 b-c",
            "SCHEMA_INVALID v3.avsc:3 a",
            "FILE_INVALID v4.avsc:2",
            "FILE_INVALID v5.avsc:1",
            "SCHEMA_INVALID v6.avsc:3 a",
            "FILE_INVALID event.toml:2",
            "CONTRACT_INVALID v1.avsc:1",
        ]
    );
    project.run("schema check").exits(1).says("9 errors");
    project.run("schema check nowhere").exits(2).says("cannot read nowhere");
}

#[test]
fn copies_of_a_type_may_differ_in_docs_and_namespaces_but_not_in_a_default() {
    let project = Project::new();
    let rate = |default: &str| with("rate", &format!(r#""string", "default": "{default}""#));
    project.write("Order.avsc", &record("shop.Order", &with("tax", "\"Tax\"")));
    project.write("A.avsc", &record("shop.Tax", &rate("1.5")));
    let copy =
        |default| record("Tax", &rate(default)).replacen('{', r#"{"namespace": "shop", "doc": "", "#, 1);
    project.write("B.avsc", &copy("1.5"));
    assert_eq!(project.check("."), CLEAN);
    project.write("B.avsc", &copy("2.5"));
    assert_eq!(project.check("."), ["TYPE_AMBIGUOUS Order.avsc:3 tax"]);
}

#[test]
fn an_unknown_type_gets_the_name_that_was_meant() {
    let project = Project::new();
    for index in 0..100 {
        project.write(&format!("T{index}.avsc"), &record(&format!("com.acme.model.Kind{index}"), ID));
    }
    project.write("Money.avsc", &record("com.acme.common.Money", ID));
    for (written, fix) in [
        ("Money", "write \"com.acme.common.Money\""),
        ("com.acme.common.Mony", "write \"com.acme.common.Money\""),
        ("strng", "write \"string\""),
        ("com.acme.model.Address", "define it"),
    ] {
        project.write("Order.avsc", &record("Order", &with("x", &format!("\"{written}\""))));
        assert!(project.findings(".")[0]["fix"].as_str().unwrap().starts_with(fix), "{written}");
    }
}

#[test]
fn one_relay_refuses_two_contracts_for_a_type_that_two_relays_could_have() {
    let project = Project::with_contract("", &[ID]);
    project.write("schemas/staging/order.placed/event.toml", "topic = 'other'");
    project.write("schemas/staging/order.placed/v1.avsc", &record("shop.Order", ID));
    assert_eq!(project.check(""), CLEAN);
    project.run("schema encode order.placed").exits(2).says("would match both");
    project
        .run("schema encode order.placed --schemas schemas/order.placed")
        .exits(2)
        .says("the folder above");

    project.write("schemas/staging/other/event.toml", "topic = 'third'\nmatch = ['order.placed']");
    project.write("schemas/staging/other/v1.avsc", &record("shop.Other", ID));
    assert_eq!(project.check(""), ["CONTRACT_INVALID event.toml:2"]);
}

#[test]
fn a_line_break_in_a_file_name_or_a_suggestion_starts_no_line() {
    let project = Project::new();
    project.write("a\n::error::b.avsc", &record("R", &with("m", "\"Currency\"")));
    project.write("c.avsc", &record("Currency\\n::e", ID));
    let text = project.run("schema check .").exits(1).says("write \"Currency ::e\"").stdout;
    assert!(text.lines().all(|line| !line.trim_start().starts_with("::e")), "{text}");
}

#[test]
fn ci_formats_carry_the_place_and_keep_names_as_text() {
    let project = Project::new();
    project.write("svc/avro/a,b.avsc", &record("R", r#"{"name": "<x>&%\n::error::forged", "type": "int"}"#));
    project.commit();
    let check = |format: &str| {
        run(project
            .command(&format!("schema check avro --format {format}"))
            .current_dir(project.0.join("svc")))
        .exits(1)
    };
    let github = check("github").stdout;
    assert!(
        github.starts_with("::error file=svc/avro/a%2Cb.avsc,line=2,title=SCHEMA_INVALID::`<x>&%25 ::error"),
        "{github}"
    );
    assert_eq!(github.lines().count(), 2);
    assert!(check("text").stdout.lines().all(|line| !line.trim_start().starts_with("::error")));
    assert_eq!(
        check("gitlab").json()[0]["location"],
        json!({"path": "svc/avro/a,b.avsc", "lines": {"begin": 2}})
    );
    let junit = check("junit").says(r#"tests="1" failures="1""#).says("&lt;x&gt;&amp;%").stdout;
    assert!(!junit.contains("<x>"));
}
