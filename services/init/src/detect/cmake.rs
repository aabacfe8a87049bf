//! Recognizes CMake projects, which are tested with CTest.

use super::JUNIT_REPORT;
use crate::files::Directory;
use crate::machine::Machine;
use crate::project::{CheckCandidate, Project, Tool};

const MANIFEST: &str = "CMakeLists.txt";
const BUILD_DIRECTORY: &str = "cmake-build-ropewalk";

/// A `CMakeLists.txt` that has one of these, in any letter case, defines tests.
const TEST_COMMANDS: [&str; 3] = ["enable_testing", "include(ctest", "add_test"];

/// An option whose name ends with one of these turns the project's tests on.
const TEST_OPTION_ENDINGS: [&str; 5] = ["_TEST", "_TESTS", "_TESTING", "BuildTests", "_tests"];

/// Lists C and C++ files through git, so that downloaded dependencies are left alone.
const CLANG_FORMAT: &str = "\
    git ls-files -z '*.c' '*.cc' '*.cpp' '*.h' '*.hpp' | xargs -0 clang-format -i";

/// Setup only configures, which is when CMake downloads dependencies. The check builds.
pub(super) fn detect(directory: &Directory, machine: &dyn Machine) -> Option<Project> {
    let manifest = directory.text(MANIFEST)?;
    if directory.ancestor_has_any(&[MANIFEST]) {
        return None;
    }
    let configure = format!("cmake -S . -B {BUILD_DIRECTORY}");
    let options: String = test_options(manifest)
        .map(|name| format!(" -D{name}=ON"))
        .collect();
    let mut setups = vec![format!("{configure}{options}"), configure];
    setups.dedup();

    let mut formatters = Vec::new();
    if directory.has(".clang-format") && machine.has_program("clang-format") {
        formatters.push(directory.subshell_command(CLANG_FORMAT));
    }
    let project = Project {
        setups: Vec::from_iter(setups.iter().map(|setup| directory.subshell_command(setup))),
        checks: vec![check(directory)],
        formatters,
        ..Project::new(Tool::Cmake, directory)
    };
    Some(project.needing("cmake", machine))
}

fn check(directory: &Directory) -> CheckCandidate {
    let build = format!("cmake --build {BUILD_DIRECTORY} --parallel \"$(nproc)\"");
    let has_tests = directory
        .descendants()
        .filter(|(path, _)| path.ends_with(MANIFEST))
        .map(|(_, text)| text.to_lowercase().replace(' ', ""))
        .any(|text| TEST_COMMANDS.iter().any(|command| text.contains(command)));
    if !has_tests {
        return CheckCandidate::new("build", directory, &build);
    }
    let command =
        format!("{build} &&\ncd {BUILD_DIRECTORY} && ctest --output-on-failure --no-tests=error");
    let mut test = CheckCandidate::tests("test", directory, &command);
    test.offer_junit(
        directory,
        &format!("{command} --output-junit {JUNIT_REPORT}"),
        &format!("{BUILD_DIRECTORY}/{JUNIT_REPORT}"),
    );
    test
}

/// Returns the names of the options that turn tests on. Each is a plain identifier.
fn test_options(manifest: &str) -> impl Iterator<Item = &str> {
    manifest.lines().filter_map(|line| {
        let (command, arguments) = line.split_once('(')?;
        let name = arguments
            .split([' ', '\t', ')'])
            .find(|word| !word.is_empty())?;
        let turns_tests_off = ["DISABLE", "SKIP", "NO_", "WITHOUT"]
            .iter()
            .any(|word| name.contains(word));
        let is_wanted = command.trim().eq_ignore_ascii_case("option")
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            && TEST_OPTION_ENDINGS.iter().any(|end| name.ends_with(end))
            && !turns_tests_off;
        is_wanted.then_some(name)
    })
}
