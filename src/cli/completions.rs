use clap::CommandFactory;

use super::output::{self, Outcome};
use crate::error::Result;

/// Print a completion script for a shell
#[derive(clap::Args)]
#[command(after_help = "Example:\n  outboxd completions bash > /etc/bash_completion.d/outboxd")]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: Args) -> Result<Outcome> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut super::Cli::command(), "outboxd", &mut script);
    output::line(String::from_utf8_lossy(&script))?;
    Ok(Outcome::Fine)
}
