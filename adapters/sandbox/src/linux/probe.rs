//! Finds the strongest isolation tier that works on this machine, by trying what each tier needs.

use std::path::Path;
use std::process::{Command, Stdio};
use std::{fs, io};

use ropewalk_types::Isolation;
use serde::{Deserialize, Serialize};

use super::mounts::{self, UpperLayer};
use super::{apparmor, landlock, namespaces, rootfs, seccomp, sys};
use crate::error::IoContext;
use crate::helper_protocol::HELPER_FLAG;
use crate::support::{FeatureCheck, MissingFeature, SandboxSupport};
use crate::{file_tree, whiteout};

/// Why the namespace tier does not work. The helper sends this as JSON.
#[derive(Serialize, Deserialize)]
pub enum ProbeFailure {
    /// The namespaces could not be entered, so no overlay was tried.
    Namespaces(String),
    /// No overlay could be mounted in the state directory.
    Overlay(String),
}

/// Finds out what this machine supports. This blocks for a few milliseconds.
///
/// `helper` is a program that calls [`crate::run_helper_if_asked`]. `state_dir` must exist, because
/// an overlay is mounted in it as a test.
pub fn probe(helper: &Path, state_dir: &Path) -> SandboxSupport {
    let result = probe_in_helper(helper, state_dir);
    let has_namespace_tier = result.is_ok();
    let mut findings = namespace_findings(result);
    let missing_landlock = missing_landlock();
    let isolation = if has_namespace_tier {
        Isolation::Namespaces
    } else if missing_landlock.is_none() {
        Isolation::Landlock
    } else {
        Isolation::None
    };
    findings.push(FeatureCheck {
        feature: "Landlock",
        missing: missing_landlock,
    });
    if isolation == Isolation::Landlock {
        findings.push(FeatureCheck {
            feature: "read-only protected paths",
            missing: Some(MissingFeature::new(
                "without namespaces, `protect` is enforced at capture",
                "fix what the namespace tier lacks",
            )),
        });
    }
    SandboxSupport {
        isolation,
        findings,
    }
}

fn namespace_findings(result: Result<(), ProbeFailure>) -> Vec<FeatureCheck> {
    let namespaces = |missing| FeatureCheck {
        feature: "user namespaces",
        missing,
    };
    let overlay = |missing| FeatureCheck {
        feature: "copy-on-write worktrees",
        missing,
    };
    match result {
        Ok(()) => vec![namespaces(None), overlay(None)],
        Err(ProbeFailure::Namespaces(cause)) => {
            let missing = MissingFeature::new(cause, &namespaces_fix("/".as_ref()));
            vec![namespaces(Some(missing))]
        }
        Err(ProbeFailure::Overlay(cause)) => {
            let fix = "set ROPEWALK_HOME to a writable directory on ext4, XFS or Btrfs; in a \
                       container, use a volume";
            let missing = MissingFeature::new(cause, fix);
            vec![namespaces(None), overlay(Some(missing))]
        }
    }
}

fn missing_landlock() -> Option<MissingFeature> {
    match sys::landlock_version() {
        Ok(landlock::OLDEST_VERSION..) => None,
        Ok(version) => Some(MissingFeature::new(
            format!("Landlock version {version} is too old"),
            "use Linux 6.2 or later",
        )),
        Err(error) => Some(MissingFeature::new(
            format!("Landlock is not available: {error}"),
            "use Linux 6.2 or later, with `landlock` in the kernel's `lsm=` list; Docker allows \
             it from version 23",
        )),
    }
}

/// Runs [`try_namespaces`] in a helper process, because a process cannot leave its namespaces.
fn probe_in_helper(helper: &Path, state_dir: &Path) -> Result<(), ProbeFailure> {
    let dir = std::path::absolute(state_dir)
        .and_then(|state| tempfile::Builder::new().prefix("probe-").tempdir_in(state))
        .failed_to(format_args!("write in {}", state_dir.display()))
        .map_err(|error| ProbeFailure::Overlay(error.to_string()))?
        .keep();
    let output = Command::new(helper)
        .arg(HELPER_FLAG)
        .arg(&dir)
        .env_clear()
        .stdin(Stdio::null())
        .output();
    let _ = file_tree::remove(&dir);
    let answer = output.and_then(|output| Ok(serde_json::from_slice(&output.stdout)?));
    answer
        .failed_to(format_args!("ask {}", helper.display()))
        .map_err(|error| ProbeFailure::Namespaces(error.to_string()))?
}

/// Tries each step that the namespace tier needs. This runs in the helper, and `dir` is empty.
pub fn try_namespaces(dir: &Path) -> Result<(), ProbeFailure> {
    let enter = || {
        namespaces::enter(true)?;
        mounts::prepare()?;
        mounts::read_only(mounts::tree_at(dir)?)?;
        rootfs::mount_proc(&mounts::open("/proc".as_ref())?)?;
        sys::install_filter(&seccomp::for_namespaces()).failed_to("install a seccomp filter")
    };
    enter().map_err(|error| ProbeFailure::Namespaces(error.to_string()))?;
    try_overlay(dir).map_err(|error| ProbeFailure::Overlay(error.to_string()))
}

fn try_overlay(dir: &Path) -> io::Result<()> {
    let top = mounts::open(dir)?;
    let new = |name: &str| mounts::create_dir(&top, name.as_ref());
    let lower = new("lower")?;
    let upper = UpperLayer {
        files: new("upper")?,
        work: new("work")?,
    };
    // On a file system that refuses these markers an overlay still mounts, but it later fails to
    // delete or replace a directory.
    whiteout::mark_opaque(&dir.join("lower"))
        .failed_to("set an extended attribute in the state directory")?;
    whiteout::mark_deleted(&dir.join("lower/deleted"))
        .failed_to("mark a deletion in the state directory")?;
    mounts::overlay(&[lower], Some(&upper), &top)
}

/// Returns advice for the most likely reason why user namespaces are refused, on the machine whose
/// file system is at `root`.
fn namespaces_fix(root: &Path) -> String {
    let is_set = |name: &str, value: &str| {
        let setting = fs::read_to_string(root.join("proc/sys").join(name));
        setting.is_ok_and(|text| text.trim() == value)
    };
    let is_container = [".dockerenv", "run/.containerenv"]
        .iter()
        .any(|mark| root.join(mark).exists());
    let needs_profile = is_set("kernel/apparmor_restrict_unprivileged_userns", "1");
    if is_set("user/max_user_namespaces", "0") {
        "run `sudo sysctl user.max_user_namespaces=15000`".to_owned()
    } else if is_set("kernel/unprivileged_userns_clone", "0") {
        "run `sudo sysctl kernel.unprivileged_userns_clone=1`".to_owned()
    } else if is_container {
        let mut fix = "start the container with `--security-opt seccomp=unconfined \
            --security-opt apparmor=unconfined --security-opt systempaths=unconfined \
            --volume /ropewalk --env ROPEWALK_HOME=/ropewalk`"
            .to_owned();
        if needs_profile {
            fix += ", and on the host run \
                `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`";
        }
        fix
    } else if needs_profile {
        format!("run `{}`", apparmor::INSTALL_COMMAND)
    } else {
        "use Linux 5.12 or later, with user namespaces allowed".to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ubuntu_is_told_to_load_the_profile_and_a_container_is_told_its_flags() {
        let root = tempfile::tempdir().unwrap();
        let kernel = root.path().join("proc/sys/kernel");
        fs::create_dir_all(&kernel).unwrap();
        fs::write(kernel.join("apparmor_restrict_unprivileged_userns"), "1\n").unwrap();
        assert!(namespaces_fix(root.path()).contains("tee /etc/apparmor.d/ropewalk && sudo"));

        fs::write(root.path().join(".dockerenv"), "").unwrap();
        let fix = namespaces_fix(root.path());
        assert!(fix.contains("seccomp=unconfined") && fix.contains("on the host"));
    }
}
