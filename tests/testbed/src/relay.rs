//! A running `outboxd run`.

use std::ops::Deref;
use std::process::Command;

use crate::http::{self, Response};
use crate::{Output, Port, Process, Signal, wait_until};

/// The variable from which a world's configuration takes `http.listen`.
pub(crate) const LISTEN_VARIABLE: &str = "HTTP_LISTEN";

/// Also has the methods of [`Process`]: `kill`, `wait`, `log`, `wait_for_log` and the rest.
pub struct Relay {
    process: Process,
    port: Port,
}

impl Relay {
    /// Starts a command from `World::command` on an HTTP port of its own, and does not wait for it.
    pub fn spawn(command: &mut Command) -> Relay {
        let port = Port::reserve();
        Relay { process: Process::start("outboxd", command.env(LISTEN_VARIABLE, port.address())), port }
    }

    pub fn address(&self) -> String {
        self.port.address()
    }

    /// `None` if it does not answer.
    pub fn get(&self, path: &str) -> Option<Response> {
        http::get(&format!("http://{}{path}", self.address()))
    }

    /// Waits until it leads or stands by.
    #[track_caller]
    pub fn wait_until_ready(&self) {
        wait_until("the relay to be ready", || {
            self.assert_running();
            self.get("/readyz").is_some_and(|response| response.status == 200)
        });
    }

    /// The sum of the samples with this name, or the one sample written as `name{label="value"}`.
    pub fn metric(&self, name: &str) -> Option<f64> {
        let page = self.get("/metrics")?.body;
        let samples = page.lines().filter_map(|line| {
            let (series, value) = line.rsplit_once(' ')?;
            (series == name || series.split('{').next() == Some(name)).then(|| value.parse::<f64>().unwrap())
        });
        samples.reduce(|sum, value| sum + value)
    }

    #[track_caller]
    pub fn wait_for_metric(&self, name: &str, value: f64) {
        wait_until(&format!("{name} to be {value}"), || {
            self.assert_running();
            self.metric(name) == Some(value)
        });
    }

    /// Sends SIGTERM and waits for the end.
    #[track_caller]
    pub fn terminate(&self) -> Output {
        self.signal(Signal::Terminate);
        self.wait()
    }

    pub fn pause(&self) {
        self.signal(Signal::Stop);
    }

    pub fn resume(&self) {
        self.signal(Signal::Continue);
    }
}

impl Deref for Relay {
    type Target = Process;
    fn deref(&self) -> &Process {
        &self.process
    }
}
