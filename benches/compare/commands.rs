//! Times the commands that people wait for, and `outbox.emit`, on a small and on a large input.

use std::fs::File;
use std::io::BufRead;
use std::process::Output;
use std::time::Instant;

use testbed::literal;

use crate::Options;
use crate::plan::Section;
use crate::results::{Metric, Results, Sample};
use crate::rig::Rig;
use crate::shapes;
use crate::stage::{Stage, event_type};

pub fn measure(options: &Options, results: &Results) {
    let rig = Rig::start(1, false);
    let record = |case: &str, variant: &str, trial: &dyn Fn() -> Sample| {
        if options.wants_case(case) {
            results.record(Section::Commands, case, variant, (0..options.repeats).map(|_| trial()).collect());
        }
    };
    for count in [1, options.events] {
        let mut stage = Stage::new(&rig, &shapes::orders());
        stage.world.setup();
        stage.write_backlog(count, 100);
        let (world, event_type) = (&stage.world, event_type(0));
        let relay = world.start();
        world.wait_until_confirmed();
        relay.terminate().success();

        let payloads = stage.shape.payloads();
        let lines =
            payloads.iter().cycle().take(count as usize).fold(String::new(), |all, line| all + line + "\n");
        let timed = |arguments: &[&str], input: &str, check: &dyn Fn(Output)| {
            let input = File::open(world.dir.write("input", input)).unwrap();
            let started = Instant::now();
            let output = world.command(arguments).stdin(input).output().unwrap();
            let seconds = started.elapsed().as_secs_f64();
            assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
            check(output);
            vec![(Metric::Seconds, seconds)]
        };
        let line_per_event = |output: Output| assert_eq!(output.stdout.lines().count() as u64, count);
        let size = format!("{count} event{}", if count == 1 { "" } else { "s" });
        record("encode", &size, &|| timed(&["schema", "encode", &event_type], &lines, &line_per_event));
        record("tail", &size, &|| timed(&["tail", &world.topic(&event_type)], "", &line_per_event));
        record("audit", &size, &|| timed(&["audit"], "", &drop));
    }
    for shape in [shapes::orders(), shapes::sized::<100_000>("100 kB", 0.005)] {
        let stage = Stage::new(&rig, &shape);
        let (count, payload) =
            ((options.events as f64 * shape.scale / 10.0).ceil(), literal(&shape.payloads()[0]));
        let statements = [
            (
                "INSERT",
                "insert into outbox.events (type, key, payload) values ('event0', 'order-' || n, body)",
            ),
            ("emit", "perform outbox.emit('event0', 'order-' || n, body)"),
        ];
        for (name, statement) in statements {
            record("emit", &format!("{name}, {}", shape.name), &|| {
                stage.sql.execute("truncate outbox.events");
                let started = Instant::now();
                stage.sql.execute(&format!(
                    "do $$ declare body json := {payload};
                     begin for n in 1..{count} loop {statement}; commit; end loop; end $$"
                ));
                let seconds = started.elapsed().as_secs_f64();
                assert_eq!(stage.sql.value("select count(*) from outbox.events"), count.to_string());
                vec![(Metric::MicrosecondsPerRow, seconds * 1e6 / count)]
            });
        }
    }
}
