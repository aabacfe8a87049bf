//! Runs the command in `$ROPEWALK_NOTIFY`.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::process::Stdio;
use std::time::Duration;

use ropewalk_render::json_line;
use ropewalk_topology::text;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::Command;

use crate::error::SendError;
use crate::notification::Notification;

pub(crate) const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_STDERR_CHARS: usize = 300;

/// Runs `script` with the notification as one line of JSON on its standard input.
///
/// The input and the errors are files and not pipes, so it does not matter whether the script reads
/// its input, or whether it leaves a process running in the background.
pub(crate) async fn run(
    script: &str,
    notification: &Notification,
    timeout: Duration,
) -> Result<(), SendError> {
    let mut stdin = tempfile::tempfile()?;
    stdin.write_all(json_line(notification).as_bytes())?;
    stdin.rewind()?;
    let stderr = tempfile::tempfile()?;
    let mut child = Command::new("/bin/sh")
        .args(["-c", script])
        .process_group(0)
        .stdin(stdin)
        .stdout(Stdio::null())
        .stderr(stderr.try_clone()?)
        .spawn()?;
    let Ok(status) = tokio::time::timeout(timeout, child.wait()).await else {
        if let Some(group) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            _ = kill_process_group(group, Signal::KILL);
        }
        child.wait().await?;
        return Err(SendError::CommandTimedOut(timeout));
    };
    let status = status?;
    if status.success() {
        return Ok(());
    }
    let stderr = first_line(stderr)?;
    Err(SendError::CommandFailed { status, stderr })
}

fn first_line(mut file: File) -> io::Result<String> {
    let mut start = Vec::new();
    file.rewind()?;
    file.take(4096).read_to_end(&mut start)?;
    let start = String::from_utf8_lossy(&start);
    Ok(text::first_line(&start, MAX_STDERR_CHARS))
}

#[cfg(test)]
mod tests {
    use ropewalk_topology::Tenant;

    use super::*;

    #[tokio::test]
    async fn a_command_that_never_ends_is_killed() {
        let notification = Notification::test(Tenant::operator());
        let result = run("sleep 1000", &notification, Duration::from_millis(50)).await;
        assert!(matches!(result, Err(SendError::CommandTimedOut(_))));
    }
}
