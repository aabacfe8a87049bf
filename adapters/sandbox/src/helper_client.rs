//! The supervisor's side of a running command. It starts the helper, relays the command's output,
//! and asks the helper to stop the command when it is cancelled or runs out of time or disk space.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::mem;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::pin::pin;
use std::process::Stdio;
use std::time::Duration;

use ropewalk_types::Exit;
use rustix::fs::MemfdFlags;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio_util::sync::CancellationToken;

use crate::clock::sleep_while_active;
use crate::command::{CommandInput, OutputStream, SandboxCommand};
use crate::disk_monitor::DiskMonitor;
use crate::error::IoContext;
use crate::helper_protocol::{HELPER_FLAG, HelperReport, HelperRequest, HelperResponse};
use crate::network::Listeners;
use crate::os;

const CHUNK_BYTES: usize = 16 << 10;

/// How long a helper may take to answer a request to stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(60);

/// Sends `request` to a new helper process, and waits for its report.
pub async fn run_in_helper(
    helper: &Path,
    request: &HelperRequest,
    command: &mut SandboxCommand,
    disk: &DiskMonitor,
    listeners: &mut Listeners,
    stop: &CancellationToken,
    mut output: impl FnMut(OutputStream, &[u8]),
) -> io::Result<HelperReport> {
    let stdin = open_input(mem::take(&mut command.stdin)).failed_to("prepare the input")?;
    let (mut child, mut control) =
        start(helper).failed_to(format_args!("start {}", helper.display()))?;
    let (mut stdout, mut stderr) = child
        .stdout
        .take()
        .zip(child.stderr.take())
        .expect("both are piped");
    // A helper that stops reading has either sent an error or closed the socket. The loop below
    // notices both.
    let _ = send(&mut control, request, listeners.shared_namespaces(), stdin).await;

    let mut reason_to_stop = pin!(async {
        tokio::select! {
            () = stop.cancelled() => Exit::Stopped,
            () = sleep_while_active(command.timeout) => Exit::TimedOut,
            () = disk.wait_for_overrun() => Exit::OverDisk,
        }
    });
    let mut stop_deadline = pin!(sleep_while_active(Duration::MAX));
    let mut stopped = None;
    let mut line = Vec::new();
    let mut out = vec![0; CHUNK_BYTES];
    let mut err = vec![0; CHUNK_BYTES];
    while !line.ends_with(b"\n") {
        tokio::select! {
            Ok(count @ 1..) = stdout.read(&mut out) => output(OutputStream::Stdout, &out[..count]),
            Ok(count @ 1..) = stderr.read(&mut err) => output(OutputStream::Stderr, &err[..count]),
            sockets = receive(&control, &mut line) => {
                listeners.accept_from_helper(sockets.failed_to("read from the helper")?)?;
            }
            reason = &mut reason_to_stop, if stopped.is_none() => {
                stopped = Some(reason);
                stop_deadline.set(sleep_while_active(STOP_TIMEOUT));
                let _ = control.write_all(b".").await;
            }
            () = &mut stop_deadline => return Err(io::Error::other("the helper does not answer")),
        }
    }
    // Drain the pipes without waiting for them to close. Every writer is dead except the helper,
    // whose exit has to wait until the kernel has removed the sandbox.
    for (stream, pipe) in [
        (OutputStream::Stdout, stdout.as_fd()),
        (OutputStream::Stderr, stderr.as_fd()),
    ] {
        while let Ok(count @ 1..) = rustix::io::read(pipe, &mut out[..]) {
            output(stream, &out[..count]);
        }
    }
    let response: HelperResponse = serde_json::from_slice(&line)?;
    let report = response?;
    Ok(HelperReport {
        exit: stopped.unwrap_or(report.exit),
        ..report
    })
}

fn start(helper: &Path) -> io::Result<(Child, UnixStream)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    let child = Command::new(helper)
        .arg0("ropewalk")
        .arg(HELPER_FLAG)
        .env_clear()
        // A terminal sends Ctrl-C to its foreground process group, and only the supervisor should
        // receive it.
        .process_group(0)
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    Ok((child, UnixStream::from_std(ours)?))
}

/// Appends the helper's next bytes to `line`, and returns the sockets that came with them.
async fn receive(control: &UnixStream, line: &mut Vec<u8>) -> io::Result<Vec<OwnedFd>> {
    let read = || os::receive_with_descriptors(control.as_fd(), line);
    control.async_io(Interest::READABLE, read).await
}

/// Returns the descriptor from which the command reads. Fixed bytes go into a file in memory,
/// because a pipe would need a writer to wait for a command that may never read it.
fn open_input(input: CommandInput) -> io::Result<OwnedFd> {
    match input {
        CommandInput::Descriptor(descriptor) | CommandInput::Terminal(descriptor) => Ok(descriptor),
        CommandInput::Bytes(bytes) => {
            let mut file = File::from(rustix::fs::memfd_create("stdin", MemfdFlags::CLOEXEC)?);
            file.write_all(&bytes)?;
            file.rewind()?;
            Ok(file.into())
        }
    }
}

async fn send(
    control: &mut UnixStream,
    request: &HelperRequest,
    shared_namespaces: Vec<BorrowedFd<'_>>,
    stdin: OwnedFd,
) -> io::Result<()> {
    for descriptor in shared_namespaces.into_iter().chain([stdin.as_fd()]) {
        let send_descriptor = || os::send_descriptor(control.as_fd(), descriptor);
        control
            .async_io(Interest::WRITABLE, send_descriptor)
            .await?;
    }
    let mut line = serde_json::to_vec(request)?;
    line.push(b'\n');
    control.write_all(&line).await
}
