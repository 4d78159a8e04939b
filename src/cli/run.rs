use super::{Global, output::Outcome};
use crate::{error::Result, relay};

/// Relay events until stopped; a second instance waits as a standby
#[derive(clap::Args)]
#[command(after_help = "Example:\n  outboxd run --config /etc/outboxd/outboxd.toml --log-format json")]
pub struct Args {}

pub async fn run(_: Args, global: &Global) -> Result<Outcome> {
    relay::run(global.load_config()?).await?;
    Ok(Outcome::Fine)
}
