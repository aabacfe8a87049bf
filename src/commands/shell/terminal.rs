//! Connects the user's terminal to a pseudo-terminal in the sandbox.
//!
//! The sandbox never gets the user's own terminal, because a program that has it could type into
//! the user's shell.

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::thread;

use ropewalk_worktrees::{CommandInput, PseudoTerminal};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::termios::{OptionalActions, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize};
use tokio::signal::unix::{SignalKind, signal};

/// Calls `run` with a new terminal, and passes keys and output along until `run` has ended.
pub async fn attach<T>(run: impl AsyncFnOnce(CommandInput) -> T) -> io::Result<T> {
    let PseudoTerminal {
        controller,
        subordinate,
    } = PseudoTerminal::open()?;
    let copy_size = || tcsetwinsize(&controller, tcgetwinsize(io::stdin())?);
    copy_size()?;
    let mut resized = signal(SignalKind::window_change())?;

    let settings = tcgetattr(io::stdin())?;
    tcsetattr(&subordinate, OptionalActions::Now, &settings)?;
    let mut raw = settings.clone();
    raw.make_raw();
    tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
    // After a hangup there is no terminal left to restore.
    let _restore = scopeguard::guard(settings, |settings| {
        _ = tcsetattr(io::stdin(), OptionalActions::Drain, &settings);
    });

    let (has_ended, end) = io::pipe()?;
    let keys = io::stdin().as_fd().try_clone_to_owned()?;
    let screen = io::stdout().as_fd().try_clone_to_owned()?;
    let copiers = [
        copy_in_background(keys, controller.try_clone()?, has_ended.try_clone()?),
        copy_in_background(controller.try_clone()?, screen, has_ended),
    ];
    let mut running = std::pin::pin!(run(CommandInput::Terminal(subordinate)));
    let result = loop {
        tokio::select! {
            result = &mut running => break result,
            _ = resized.recv() => copy_size().unwrap_or_default(),
        }
    };
    drop(end);
    for copier in copiers {
        // Copying ends with an error when the other side of a terminal has closed.
        _ = tokio::task::block_in_place(|| copier.join());
    }
    Ok(result)
}

/// Copies bytes until `has_ended` is closed and `from` has nothing more to give at once.
fn copy_in_background(
    from: OwnedFd,
    to: OwnedFd,
    has_ended: PipeReader,
) -> thread::JoinHandle<io::Result<()>> {
    let mut from = File::from(from);
    let mut to = File::from(to);
    thread::spawn(move || {
        let mut buffer = [0; 8192];
        loop {
            let mut sources = [
                PollFd::new(&from, PollFlags::IN),
                PollFd::new(&has_ended, PollFlags::IN),
            ];
            rustix::io::retry_on_intr(|| poll(&mut sources, None))?;
            if sources[0].revents().is_empty() {
                return Ok(());
            }
            match from.read(&mut buffer)? {
                0 => return Ok(()),
                length => to.write_all(&buffer[..length])?,
            }
        }
    })
}
