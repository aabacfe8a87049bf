//! Recognizes Maven and Gradle builds.

use crate::files::Directory;
use crate::machine::Machine;
use crate::project::{CheckCandidate, Project, SeparateBuild, Tool};

const GRADLE_SETTINGS: [&str; 2] = ["settings.gradle", "settings.gradle.kts"];
const GRADLE_BUILDS: [&str; 2] = ["build.gradle", "build.gradle.kts"];

/// Maven downloads parts of its test runner only once it has compiled tests to run, and
/// `dependency:go-offline` misses those. So setup builds the tests, and selects no test method.
const MAVEN_DOWNLOAD: &str = "\
    test '-Dtest=*#ropewalkRunsNoTest' -DfailIfNoTests=false \
    -Dsurefire.failIfNoSpecifiedTests=false -Dmaven.test.failure.ignore=true";

/// Changes to a copy of the build that has only its POM files, and one empty class and one empty
/// test in each module. Building that copy downloads the same files, and reads no source file.
const ENTER_EMPTY_MAVEN_BUILD: &str = r#"copy=$(mktemp -d) &&
find . \( -name src -o -name .git \) -prune -o -type f \
  \( -name pom.xml -o -name mvnw -o -path './.mvn/*' \) -exec cp --parents -t "$copy" {} + &&
cd "$copy" && find . -name pom.xml | while read -r pom; do
  src=${pom%pom.xml}src && mkdir -p "$src/main/java" "$src/test/java"
  echo 'class Empty {}' > "$src/main/java/Empty.java"
  echo 'public class EmptyTest {}' > "$src/test/java/EmptyTest.java"
done"#;

/// Gradle has no command that downloads a build's dependencies, so this script adds a task for it.
/// It leaves out other projects of the build, whose files would have to be compiled first.
const GRADLE_DOWNLOAD_SCRIPT: &str = "\
    allprojects { task(\"ropewalkDownload\") { doLast { \
    project.configurations.findAll { it.canBeResolved }.each {\n  \
    it.incoming.artifactView { lenient = true; \
    componentFilter { it instanceof ModuleComponentIdentifier } }.files.files } } } }";

/// Creates the project of one build tool, given the command that starts the tool.
type NewProject = fn(&Directory, &str) -> Project;

/// Where a directory has both kinds of build, Gradle is used only if Maven's setup fails.
pub(super) fn detect(directory: &Directory, machine: &dyn Machine) -> Option<Project> {
    let is_maven_root = directory.has("pom.xml") && !directory.ancestor_has_any(&["pom.xml"]);
    let gradle_files = [GRADLE_SETTINGS, GRADLE_BUILDS].concat();
    let is_gradle_root =
        directory.has_any(&gradle_files) && !directory.ancestor_has_any(&gradle_files);
    let tools: [(bool, &str, &str, NewProject); 2] = [
        (is_maven_root, "mvnw", "mvn", maven),
        (is_gradle_root, "gradlew", "gradle", gradle),
    ];

    // A wrapper downloads the version that the project asks for, so it is tried first.
    let mut choices = Vec::new();
    for (_, wrapper, program, new_project) in tools.into_iter().filter(|tool| tool.0) {
        let has_wrapper = directory.has(wrapper);
        if has_wrapper {
            choices.push(new_project(directory, &format!("./{wrapper}")));
        }
        if !has_wrapper || machine.has_program(program) {
            choices.push(new_project(directory, program).needing(program, machine));
        }
    }
    choices
        .into_iter()
        .rev()
        .reduce(|fallback, project| Project {
            fallback: Some(Box::new(fallback)),
            ..project
        })
}

fn maven(directory: &Directory, program: &str) -> Project {
    let online = format!("{program} --batch-mode");
    let offline = format!("{online} --offline");
    let mut test = CheckCandidate::tests("test", directory, &format!("{offline} test"));
    // A failing test would otherwise stop the modules after it. The report still shows the failure.
    let run_all = format!("{offline} test -Dmaven.test.failure.ignore=true");
    test.offer_junit(directory, &run_all, "**/target/surefire-reports");

    let mut setup = format!("{online} {MAVEN_DOWNLOAD}");
    let mut formatters = Vec::new();
    if uses_spotless(directory, &["pom.xml"]) {
        // Spotless downloads its formatters when it first runs.
        setup += &format!(" && ({online} spotless:check || true)");
        formatters.push(directory.subshell_command(&format!("{offline} spotless:apply")));
    }
    let install = directory.command(&format!("{ENTER_EMPTY_MAVEN_BUILD} &&\n{setup}"));
    Project {
        setups: vec![directory.subshell_command(&setup)],
        separate_build: Some(SeparateBuild {
            install: format!("({install})"),
            build: None,
        }),
        checks: vec![test],
        formatters,
        ..Project::new(Tool::Maven, directory)
    }
}

fn gradle(directory: &Directory, program: &str) -> Project {
    let online = format!("{program} --no-daemon");
    let offline = format!("{online} --offline");
    let command = format!("{offline} --continue test");
    let mut test = CheckCandidate::tests("test", directory, &command);
    test.offer_junit(directory, &command, "**/build/test-results");

    let mut setup = format!(
        "echo '{GRADLE_DOWNLOAD_SCRIPT}' > \"$TMPDIR/download.gradle\" &&\n\
         {online} -Dorg.gradle.configuration-cache=false \
         --init-script \"$TMPDIR/download.gradle\" ropewalkDownload"
    );
    let mut formatters = Vec::new();
    if uses_spotless(directory, &GRADLE_BUILDS) {
        setup += &format!(" && ({online} spotlessCheck || true)");
        formatters.push(directory.subshell_command(&format!("{offline} spotlessApply")));
    }
    Project {
        setups: vec![directory.subshell_command(&setup)],
        checks: vec![test],
        formatters,
        ..Project::new(Tool::Gradle, directory)
    }
}

fn uses_spotless(directory: &Directory, build_files: &[&str]) -> bool {
    let mut texts = build_files.iter().filter_map(|name| directory.text(name));
    texts.any(|text| text.contains("spotless"))
}
