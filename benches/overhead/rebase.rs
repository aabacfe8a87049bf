//! Times a clean rebase, which launches no agent and runs the checks once.

use serde_json::Value;

use crate::measure;
use crate::plans::{Shape, plan};
use crate::project::{Project, file_path};

const FILES: usize = 4_000;
const PACKAGES: usize = 100;

/// Compares a rebase with the run that it rebases. The check takes no time.
pub fn clean_rebase() {
    let project = Project::new(FILES);
    let packages = Shape::Fan.packages(PACKAGES);
    let rounds = [1, 2, 3].map(|round| {
        let run = project.run(&plan(&packages, round));
        let path = file_path(FILES - round);
        project.sh(&format!(
            "echo moved >> {path} && git commit -qm Move {path}"
        ));
        let (seconds, report) = project.sync_and_time(|| project.ropewalk(&["rebase", "--json"]));
        let report: Value = serde_json::from_str(&report).unwrap();
        assert_eq!(report["check_runs"], 1);
        [seconds, run.seconds]
    });
    measure::compare(["a rebase of 100 packages", "their first run"], &rounds);
}
