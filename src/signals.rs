//! Turns SIGINT and SIGTERM into an orderly stop.

use ropewalk_actors::Error;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::exit::ExitStatus;

/// Returns a token that the first SIGINT or SIGTERM cancels. A second signal ends the process at
/// once, after which its runs can still be resumed.
///
/// SIGHUP is left alone, because a handler for it would undo the effect of `nohup`.
pub fn interrupt_on_signal() -> Result<CancellationToken, Error> {
    let mut sigint = listen_for(SignalKind::interrupt())?;
    let mut sigterm = listen_for(SignalKind::terminate())?;
    let token = CancellationToken::new();
    let interrupt = token.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = sigint.recv() => {}
                _ = sigterm.recv() => {}
            }
            if interrupt.is_cancelled() {
                std::process::exit(ExitStatus::Interrupted as i32);
            }
            interrupt.cancel();
        }
    });
    Ok(token)
}

/// Returns a token that SIGINT, SIGTERM or SIGHUP cancels, for a command that has work to save when
/// its terminal is closed.
pub fn stop_on_signal_or_hangup() -> Result<CancellationToken, Error> {
    let token = interrupt_on_signal()?;
    let mut sighup = listen_for(SignalKind::hangup())?;
    let stop = token.clone();
    tokio::spawn(async move {
        sighup.recv().await;
        stop.cancel();
    });
    Ok(token)
}

fn listen_for(kind: SignalKind) -> Result<Signal, Error> {
    signal(kind).map_err(|error| {
        Error::fault(&error, "check this machine's limit on open files").with_source(error)
    })
}
