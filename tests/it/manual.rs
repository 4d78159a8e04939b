//! Keeps the README and the pages under docs/ true.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use outboxd::config::Config;
use testbed::{Process, Registry, TempDir, World, repository, run, wait_until};

fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths =
        docs.chain([repository().join("README.md")]).filter(|path| path.extension() == Some("md".as_ref()));
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    fenced.filter(|(written, _)| *written == language).map(|(_, text)| text).collect()
}

#[test]
fn the_quick_start_ends_with_an_event_on_screen() {
    let (world, folder) = (World::bare(), TempDir::new("newcomer"));
    let script = blocks(include_str!("../../README.md"), "sh")[0];
    // What the README tells a reader with other addresses to do, and a prefix because the broker is shared.
    let edit = format!(
        "sed -i -e 's|localhost:9092\"|{}\"\\ntopic_prefix = \"{}.\"|' -e 's|http://localhost:8081|{}|' outboxd.toml\n\
         printf '[http]\\nlisten = \"127.0.0.1:0\"\\n' >> outboxd.toml\n",
        world.kafka.bootstrap(),
        world.name,
        Registry::shared().url(),
    );
    let (init, rest) = script.split_at(script.find("outboxd setup").unwrap());
    // `tail` is stopped once the event shows, and the relay after it.
    let rest = rest.replace("outboxd tail --follow", "outboxd tail --follow & wait $!");
    let psql = PathBuf::from(testbed::Postgres::program("psql").get_program());
    let folders = [World::binary(), psql].map(|program| program.parent().unwrap().display().to_string());
    let path = format!("{}:{}", folders.join(":"), std::env::var("PATH").unwrap());
    let mut shell = Command::new("bash");
    shell.args(["-ec", &format!("trap 'kill $(jobs -p)' EXIT\n{init}{edit}{rest}")]).current_dir(&*folder);
    let newcomer =
        Process::start("the quick start", shell.env("PATH", path).env("DATABASE_URL", world.postgres.url()));
    let stop = testbed::OnDrop(|| newcomer.signal(testbed::Signal::Terminate));
    wait_until("the event to show", || {
        newcomer.assert_running();
        newcomer.stdout().contains(r#""value":{"order_id":"order-17","total":"19.90"}"#)
    });
    drop(stop);
    newcomer.wait();
}

#[test]
fn the_readme_shows_a_real_failure() {
    let folder = TempDir::new("breaking");
    let outboxd =
        |arguments: &[&str]| run(Command::new(World::binary()).args(arguments).current_dir(&*folder));
    outboxd(&["init"]).success();
    let first = fs::read_to_string(folder.join("schemas/order.placed/v1.avsc")).unwrap();
    folder.write("schemas/order.placed/v2.avsc", first.replace(r#""scale": 2"#, r#""scale": 4"#));
    outboxd(&["schema", "check"]).exits(1).says(blocks(include_str!("../../README.md"), "text")[1]);
}

#[test]
fn the_configuration_pages_examples_load() {
    let text =
        blocks(include_str!("../../docs/configuration.md"), "toml").concat().replace("${DATABASE_URL}", "");
    assert_eq!(Config::parse(&text, Path::new("outboxd.toml")).unwrap().partition_counts()["orders"], 24);
}

#[test]
fn the_sql_of_the_runbook_and_of_the_consumers_page_runs() {
    let postgres = testbed::Postgres::start();
    let pages = [include_str!("../../docs/runbook.md"), include_str!("../../docs/consuming.md")];
    let script = pages.map(|page| blocks(page, "sql").concat()).concat();
    let mut psql = testbed::Postgres::program("psql");
    psql.args(["-XAt", "-vON_ERROR_STOP=1", "-vce_id='e-1'", "-vfingerprint='f'", &postgres.url()]);
    let inbox = include_str!("../../sql/inbox.sql");
    testbed::run_with_input(&mut psql, format!("{inbox}{script}"))
        .success()
        .says("ALTER SYSTEM")
        .says("\nnew\n");
}

#[test]
fn completions_offer_the_verbs() {
    let script = r#"source <("$0" completions bash); COMP_WORDS=(outboxd rec); COMP_CWORD=1
                    _outboxd outboxd rec outboxd; echo "${COMPREPLY[*]}""#;
    assert_eq!(
        run(Command::new("bash").args(["-c", script]).arg(World::binary())).success().stdout,
        "recover\n"
    );
}

#[test]
fn every_command_shown_has_real_verbs_and_options() {
    let mut checked = 0;
    for (path, page) in pages() {
        let lines = blocks(&page, "sh").into_iter().flat_map(str::lines);
        for line in lines.filter(|line| line.starts_with("outboxd ")) {
            let command = line.split(['#', '|', '>', '<', '&', '\\']).next().unwrap();
            // The parser meets a wrong word before it gets to --help. The shell only removes the quotes.
            let words = command.strip_prefix("outboxd").unwrap().replace('$', "");
            let output =
                run(Command::new("sh").args(["-fc", &format!("\"$0\" {words} --help")]).arg(World::binary()));
            assert!(output.stdout.contains("Usage:"), "{}: {line}\n{}", path.display(), output.stderr);
            checked += 1;
        }
    }
    assert!(checked > 20, "only {checked} commands were found");
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |heading: &str| {
        let kept = heading
            .trim_start_matches(['#', ' '])
            .chars()
            .filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    let mut broken = Vec::new();
    for (path, page) in pages() {
        let links = page.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_section = || {
                let text = fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == section)
            };
            if !target.exists() || !section.is_empty() && !has_section() {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
