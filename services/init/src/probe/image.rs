//! Finds out whether an image can be used, and which programs it has.

use std::collections::HashSet;

use ropewalk_actors::{Abort, ScratchWorktrees};
use ropewalk_topology::{Check, Exit, ImageReference, WorktreeSpec};

use super::command_runner::CommandRunner;
use super::results::CommandFailure;
use crate::machine::Machine;

const LIST_PROGRAMS: &str = "IFS=:; for folder in $PATH; do ls \"$folder\" || true; done";

/// The programs of an image, with the user's own variables and files.
pub(super) struct ImageMachine<'a> {
    programs: HashSet<String>,
    host: &'a dyn Machine,
}

impl<'a> ImageMachine<'a> {
    /// Runs a command in the image. The inner error says why the image cannot be used.
    pub async fn inspect(
        worktrees: &ScratchWorktrees<'_>,
        image: &ImageReference,
        host: &'a dyn Machine,
    ) -> Result<Result<Self, CommandFailure>, Abort> {
        let spec = &WorktreeSpec {
            image: Some(image.clone()),
            ..WorktreeSpec::default()
        };
        let check = Check {
            run: LIST_PROGRAMS.to_owned(),
            ..Check::default()
        };
        let runner = CommandRunner { worktrees, spec };
        match runner.run(&format!("image {image}"), &check, None).await {
            Ok(Ok(finished)) if finished.execution.exit == Exit::SUCCESS => {
                let listing = String::from_utf8_lossy(&finished.execution.output);
                let programs = listing.lines().map(str::to_owned).collect();
                Ok(Ok(Self { programs, host }))
            }
            Ok(Ok(finished)) => Ok(Err(finished.failure())),
            Ok(Err(failure)) => Ok(Err(failure)),
            Err(Abort::Error(error)) => {
                let reason = format!("cannot be used here: {error}");
                Ok(Err(CommandFailure::new(reason, b"")))
            }
            Err(Abort::Stopped) => Err(Abort::Stopped),
        }
    }
}

impl Machine for ImageMachine<'_> {
    fn has_program(&self, name: &str) -> bool {
        self.programs.contains(name)
    }

    fn variable(&self, name: &str) -> Option<String> {
        self.host.variable(name)
    }

    fn file(&self, path: &str) -> Option<Vec<u8>> {
        self.host.file(path)
    }
}
