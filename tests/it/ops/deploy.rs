//! What the deployment files and the manual say of the binary is true. `scripts/check-deploy` checks their form.

use std::{collections::BTreeSet, fs, os::unix::fs::symlink, process::Command};

use outboxd::{error::Refusal, metrics::Metrics};
use testbed::{ORDER_SCHEMA, World, order_payload, repository, run};

fn read(path: &str) -> String {
    fs::read_to_string(repository().join(path)).unwrap()
}

fn words_from<'a>(text: &'a str, prefix: &str) -> BTreeSet<&'a str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with(prefix) && word.len() > prefix.len()).collect()
}

#[test]
fn every_metric_that_is_named_exists_and_every_one_that_exists_is_documented() {
    let metrics = Metrics::default();
    metrics.count_events("order.placed", 1);
    let page = metrics.render();
    let samples: String = page.split_inclusive('\n').filter(|line| !line.starts_with('#')).collect();
    let (exported, series) = (words_from(&page, "outboxd_"), words_from(&samples, "outboxd_"));
    for file in
        ["deploy/prometheus/alerts.yml", "deploy/prometheus/alerts.test.yml", "deploy/grafana/outboxd.json"]
    {
        let text = read(file);
        let named = words_from(&text, "outboxd_");
        assert!(named.len() > 5 && named.is_subset(&series), "{file}: {:?}", &named - &series);
    }
    let pages = fs::read_dir(repository().join("docs")).unwrap().map(|page| page.unwrap().path());
    for page in
        pages.chain([repository().join("README.md")]).filter(|page| page.extension() == Some("md".as_ref()))
    {
        let text = fs::read_to_string(&page).unwrap();
        // Slots are named outboxd_shop, outboxd_NAME and the like.
        let is_metric = |word: &str| word.matches('_').count() > 1 && word.to_lowercase() == word;
        for word in words_from(&text, "outboxd_").into_iter().filter(|word| is_metric(word)) {
            assert!(exported.contains(word), "{} names {word}", page.display());
        }
    }
    let manual = read("docs/operations.md");
    for name in page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(manual.contains(&format!("| `{name}")), "docs/operations.md lacks {name}");
    }
}

#[test]
fn the_runbook_has_an_entry_for_each_alert_and_each_refusal_and_for_nothing_else() {
    let (runbook, rules) = (read("docs/runbook.md"), read("deploy/prometheus/alerts.yml"));
    let alerts = words_from(&rules, "Outboxd");
    assert_eq!(
        alerts,
        words_from(&read("deploy/prometheus/alerts.test.yml"), "Outboxd"),
        "each has a rule test"
    );
    let entries: BTreeSet<_> = runbook.lines().filter_map(|line| line.strip_prefix("### ")).collect();
    assert_eq!(entries, alerts.into_iter().chain(Refusal::ALL.map(Refusal::id)).collect());
}

#[test]
fn the_help_of_every_command_has_an_example_of_it() {
    let (mut unseen, mut seen) = (vec![String::new()], 0);
    while let Some(verb) = unseen.pop() {
        let help =
            run(Command::new(World::binary()).args(verb.split_whitespace()).arg("--help")).success().stdout;
        if let Some((_, list)) = help.split_once("\nCommands:\n") {
            let names = list.lines().map_while(|line| line.split_whitespace().next());
            unseen.extend(names.filter(|name| *name != "help").map(|name| format!("{verb} {name}")));
        } else {
            let examples = help.split_once("\nExample").map_or("", |(_, examples)| examples);
            assert!(examples.contains(&format!("outboxd{verb}")), "`outboxd{verb} --help` has no example");
            seen += 1;
        }
    }
    assert!(seen > 5);
}

#[test]
fn the_compose_project_loads_and_the_chart_is_of_this_version() {
    let mut setup = Command::new(World::binary());
    setup
        .current_dir(repository().join("deploy/compose"))
        .env("DATABASE_URL", "postgres://app@localhost/app");
    run(setup.args(["setup", "--print"])).success().says("--topic orders");
    assert!(
        read("deploy/helm/outboxd/Chart.yaml").contains(concat!("appVersion: ", env!("CARGO_PKG_VERSION")))
    );
}

/// The kubelet writes each state of a ConfigMap to a hidden folder, and turns one link to it.
#[test]
fn contracts_mounted_from_a_config_map_are_loaded_and_followed() {
    let world = World::bare();
    let mount = world.dir.join("mounted");
    let project = |state: &str, alias: &str| {
        let folder = format!("mounted/{state}/order.placed");
        world.dir.write(&format!("{folder}/v1.avsc"), ORDER_SCHEMA);
        let event = format!("topic = '{}'\nmatch = ['{alias}']", world.topic("orders"));
        world.dir.write(&format!("{folder}/event.toml"), event);
        symlink(state, mount.join("..data_tmp")).unwrap();
        fs::rename(mount.join("..data_tmp"), mount.join("..data")).unwrap();
    };
    project("..2027_01_01", "Old");
    symlink("..data/order.placed", mount.join("order.placed")).unwrap();
    world.configure("schemas = 'mounted'");
    world.setup();
    let _relay = world.start();
    project("..2027_01_02", "New");
    let id = world.emit("New", "a", &order_payload("a"));
    assert_eq!(world.records("orders", 1)[0].id(), id);
}
