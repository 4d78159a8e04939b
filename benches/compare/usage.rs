//! CPU time and memory, from `/proc`.

use std::fs;

/// `USER_HZ`, which Linux fixes for `/proc`.
const TICKS_PER_SECOND: f64 = 100.0;

/// The CPU time of a process and of all its children, living or ended.
pub fn cpu_seconds(pid: u32) -> f64 {
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let ticks = processes.filter_map(|entry| {
        let id: u32 = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let (parent, times) = (fields[1], &fields[11..15]);
        (id == pid || parent.parse() == Ok(pid))
            .then(|| times.iter().map(|t| t.parse::<f64>().unwrap()).sum::<f64>())
    });
    ticks.sum::<f64>() / TICKS_PER_SECOND
}

pub fn machine() -> String {
    let processor = field("/proc/cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.into());
    let postgres = testbed::run(testbed::Postgres::program("postgres").arg("--version")).stdout;
    let version = postgres.split_whitespace().nth(2).unwrap();
    format!("{} cores of {processor}, Postgres {version}", std::thread::available_parallelism().unwrap())
}

fn field(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    Some(text.lines().find(|line| line.starts_with(name))?.split_once(':')?.1.trim().into())
}
