//! Times whole runs, and compares each with a script, with its critical path or with a smaller run.

use std::fs;

use tempfile::TempDir;

use crate::measure;
use crate::plans::{CHECK, JOBS, Package, Shape, plan, plan_from_tables};
use crate::project::{Project, file_path};

const ROUNDS: [usize; 3] = [1, 2, 3];
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/overhead/worktrees.sh");

/// What Ropewalk has cached when a round starts.
#[derive(Clone, Copy)]
pub enum CacheState {
    /// The state directory has been deleted.
    Cold,
    /// The previous run had the same base commit.
    Warm,
    /// The user's branch has gained three commits since the previous run.
    BaseMoved,
}

/// Compares a run of independent packages with a script that gives each package a `git worktree`.
/// Both must produce the same tree.
pub fn versus_script(files: usize, cache: CacheState) {
    let project = Project::new(files);
    let packages = Package::spread_over(files);
    project.run(&plan(&packages, 0));
    let time_round = |round| {
        match cache {
            CacheState::Cold => {
                project.sh("chmod -Rf u+rwX ../state; rm -rf ../state");
            }
            CacheState::Warm => {}
            CacheState::BaseMoved => {
                for path in [1, files / 3, files - 1].map(file_path) {
                    project.sh(&format!(
                        "echo moved {round} >> {path} && git commit -qm Move {path}"
                    ));
                }
            }
        }
        let run = project.run(&plan(&packages, round));
        let (script_seconds, script_tree) = run_script(&project, &packages, round);
        assert_eq!(run.tree, script_tree);
        [script_seconds, run.seconds]
    };
    measure::compare(["script", "ropewalk"], &ROUNDS.map(time_round));
}

/// Returns the script's duration in seconds, and the tree that it produced. It ignores `needs`.
fn run_script(project: &Project, packages: &[Package], round: usize) -> (f64, String) {
    let scratch = TempDir::new_in(project.path("")).unwrap();
    let package_list: String = packages
        .iter()
        .enumerate()
        .map(|(index, package)| format!("p{index} {}\n", package.command(round)))
        .collect();
    fs::write(scratch.path().join("packages"), package_list).unwrap();
    let arguments = [SCRIPT, JOBS, scratch.path().to_str().unwrap(), CHECK];
    project.sync_and_time(|| project.output("sh", &arguments))
}

/// Compares a run with its critical path. The plan has one package, then six in parallel, and then
/// one more, and each package takes two seconds.
pub fn diamond() {
    const SECONDS: u32 = 2;
    let needs = |index| match index {
        0 => 0..0,
        1..=6 => 0..1,
        _ => 1..7,
    };
    let packages: Vec<_> = (0..8)
        .map(|index| Package {
            file: index,
            needs: needs(index),
            seconds: SECONDS,
        })
        .collect();
    let project = Project::new(200);
    let critical_path = f64::from(3 * SECONDS);
    let rounds = ROUNDS.map(|round| [project.run(&plan(&packages, round)).seconds, critical_path]);
    measure::compare(["ropewalk", "critical path"], &rounds);
}

/// Compares 1,000 packages with 100 in the same repository. A ratio of ten means linear scaling.
pub fn scaling(shape: Shape) {
    let project = Project::new(1_000);
    let packages = shape.packages(1_000);
    project.run(&plan(&packages[..1], 0));
    let mut seconds = Vec::new();
    let mut peaks_mb = Vec::new();
    for round in ROUNDS {
        let large = project.run(&plan(&packages, round));
        let small = project.run(&plan(&packages[..100], round));
        seconds.push([large.seconds, small.seconds]);
        peaks_mb.push(large.peak_mb);
    }
    measure::compare(["1,000 packages", "100 packages"], &seconds);
    measure::print("the supervisor's peak memory at 1,000", "MB", peaks_mb);
}

/// Compares a migration of 1,000 files with one of 100 in the same repository. Each item has a
/// check of its own, which runs twice. A ratio of ten means linear scaling.
pub fn migration() {
    let project = Project::new(1_000);
    let run = |pattern: &str, round: usize| {
        project.run(&plan_from_tables([format!(
            "each = ['{pattern}']\n\
             command = 'echo round {round} >> \"$ROPEWALK_ITEM\"'\n\
             check = 'grep -qx \"round {round}\" \"$ROPEWALK_ITEM\"'"
        )]))
    };
    run(&file_path(0), 0);
    let mut seconds = Vec::new();
    let mut peaks_mb = Vec::new();
    for round in ROUNDS {
        let large = run("**/*.txt", round);
        let small = run("part0/folder{0,1,2,3,4}", round);
        seconds.push([large.seconds, small.seconds]);
        peaks_mb.push(large.peak_mb);
    }
    measure::compare(["1,000 items", "100 items"], &seconds);
    measure::print("the supervisor's peak memory at 1,000", "MB", peaks_mb);
}
