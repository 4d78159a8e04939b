//! `schema check --against` and `schema bump`.

use testbed::run;

use super::*;

const AMOUNT: &str = r#"{"name": "amount", "type": "long"}"#;
const NOTE: &str = r#"{"name": "note", "type": "string", "default": ""}"#;

#[test]
fn a_released_version_may_change_its_docs_and_layout_only() {
    let project = Project::with_contract("", &[ID]);
    project.commit();
    project.version(1, "{\"doc\": \"new\",\r\n \"type\": {\"type\": \"string\"}, \"name\": \"id\"}");
    assert_eq!(project.check("--against HEAD"), CLEAN);
    project.version(1, &format!("{ID},\n{NOTE}"));
    for path in
        ["schemas", "schemas/order.placed", "schemas/order.placed/v1.avsc", ".", project.0.to_str().unwrap()]
    {
        let findings = project.findings(&format!("{path} --against main"));
        assert_eq!(
            (findings.len(), findings[0]["file"].as_str()),
            (1, Some("schemas/order.placed/v1.avsc")),
            "{path}"
        );
    }
    assert_eq!(project.check("--against HEAD"), ["VERSION_EDITED v1.avsc:3 note"]);
    let mut in_a_hook = project.command("schema check --against HEAD");
    run(in_a_hook.env("GIT_DIR", project.0.join(".git"))).exits(1).says("VERSION_EDITED");
}

#[test]
fn an_allow_for_a_change_from_the_base_counts_once() {
    let project = Project::with_contract("", &[ID]);
    project.commit();
    let move_to = |topic: &str| {
        project.write(
            "schemas/order.placed/event.toml",
            &format!("topic = '{topic}'\n[[allow]]\nrule = 'TOPIC_CHANGED'\nreason = 'split'"),
        );
        project.check("--against HEAD")
    };
    assert_eq!(move_to("orders"), ["ALLOW_UNUSED event.toml:3"]);
    assert_eq!(move_to("sales"), CLEAN);
    project.commit();
    assert_eq!(move_to("sales"), CLEAN);
    assert_eq!(move_to("elsewhere"), ["TOPIC_CHANGED event.toml:1"]);
    let manifest = "schemas/order.placed/event.toml";
    project.write(manifest, &(project.read(manifest) + "\npath = 'id'"));
    assert_eq!(project.check(""), ["CONTRACT_INVALID event.toml:3"]);
}

#[test]
fn a_tree_edited_in_place_is_paired_by_full_name_and_only_new_findings_fail() {
    let project = Project::new();
    let money = |fields: &str| record("common.Money", fields);
    project.write("avro/common/Money.avsc", &format!("/* licence */ {}", money(AMOUNT)));
    project.write("avro/Order.avsc", &record("shop.Order", &with("total", "\"common.Money\"")));
    project.write("avro/Refund.avsc", &record("shop.Refund", &with("total", money(AMOUNT).trim())));
    project.write("avro/Old.avsc", &record("shop.Old", &with("n", r#"["int", "long"]"#)));
    project.commit();
    assert_eq!(project.check("avro"), ["UNION_AMBIGUOUS Old.avsc:3 n"]);

    project.git("mv avro/Order.avsc avro/common/Moved.avsc");
    project.write("avro/New.avsc", &record("shop.New", ID));
    project.write("avro/Refund.avsc", &record("shop.Refund", &with("total", "\"common.Money\"")));
    assert_eq!(project.check("avro --against HEAD"), CLEAN);
    project.run("schema check avro --against HEAD").says("1 finding that the base has too");

    project.git("mv avro/common/Moved.avsc avro/Order.avsc");
    project.git("checkout avro/Refund.avsc");
    project.write("avro/common/Money.avsc", &money(&AMOUNT.replace("long", "int")));
    assert_eq!(project.check("avro --against HEAD"), ["TYPE_MISMATCH Money.avsc:2 amount"]);
    assert_eq!(project.check("avro/Order.avsc --against HEAD"), ["TYPE_MISMATCH Money.avsc:2 total.amount"]);
    assert_eq!(project.check("avro --against HEAD --level forward"), CLEAN);
    assert_eq!(project.check("avro --against HEAD --allow TYPE_MISMATCH"), CLEAN);

    project.git("checkout avro/common");
    project.write("avro/Order.avsc", &record("shop.Purchase", &with("total", "\"common.Money\"")));
    assert_eq!(project.check("avro --against HEAD"), ["NAME_MISMATCH Order.avsc:1"]);
}

#[test]
fn namesakes_are_paired_with_their_own_file_or_else_the_nearest() {
    let project = Project::new();
    for (path, fields) in [("a/one.avsc", ID), ("a/two.avsc", AMOUNT), ("b/three.avsc", NOTE)] {
        project.write(path, &record("Value", fields));
    }
    project.commit();
    project.git("mv b/three.avsc b/moved.avsc");
    assert_eq!(project.check(". --against HEAD"), CLEAN);
    project.write("b/moved.avsc", &record("Value", &NOTE.replace(r#""""#, r#""none""#)));
    assert_eq!(project.check(". --against HEAD"), ["DEFAULT_CHANGED moved.avsc:2 note"]);
}

#[test]
fn an_old_fault_that_hides_a_schema_does_not_let_changes_to_it_pass() {
    let project = Project::new();
    let order = record("Order", &with("total", "\"from.a.jar.Money\""));
    project.write("avro/Order.avsc", &order);
    project.write("avro/Refund.avsc", &record("Refund", ID));
    project.commit();
    assert_eq!(project.check("avro --against HEAD"), CLEAN);
    project.write("avro/Order.avsc", &order.replace("string", "int"));
    for path in ["avro", "avro/Order.avsc"] {
        assert_eq!(project.check(&format!("{path} --against HEAD")), ["TYPE_UNKNOWN Order.avsc:3 total"]);
    }
    project.git("checkout avro");
    project.git("rm -q avro/Refund.avsc");
    assert_eq!(project.check("avro --against HEAD"), ["SCHEMA_REMOVED Refund.avsc:1"]);
}

#[test]
fn shallow_detached_and_young_checkouts_work_or_say_what_to_fetch() {
    let project = Project::new();
    project.write("svc/Order.avsc", &record("Order", ID));
    project.run("schema check svc --against main").exits(2).says("git cannot look it up");
    project.git("init -q -b main");
    project.run("schema check svc --against HEAD").success().says("which has none");
    project.git("commit -q --allow-empty -m empty");
    project.run("schema check svc --against main").success().says("which has none");
    project.run("schema check svc --against mian").exits(2).says("check its spelling");
    project.run("schema check svc --against a;b").exits(2).says("run `git fetch origin`");
    project.run("schema check svc --against=").exits(2).says("--against is empty");
    project.commit();
    project.git("checkout -q -b feature");
    project.write("svc/Order.avsc", &record("Order", &with("n", "\"int\"")));
    project.commit();

    let clone = Project::new();
    clone.git(&format!("clone -q --depth 1 -b feature file://{} .", project.0.display()));
    clone.git("checkout -q --detach");
    for base in ["origin/main", "HEAD~1"] {
        let arguments = format!("schema check . --against {base}");
        let check = || run(clone.command(&arguments).current_dir(clone.0.join("svc")));
        let advice = check().exits(3).stderr;
        clone.git(advice.split("`git ").nth(1).unwrap().trim_end_matches(['`', '\n']));
        check().exits(1).says("FIELD_NO_DEFAULT");
    }
}

#[test]
fn an_edit_behind_a_symbolic_link_is_seen() {
    let project = Project::with_contract("", &[&with("total", "\"Money\"")]);
    project.write("shared/Money.avsc", &record("Money", AMOUNT));
    std::os::unix::fs::symlink("../shared", project.0.join("schemas/_types")).unwrap();
    project.commit();
    assert_eq!(project.check("--against HEAD"), CLEAN);
    project.write("shared/Money.avsc", &record("Money", &format!("{AMOUNT},\n{NOTE}")));
    assert_eq!(project.check("--against HEAD"), ["VERSION_EDITED Money.avsc:3 total.note"]);
}

#[test]
fn bump_moves_an_edit_with_its_mappings_and_examples_into_the_next_version() {
    let project = Project::with_contract("", &[ID]);
    let file = |name: &str| format!("schemas/order.placed/{name}");
    let manifest = "# ours\ntopic = \"orders\"\n\n[v1.fields]\nid = \"key\"\n";
    project.write(&file("event.toml"), manifest);
    project.write(&file("v1.example.json"), r#"{"$row": {"key": "k"}}"#);
    project.commit();
    let released = ["v1.avsc", "v1.example.json"].map(|name| project.read(&file(name)));
    project.version(1, &format!("{ID},\n{NOTE}"));
    project.write(&file("event.toml"), &format!("{manifest}note = {{ payload = \"/Note\" }}\n"));
    project.write(&file("v1.example.json"), r#"{"Note": "n", "$row": {"key": "k"}}"#);
    let edited = ["v1.avsc", "v1.example.json"].map(|name| project.read(&file(name)));

    project.run("schema bump").success().says("created schemas/order.placed/v2.avsc");
    assert_eq!(["v1.avsc", "v1.example.json"].map(|name| project.read(&file(name))), released);
    assert_eq!(["v2.avsc", "v2.example.json"].map(|name| project.read(&file(name))), edited);
    assert_eq!(
        project.read(&file("event.toml")),
        "# ours\ndefault_version = 1\ntopic = \"orders\"\n\n[v2.fields]\nid = \"key\"\nnote = { payload = \"/Note\" }\n\n[v1.fields]\nid = \"key\"\n"
    );
    assert_eq!(project.check("--against HEAD"), CLEAN);
    project.run("schema bump").success().says("nothing to bump");
}

#[test]
fn bump_overwrites_no_file_and_reuses_no_released_number() {
    let project = Project::with_contract("", &[ID, &format!("{ID},\n{NOTE}")]);
    project.commit();
    project.git("rm -q schemas/order.placed/v2.avsc");
    project.version(1, &format!("{ID},\n{AMOUNT}"));
    project.write("schemas/order.placed/v3.avsc", "\"string\"");
    project.run("schema bump").exits(2).says("v3.avsc, which is taken");
    assert_eq!(project.read("schemas/order.placed/v3.avsc"), "\"string\"");
    assert!(project.read("schemas/order.placed/v1.avsc").contains(AMOUNT));
    project.git("clean -fq");
    project.run("schema bump").success().says("created schemas/order.placed/v3.avsc");
}

#[test]
fn bump_after_a_shared_type_changed_adds_one_version_and_freezes_the_released() {
    let first = with("total", "\"common.Money\"");
    let project = Project::with_contract("", &[&first, &format!("{first},\n{NOTE}")]);
    project.write("schemas/_types/Money.avsc", &record("common.Money", AMOUNT));
    project.commit();
    project.write("schemas/_types/Money.avsc", &record("common.Money", &format!("{AMOUNT},\n{NOTE}")));
    assert_eq!(project.check("--against HEAD"), ["VERSION_EDITED Money.avsc:3 total.note"; 2]);

    let second = project.read("schemas/order.placed/v2.avsc");
    project.run("schema bump").success();
    assert_eq!(project.read("schemas/order.placed/v3.avsc"), second);
    assert!(project.read("schemas/order.placed/v1.avsc").contains(AMOUNT));
    project.run("schema check --against HEAD").success().says("checked 4 schemas");
}
