//! Compares the Landlock tier with the namespace tier, for a project with many installed files.

use crate::measure;
use crate::plans::{Shape, plan};
use crate::project::{PLAN, Project};

/// Installs 40,000 small files in 2,000 directories, as a package manager would.
const SETUP: &str = "for package in $(seq 2000); do \
    mkdir -p node_modules/$package; for file in $(seq 20); do \
    echo $package $file > node_modules/$package/$file.js; done; done";

/// Times warm runs of eight instant packages in both tiers, and measures what each tier keeps.
pub fn installed_files() {
    let packages = Shape::Layers.packages(8);
    let projects = ["landlock", "namespaces"].map(|tier| (tier, Project::new(200)));
    let time_round = |round| {
        projects.each_ref().map(|(tier, project)| {
            project.write_plan(&format!(
                "worktree.setup = '{SETUP}'\n{}",
                plan(&packages, round)
            ));
            let run = || project.ropewalk(&["run", PLAN, "--isolation", tier]);
            project.sync_and_time(run).0
        })
    };
    let cold = time_round(0);
    measure::compare(["Landlock, cold", "namespaces, cold"], &[cold]);
    measure::compare(
        ["Landlock, warm", "namespaces, warm"],
        &[1, 2, 3, 4, 5].map(time_round),
    );
    for (tier, project) in &projects {
        let kib: f64 = project.sh("du -sk ../state | cut -f1").parse().unwrap();
        measure::print(&format!("kept on disk, {tier}"), "MB", [kib * 1024.0 / 1e6]);
    }
}
