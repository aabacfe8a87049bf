//! Moves the build that npm runs during an install into the checks.

use super::manifest::Manifest;
use super::package_manager::PackageManager;
use crate::files::Directory;
use crate::project::SeparateBuild;

/// A JavaScript expression that lists the installed dependencies which have an install script.
const DEPENDENCIES_WITH_SCRIPTS: &str = "\
    Object.entries(require('./node_modules/.package-lock.json').packages)\n  \
    .filter(([path, found]) => found.hasInstallScript)\
    .map(([path]) => path.split('node_modules/').pop()).join(' ')";

/// Whether a `prepare` script builds something, and no other script runs during an install. Those
/// other scripts may need the network, so they cannot be moved into a check.
pub(super) fn only_prepare_builds(root: &Manifest, members: &[Manifest]) -> bool {
    let manifests = || members.iter().chain([root]);
    manifests().any(Manifest::builds_in_prepare) && !manifests().any(Manifest::has_install_script)
}

/// Splits npm's install from the `prepare` scripts that it normally runs. Otherwise every edit to a
/// file that those scripts read would repeat the whole install.
pub(super) fn separate_build(
    directory: &Directory,
    manager: &PackageManager,
    root: &Manifest,
) -> SeparateBuild {
    let npm = &manager.program;
    // Before version 11, npm runs a member's `prepare` in spite of `--ignore-scripts`.
    let no_scripts = "--ignore-scripts --script-shell=true";
    let mut install = format!("{} {no_scripts} &&", manager.install_command());
    let mut build = format!("{npm} run prepare");
    if root.has_workspaces() {
        // A plain `npm rebuild` would build the members, so the dependencies are listed by name.
        // The second `npm rebuild` runs the root's install scripts.
        install += &format!(
            "\nnode -p \"{DEPENDENCIES_WITH_SCRIPTS}\" | xargs -r {npm} rebuild &&\n\
             {npm} rebuild --workspaces=false"
        );
        // The last command links the members' executables, which did not exist during the install.
        build += &format!(
            " --workspaces --if-present && {npm} run postinstall --workspaces --if-present &&\n\
             {npm} rebuild {no_scripts}"
        );
        if root.script("prepare").is_some() {
            build += &format!(" && {npm} run prepare");
        }
    } else {
        install += &format!(" {npm} rebuild");
    }
    SeparateBuild {
        install: directory.subshell_command(&install),
        build: Some(directory.subshell_command(&build)),
    }
}
