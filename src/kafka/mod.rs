//! Everything that talks to Kafka. Calls block, so async code runs them through [`blocking`].

mod acl;
mod admin;
pub mod checkpoints;
pub mod checks;
mod client;
mod cluster;
mod held_log;
mod knock;
mod native;
mod reader;
mod ring;
mod settings;
mod sink;
mod turns;
mod writer;

pub use acl::Acl;
pub use cluster::{Cluster, NewTopic, Span};
pub use held_log::HeldLog;
pub use reader::{Message, Reader};
pub use ring::{DISTANT, RING_SIZE, Ring};
pub use settings::check_properties;
pub use sink::{Readiness, Sink};
pub use turns::Turns;

/// Runs `job` on another thread. If the future is dropped, the job still runs to its end.
pub async fn blocking<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(job).await {
        Ok(value) => value,
        Err(failure) => std::panic::resume_unwind(failure.into_panic()),
    }
}
