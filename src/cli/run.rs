use super::{Global, output::Outcome};
use crate::{error::Result, relay};

/// Relay events until stopped; a second instance waits as a standby
#[derive(clap::Args)]
#[command(after_help = "Example:\n  outboxd run --config /etc/outboxd/outboxd.toml --log-format json")]
pub struct Args {}

pub async fn run(_: Args, global: &Global) -> Result<Outcome> {
    // Each of the ring's many threads would otherwise keep the buffers of its last turn for seconds.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 10);
    mimalloc::option_set(mimalloc::sys::mi_option_generic_collect, 20);
    relay::run(global.load_config()?).await?;
    Ok(Outcome::Fine)
}
