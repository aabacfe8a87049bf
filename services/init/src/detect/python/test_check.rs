//! Builds the check that runs a Python package's tests, with pytest or with Django's runner.

use super::{MANIFESTS, Package};
use crate::detect::JUNIT_REPORT;
use crate::files::{Directory, split_path};
use crate::project::CheckCandidate;

/// A pytest plugin that keeps the tests that `$ROPEWALK_TESTS` names. A name in the report has dots
/// where pytest's own id has slashes or colons, so both are brought to one form.
const SELECT_TESTS_PLUGIN: &str = r#"import os, re
def pytest_collection_modifyitems(items):
    flat = lambda name: re.sub(r"\.py::|::|/", ".", name.rstrip("\n"))
    wanted = set(map(flat, open(os.environ["ROPEWALK_TESTS"], encoding="utf-8")))
    items[:] = [item for item in items if flat(item.nodeid) in wanted]"#;

/// Returns the check for the package's own tests. Tests below another manifest are left out,
/// because they are run from that manifest's directory, with its settings.
pub(super) fn test_check(package: &Package) -> Option<CheckCandidate> {
    let Package {
        directory,
        bin,
        id_prefix,
    } = package;
    let mut excluded: Vec<&str> = directory
        .subdirectories_with(&MANIFESTS)
        .iter()
        .filter(|nested| has_tests(nested))
        .map(|nested| nested.path_from(directory))
        .collect();
    if test_files(directory).any(|path| is_inside(path, "_examples")) {
        excluded.push("_examples");
    }
    let is_own = |path: &&str| !excluded.iter().any(|other| is_inside(path, other));
    let own_files = Vec::from_iter(test_files(directory).filter(is_own));
    if own_files.is_empty() {
        return None;
    }

    let id = format!("{id_prefix}test");
    if let Some(site) = django_directory(directory, &excluded) {
        let to_package = "../".repeat(site.path_from(directory).split_terminator('/').count());
        let command = format!("{to_package}{bin}/python manage.py test");
        return Some(CheckCandidate::tests(&id, &site, &command));
    }

    // Pytest also runs the tests of unittest, and unlike unittest it fails if it finds none.
    let mut pytest = format!("{bin}/python -m pytest");
    // Pytest does not look for this name unless it is told to.
    if own_files.iter().all(|it| split_path(it).1 == "tests.py") {
        pytest += " -o python_files=tests.py";
    }
    for path in excluded {
        pytest += &format!(" --ignore='{path}'");
    }
    let mut test = CheckCandidate::tests(&id, directory, &pytest);
    // `--maxfail=0` overrides a `-x` in the project's settings, with which a test that fails at base
    // would hide all tests after it.
    let with_junit =
        format!("{pytest} --maxfail=0 --continue-on-collection-errors --junitxml={JUNIT_REPORT}");
    test.offer_junit(directory, &with_junit, JUNIT_REPORT);
    let only = format!(
        "printf '%s\\n' '{SELECT_TESTS_PLUGIN}' > \"$TMPDIR/ropewalk_only.py\" &&\n\
         PYTHONPATH=\"$TMPDIR\" {with_junit} -p ropewalk_only"
    );
    test.offer_only(directory, &only);
    Some(test)
}

pub(super) fn has_tests(directory: &Directory) -> bool {
    test_files(directory).next().is_some()
}

fn test_files<'a>(directory: &Directory<'a>) -> impl Iterator<Item = &'a str> {
    let is_test_file = |path: &&str| {
        let name = split_path(path).1;
        name == "tests.py"
            || name.ends_with("_test.py")
            || (name.starts_with("test_") && name.ends_with(".py"))
    };
    directory
        .descendants()
        .map(|(path, _)| path)
        .filter(is_test_file)
}

fn is_inside(path: &str, directory: &str) -> bool {
    path.strip_prefix(directory)
        .is_some_and(|rest| rest.starts_with('/'))
}

/// Returns the directory of Django's `manage.py`, unless the project uses pytest or that
/// directory is inside one of the `excluded`.
fn django_directory<'a>(directory: &Directory<'a>, excluded: &[&str]) -> Option<Directory<'a>> {
    if directory
        .descendants()
        .any(|(_, text)| text.contains("pytest"))
    {
        return None;
    }
    if directory.has("manage.py") {
        return Some(*directory);
    }
    let below = directory.subdirectories_with(&["manage.py"]);
    below.into_iter().find(|site| {
        let script = format!("{}/manage.py", site.path_from(directory));
        !excluded.iter().any(|other| is_inside(&script, other))
    })
}
