//! The pages say only what the binary does.

use std::collections::BTreeMap;

use outboxd::contract::rules;

use super::*;

fn page(name: &str) -> String {
    fs::read_to_string(testbed::repository().join("docs").join(name)).unwrap()
}

fn blocks<'a>(text: &'a str, language: &str) -> Vec<&'a str> {
    text.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .collect()
}

/// The files on one side of a diff: `-` for before, `+` for after.
fn side(diff: &str, sign: char) -> BTreeMap<String, String> {
    let own = |name: &str| format!("order.placed/{name}");
    let mut files = BTreeMap::from([
        (own("event.toml"), "topic = 'orders'\ndefault_version = 1".into()),
        (own("v1.avsc"), record("shop.Order", ID)),
    ]);
    for (title, lines) in diff.split("@@ ").skip(1).map(|hunk| hunk.split_once(" @@\n").unwrap()) {
        let text = |sign| {
            lines.lines().filter_map(|line| line.strip_prefix([sign, ' '])).collect::<Vec<_>>().join("\n")
        };
        match title {
            "fields, from v1 to v2" => {
                files.insert(own("v1.avsc"), record("shop.Order", &text('-')));
                files.extend((sign == '+').then(|| (own("v2.avsc"), record("shop.Order", &text('+')))));
            }
            "fields of v1" => drop(files.insert(own("v1.avsc"), record("shop.Order", &text(sign)))),
            path => drop(files.insert(path.into(), text(sign))),
        }
    }
    files.retain(|_, text| !text.is_empty());
    files
}

#[test]
fn every_rule_has_an_example_that_passes_before_and_gives_that_rule_after() {
    let (page, mut documented) = (page("rules.md"), Vec::new());
    for (rule, text) in page.split("\n### ").skip(1).map(|section| section.split_once("\n\n").unwrap()) {
        let (project, diff) = (Project::new(), blocks(text, "diff")[0]);
        for (folder, sign) in [("before", '-'), ("after", '+')] {
            side(diff, sign).iter().for_each(|(path, text)| project.write(&format!("{folder}/{path}"), text));
        }
        assert_eq!(project.check("before"), CLEAN, "{rule}");
        let findings = project.findings("after --against before");
        let finding =
            findings.iter().find(|it| it["rule"] == rule).unwrap_or_else(|| panic!("{rule}: {findings:#?}"));
        assert_eq!(finding["severity"] == "warning", text.starts_with("A warning."), "{rule}");
        assert!(
            finding["kind"] != "meaning" || findings.iter().all(|it| it["kind"] != "compatibility"),
            "{rule}: {findings:#?}"
        );
        let heading = page[..page.find(&format!("### {rule}\n")).unwrap()].rsplit("\n## ").next().unwrap();
        assert!(heading.to_lowercase().starts_with(finding["kind"].as_str().unwrap()), "{rule}");
        documented.push(rule);
    }
    assert_eq!(documented, rules::ALL.iter().map(|rule| rule.id).collect::<Vec<_>>());
}

#[test]
fn the_event_toml_with_every_setting_passes_the_check() {
    let (project, page) = (Project::new(), page("contracts.md"));
    project.write("schemas/order.placed/event.toml", blocks(&page, "toml")[0]);
    let fields = r#"{"name": "order_id", "type": "string"}, {"name": "net_total", "type": "long"}"#;
    project.version(1, fields);
    project.version(2, &format!("{fields}, {}", r#"{"name": "currency", "type": "string"}"#));
    project.write("schemas/order.placed/v2.example.json", blocks(&page, "json")[0]);
    assert_eq!(project.check(""), CLEAN);
}

#[test]
fn the_commands_in_the_ci_recipes_fail_a_break() {
    let project = Project::with_contract("", &[ID]);
    project.commit();
    project.version(1, &with("n", "\"int\""));
    for recipe in ["deploy/ci/github.yml", "deploy/ci/gitlab.yml", ".pre-commit-hooks.yaml"] {
        let text = fs::read_to_string(testbed::repository().join(recipe)).unwrap();
        let commands: Vec<_> =
            text.lines().filter_map(|line| line.split_once("outboxd schema check --against ")).collect();
        assert!(!commands.is_empty(), "{recipe}");
        for (_, rest) in commands {
            let options: String =
                rest.split(" >").next().unwrap().split(' ').skip(1).flat_map(|it| [" ", it]).collect();
            project.run(&format!("schema check --against HEAD{options}")).exits(1).says("VERSION_EDITED");
        }
    }
}
