//! Finds out whether an image can be used, and which programs it has.

use std::collections::HashSet;

use ropewalk_actors::{Abort, ScratchWorktrees};
use ropewalk_topology::{Check, Exit, ImageReference, WorktreeSpec};

use super::command_runner::{CommandRunner, NotRun};
use super::results::CommandFailure;
use crate::machine::Machine;

/// Uses only the shell, because a small image may have no `ls`.
const LIST_PROGRAMS: &str = "\
    IFS=:; for folder in $PATH; do for file in \"$folder\"/*; do echo \"${file##*/}\"; done; done";

/// The programs of an image, with the user's own variables and files.
pub(super) struct ImageMachine<'a> {
    programs: HashSet<String>,
    host: &'a dyn Machine,
}

impl<'a> ImageMachine<'a> {
    /// Pulls the image, and lists its programs by running a command in it.
    pub async fn inspect(
        worktrees: &ScratchWorktrees<'_>,
        image: &ImageReference,
        host: &'a dyn Machine,
    ) -> Result<Self, NotRun> {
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
            Ok(finished) if finished.execution.exit == Exit::SUCCESS => {
                let listing = String::from_utf8_lossy(&finished.execution.output);
                let programs = listing.lines().map(str::to_owned).collect();
                Ok(Self { programs, host })
            }
            Ok(finished) => Err(NotRun::Unusable(finished.failure())),
            Err(NotRun::Aborted(Abort::Error(error))) => {
                let reason = format!("cannot be used here: {error}");
                Err(NotRun::Unusable(CommandFailure::new(reason, b"")))
            }
            Err(not_run) => Err(not_run),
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
