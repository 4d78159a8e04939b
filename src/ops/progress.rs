//! Progress of a long job: a bar on a terminal, and otherwise a log line now and then.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const LOG_INTERVAL: Duration = Duration::from_secs(10);
/// The clock is read only this often.
const STRIDE: u64 = 512;

pub struct Progress {
    bar: ProgressBar,
    done: u64,
    estimate: u64,
    logged: Instant,
}

impl Progress {
    /// An `estimate` of 0 means that there is none.
    pub fn new(doing: impl Into<String>, estimate: u64) -> Self {
        let template = match estimate {
            0 => "{msg} {human_pos}",
            _ => "{msg} [{bar:30}] {human_pos} of about {human_len}, {eta} left",
        };
        let style = ProgressStyle::with_template(template).expect("a valid template").progress_chars("=> ");
        let bar = ProgressBar::new(estimate).with_style(style).with_finish(ProgressFinish::AndClear);
        let bar = bar.with_message(doing.into());
        bar.tick();
        Self { bar, done: 0, estimate, logged: Instant::now() }
    }

    pub fn step(&mut self) {
        self.done += 1;
        if !self.done.is_multiple_of(STRIDE) {
            return;
        }
        if !self.bar.is_hidden() {
            self.bar.set_length(self.estimate.max(self.done));
            self.bar.set_position(self.done);
        } else if self.logged.elapsed() >= LOG_INTERVAL {
            let of_about = Some(self.estimate).filter(|&estimate| estimate >= self.done);
            tracing::info!(done = self.done, of_about, "{}", self.bar.message());
            self.logged = Instant::now();
        }
    }
}
