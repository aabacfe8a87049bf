//! Measures what a cached image adds to a run.

use crate::measure;
use crate::project::Project;

const IMAGE_SH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/images/image.sh");
const ROUNDS: usize = 21;

/// Alternates between runs on the host and in an image. Each run has one agent and one check.
pub fn warm_start() {
    let project = Project::new(200);
    project.sh(&format!(
        "{IMAGE_SH} copy ../rootfs bash sh && {IMAGE_SH} pack ../image '{{}}' ../rootfs"
    ));
    let time_round = |round| {
        ["worktree.image = 'oci:../image'", ""].map(|image| {
            let plan = format!(
                "goal = 'Write a file'
                {image}
                checks.any.run = 'test -s new'
                packages = [{{ id = 'one', writes = ['new'], command = 'echo {round} > new' }}]"
            );
            project.run(&plan).seconds
        })
    };
    time_round(0);
    let rounds = Vec::from_iter((1..=ROUNDS).map(time_round));
    measure::compare(["in an image", "on the host"], &rounds);
    measure::print_ms(
        "added by the image",
        rounds.iter().map(|[image, host]| image - host),
    );
}
