//! `init` and the `schema` commands, run as a user runs them.

mod base;
mod check;
mod docs;
mod java;
mod registry;

use std::{fs, process::Command};

use serde_json::Value;
use testbed::{Output, TempDir, World, run};

/// A folder with no configuration, in which commands run.
struct Project(TempDir);

impl Project {
    fn new() -> Self {
        Self(TempDir::new("project"))
    }

    /// With the contract `order.placed`, whose versions have these fields.
    fn with_contract(manifest: &str, versions: &[&str]) -> Self {
        let project = Self::new();
        project.write(
            "schemas/order.placed/event.toml",
            &format!("topic = 'orders'\ndefault_version = 1\n{manifest}"),
        );
        versions.iter().zip(1..).for_each(|(fields, number)| project.version(number, fields));
        project
    }

    fn version(&self, number: u32, fields: &str) {
        self.write(&format!("schemas/order.placed/v{number}.avsc"), &record("shop.Order", fields));
    }

    fn write(&self, path: &str, text: &str) {
        self.0.write(path, text);
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.0.join(path)).unwrap()
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(World::binary());
        command.args(arguments.split(' ')).current_dir(&*self.0);
        command
    }

    fn run(&self, arguments: &str) -> Output {
        run(&mut self.command(arguments))
    }

    #[track_caller]
    fn git(&self, arguments: &str) {
        let mut git = Command::new("git");
        git.args(["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]);
        run(git.args(arguments.split(' ')).current_dir(&*self.0)).success();
    }

    fn commit(&self) {
        ["init -q -b main", "add -A", "commit -q --allow-empty -m release"]
            .iter()
            .for_each(|it| self.git(it));
    }

    /// Also holds the exit code to the findings.
    #[track_caller]
    fn findings(&self, arguments: &str) -> Vec<Value> {
        let output = self.run(format!("schema check --json {arguments}").trim_end());
        assert!(output.code < 2, "{}", output.stderr);
        let findings = output.json()["findings"].as_array().unwrap().clone();
        output.exits(findings.iter().any(|finding| finding["severity"] == "error").into());
        findings
    }

    /// Each finding as `RULE file-name:line path`.
    #[track_caller]
    fn check(&self, arguments: &str) -> Vec<String> {
        let brief = |finding: &Value| {
            let [rule, file, path] = ["rule", "file", "path"].map(|name| finding[name].as_str().unwrap());
            format!("{rule} {}:{} {path}", file.rsplit('/').next().unwrap(), finding["line"])
                .trim_end()
                .to_owned()
        };
        self.findings(arguments).iter().map(brief).collect()
    }
}

const CLEAN: [&str; 0] = [];
const ID: &str = r#"{"name": "id", "type": "string"}"#;

/// The record's name is on line 1, and its fields start on line 2.
fn record(name: &str, fields: &str) -> String {
    format!("{{\"type\": \"record\", \"name\": \"{name}\", \"fields\": [\n{fields}\n]}}\n")
}

/// [`ID`] on line 2 and, on line 3, a field `name` with the rest of its object.
fn with(name: &str, rest: &str) -> String {
    format!("{ID},\n{{\"name\": \"{name}\", \"type\": {rest}}}")
}
