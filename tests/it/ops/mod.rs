//! Running outboxd in production: `doctor`, `status`, metrics, logs, secured servers and the deployment files.

mod deploy;
mod doctor;
mod monitoring;
mod secured_kafka;
mod secured_registry;
mod status;

use serde_json::Value;
use testbed::{Kafka, Output, Process};

/// The rules of a report's findings, less the warnings that depend on how the test's Postgres was built.
fn rules(report: &Output) -> Vec<String> {
    let rules = findings(report).into_iter().map(|finding| finding["rule"].as_str().unwrap().to_owned());
    rules.filter(|rule| !["WAL_UNCAPPED", "MINOR_VERSION"].contains(&rule.as_str())).collect()
}

fn findings(report: &Output) -> Vec<Value> {
    report.json()["findings"].as_array().unwrap().clone()
}

fn fixes(report: &Output, rule: &str) -> Vec<String> {
    let matching = findings(report).into_iter().filter(|finding| finding["rule"] == rule);
    matching.map(|finding| finding["fix"].as_str().unwrap().to_owned()).collect()
}

/// Runs printed commands with Kafka's own tools, as an administrator.
fn administer(kafka: &Kafka, commands: impl IntoIterator<Item = impl AsRef<str>>) {
    let start = |command: &str| {
        let words: Vec<_> = command.split_whitespace().map(|word| word.trim_matches('\'')).collect();
        assert_eq!(words[1..3], ["--bootstrap-server", kafka.bootstrap()], "{command}");
        let class = match words[0] {
            "kafka-acls.sh" => "AclCommand",
            "kafka-topics.sh" => "TopicCommand",
            "kafka-configs.sh" => "ConfigCommand",
            other => panic!("{other} is not one of Kafka's tools"),
        };
        Process::start(class, kafka.tool(class).args(&words[3..]))
    };
    let running: Vec<_> = commands.into_iter().map(|command| start(command.as_ref())).collect();
    running.iter().for_each(|tool| drop(tool.wait().success()));
}
