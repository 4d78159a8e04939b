//! Finding the servers' programs, through `scripts/provide`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// Installs a component if it is missing, and says where it is. `scripts/provide` lists them.
pub fn provide(component: &str) -> PathBuf {
    static KNOWN: Mutex<BTreeMap<String, PathBuf>> = Mutex::new(BTreeMap::new());
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    let ask = || {
        let script = repository().join("scripts/provide");
        let output = Command::new(script).args(component.split_whitespace()).output().unwrap();
        assert!(output.status.success(), "no {component}:\n{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim_end().into()
    };
    known.entry(component.into()).or_insert_with(ask).clone()
}

/// What a Java process is tuned for.
#[derive(Clone, Copy, Debug, Default)]
pub enum Jvm {
    /// Starts on little CPU and never gets fast.
    #[default]
    QuickStart,
    /// Compiles fully, for measurements.
    FullSpeed,
}

impl Jvm {
    /// `java`, with the jars of these components on its class path.
    pub fn command(self, components: &[&str]) -> Command {
        let mut java = Command::new("java");
        java.args(["-XX:-UsePerfData", "-Djava.net.preferIPv4Stack=true"]);
        java.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
        match self {
            Jvm::QuickStart => java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xms128m"]),
            Jvm::FullSpeed => java.arg("-XX:+UseParallelGC"),
        };
        if !components.is_empty() {
            let jars = components.iter().map(|component| provide(component).join("*"));
            java.arg("-cp").arg(std::env::join_paths(jars).unwrap());
        }
        java
    }
}
