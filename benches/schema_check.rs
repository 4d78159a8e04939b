//! Times `outboxd schema check` against a git revision, and Java Avro on the same pairs. `OUTBOXD_BIN` picks the binary.

use std::{process::Command, time::Instant};

use clap::Parser;
use serde_json::{Value, json};
use testbed::{Jvm, TempDir, World, provide, repository, run};

const VERSIONS: usize = 10;

#[derive(Parser)]
struct Args {
    /// Event types in the smaller repository; the larger has ten times as many
    #[arg(long, default_value_t = 1000)]
    types: usize,
    #[arg(long, default_value_t = 5)]
    repeats: usize,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

/// An order of about a dozen fields, with one more in each version.
fn schema(index: usize, version: usize) -> String {
    let field = |name: &str, kind: Value| json!({"name": name, "type": kind});
    let money = json!({"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2});
    let item = [field("sku", json!("string")), field("qty", json!("int")), field("price", money.clone())];
    let mut fields = vec![
        field("order_id", json!({"type": "string", "logicalType": "uuid"})),
        field("customer", json!("string")),
        field("placed_at", json!({"type": "long", "logicalType": "timestamp-micros"})),
        field("total", money),
        field(
            "state",
            json!({"type": "enum", "name": "State", "symbols": ["NEW", "PAID", "SENT"], "default": "NEW"}),
        ),
        field("items", json!({"type": "array", "items": {"type": "record", "name": "Item", "fields": item}})),
        field("labels", json!({"type": "map", "values": "string"})),
    ];
    fields.extend(
        (1..version).map(
            |added| json!({"name": format!("added_{added}"), "type": ["null", "string"], "default": null}),
        ),
    );
    format!(
        "{:#}\n",
        json!({"type": "record", "name": format!("Event{index}"), "namespace": "shop", "fields": fields})
    )
}

/// A repository in which one type in a hundred has gained its last version since `HEAD`.
fn project(types: usize) -> TempDir {
    let folder = TempDir::new("schemas");
    let write = |index, version| {
        folder.write(&format!("schemas/event{index}/v{version}.avsc"), schema(index, version))
    };
    for index in 0..types {
        folder.write(
            &format!("schemas/event{index}/event.toml"),
            format!("topic = \"topic{index}\"\ndefault_version = 1\n"),
        );
        (1..VERSIONS + usize::from(index % 100 != 0)).for_each(|version| drop(write(index, version)));
    }
    for arguments in
        ["init -q", "add -A", "-c user.name=b -c user.email=b@example.com -c gc.auto=0 commit -q -m base"]
    {
        assert!(
            Command::new("git").args(arguments.split(' ')).current_dir(&*folder).status().unwrap().success()
        );
    }
    (0..types).step_by(100).for_each(|index| drop(write(index, VERSIONS)));
    folder
}

/// The median time in seconds, from start to exit, of a command whose output passes `is_right`.
fn median(repeats: usize, command: &mut Command, is_right: impl Fn(&str) -> bool) -> f64 {
    let once = |_| {
        let start = Instant::now();
        let output = command.output().unwrap();
        let seconds = start.elapsed().as_secs_f64();
        assert!(output.status.success() && is_right(&String::from_utf8_lossy(&output.stdout)), "{output:?}");
        seconds
    };
    let mut times: Vec<f64> = (0..repeats).map(once).collect();
    times.sort_by(f64::total_cmp);
    times[repeats / 2]
}

fn main() {
    let Args { types, repeats, .. } = Args::parse();
    let check = |folder: &TempDir, types: usize, options: &[&str]| {
        let mut command = Command::new(World::binary());
        command.args(["schema", "check"]).args(options).current_dir(&**folder);
        median(repeats, &mut command, |output| {
            output.starts_with(&format!("checked {} schemas", types * VERSIONS))
        })
    };
    let (small, classes) = (project(types), TempDir::new("classes"));
    let (alone, against) = (check(&small, types, &[]), check(&small, types, &["--against", "HEAD"]));

    let (jars, source) = (provide("avro").join("*"), repository().join("tests/it/contract/Verdicts.java"));
    run(Command::new("javac").arg("-cp").arg(&jars).arg("-d").arg(&*classes).arg(source)).success();
    let java = [Jvm::QuickStart, Jvm::FullSpeed].map(|tuning| {
        let mut java = tuning.command(&[]);
        java.arg("-cp").arg(std::env::join_paths([&*jars, &*classes]).unwrap());
        java.arg("Verdicts").arg(small.join("schemas")).arg("full");
        median(repeats, &mut java, |output| output.matches(" readable").count() == types)
    });
    let java = java[0].min(java[1]);
    let tenfold = check(&project(10 * types), 10 * types, &["--against", "HEAD"]);

    println!(
        "| {types} types of {VERSIONS} versions, {} pairs | Seconds | |",
        types * VERSIONS * (VERSIONS - 1)
    );
    println!("| --- | --- | --- |");
    println!("| `schema check --against HEAD` | {against:.3} | |");
    println!("| The same with ten times the types | {tenfold:.3} | {:.1} times as long |", tenfold / against);
    println!("| `schema check` | {alone:.3} | |");
    println!(
        "| Java Avro, the better of two JVM tunings | {java:.3} | {:.1} times as long as `schema check` |",
        java / alone
    );
}
