//! Runs in OCI images. The images are made from this machine's programs by `image.sh`.

mod layouts;
mod registry;

use crate::harness::{Project, has_tier};

/// The script that makes and pushes images.
pub const IMAGE_SH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/images/image.sh");

/// Makes a project, and the files of an image with these programs in `../rootfs`. Returns `None` if
/// this machine cannot run images.
fn project_with_programs(programs: &str) -> Option<Project> {
    has_tier("namespaces").then(|| {
        let project = Project::new(&[("a", "old")]);
        project.sh(&format!("{IMAGE_SH} copy ../rootfs {programs}"));
        project
    })
}

/// Writes `../rootfs` to the layout `../image`, with `marker` in `/etc/marker`, and returns the
/// image's digest.
fn pack(project: &Project, marker: &str) -> String {
    project.write("../rootfs/etc/marker", format!("{marker}\n"));
    let config = r#"{"Env": ["PATH=/bin:/opt/bin", "FROM_IMAGE=yes"]}"#;
    project.sh(&format!("{IMAGE_SH} pack ../image '{config}' ../rootfs"))
}

/// Returns a plan whose agent copies the image's marker to the file `a`. `more` has further keys.
fn plan(image: &str, more: &str) -> String {
    format!(
        r#"
        goal = "Work in an image"
        worktree.image = "{image}"
        checks.inside.run = "test -s /etc/marker; test ! -e /usr/bin/git; test $FROM_IMAGE = yes"
        {more}

        [[packages]]
        id = "one"
        writes = ["a"]
        command = "read word < /etc/marker; echo $word > a"
        "#
    )
}

/// Runs a plan that has to be verified, and returns the marker that its agent saw.
#[track_caller]
fn marker_seen(project: &Project, plan: &str) -> String {
    project.file_at(&project.run(plan).exits(0).json()["commit"], "a")
}
