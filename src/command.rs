//! Runs the user's `password_command` or `token_command`.

use std::process::Stdio;
use std::time::Duration;

use crate::{
    config::Secret,
    error::{Error, Result},
};

const TIME_LIMIT: Duration = Duration::from_secs(30);

/// What the shell command printed, without its last line end. Its output never reaches an error.
pub async fn secret_from(setting: &str, command: &Secret) -> Result<String> {
    let failed = |cause: String| {
        Error::unavailable(
            format!("`{setting}` {cause}"),
            "run the command by hand, as the same user, to see why",
        )
    };
    let mut shell = tokio::process::Command::new("sh");
    shell.arg("-c").arg(command.reveal()?).stdin(Stdio::null()).kill_on_drop(true);
    let output = tokio::time::timeout(TIME_LIMIT, shell.output())
        .await
        .map_err(|_| failed(format!("did not end within {TIME_LIMIT:?}")))?
        .map_err(|cause| failed(format!("could not be started: {cause}")))?;
    if !output.status.success() {
        return Err(failed(format!("failed ({})", output.status)));
    }
    let text =
        String::from_utf8(output.stdout).map_err(|_| failed("printed something other than UTF-8".into()))?;
    Ok(text.trim_end_matches(['\r', '\n']).to_owned())
}
