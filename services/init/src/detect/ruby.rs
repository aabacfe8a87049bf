//! Recognizes Ruby projects, which are tested with RSpec, Rails or Rake.

use super::JUNIT_REPORT;
use crate::files::{Directory, split_path};
use crate::machine::Machine;
use crate::project::{CheckCandidate, Project, Tool};

/// The machine's own gem directory is read-only in the sandbox.
const SET_GEM_PATH: &str = "bundle config set --global path vendor/bundle";

/// A script that makes the test runners write reports. `RUBYOPT` loads it into every Ruby process.
/// It goes into the check between single quotes, so it must not contain one.
const REPORT_SCRIPT: &str = include_str!("ruby_report.rb");

/// If the bundle cannot be installed, the tests are tried with the gems that the machine has.
pub(super) fn detect(directory: &Directory, machine: &dyn Machine) -> Option<Project> {
    if directory.ancestor_has_any(&["Gemfile"]) && !directory.has("Gemfile.lock") {
        return None;
    }
    let without_bundler = test_check(directory, "").map(|test| Project {
        checks: vec![test],
        ..Project::new(Tool::Ruby, directory)
    });
    if !directory.has("Gemfile") {
        return without_bundler.filter(|_| directory.has("Rakefile"));
    }

    let install = if directory.has("Gemfile.lock") {
        "BUNDLE_FROZEN=true bundle install"
    } else {
        "bundle install"
    };
    let mut checks = Vec::from_iter(test_check(directory, "bundle exec "));
    let mut formatters = Vec::new();
    let style = if uses_gem(directory, "standard") {
        Some(("standardrb", "--fix"))
    } else if directory.has(".rubocop.yml") {
        Some(("rubocop", "--fix-layout"))
    } else {
        None
    };
    if let Some((program, fix)) = style {
        let command = format!("bundle exec {program}");
        checks.push(CheckCandidate::new("lint", directory, &command));
        formatters.push(directory.subshell_command(&format!("{command} {fix}")));
    }
    let project = Project {
        setups: vec![directory.subshell_command(&format!("{SET_GEM_PATH} && {install}"))],
        checks,
        formatters,
        fallback: without_bundler.map(Box::new),
        ..Project::new(Tool::Bundler, directory)
    };
    Some(project.needing("bundle", machine))
}

/// `launcher` is put in front of the test runner's name.
fn test_check(directory: &Directory, launcher: &str) -> Option<CheckCandidate> {
    let has_file = |is_wanted: fn(&str) -> bool| {
        let mut names = directory.descendants().map(|(path, _)| split_path(path).1);
        names.any(is_wanted)
    };
    if has_file(|name| name.ends_with("_spec.rb")) && uses_gem(directory, "rspec") {
        let command = format!("{launcher}rspec");
        let mut test = CheckCandidate::tests("test", directory, &command);
        if uses_gem(directory, "rspec_junit_formatter") {
            let with_junit = format!(
                "{command} --format progress --format RspecJunitFormatter --out {JUNIT_REPORT}"
            );
            test.offer_junit(directory, &with_junit, JUNIT_REPORT);
        } else {
            offer_report_script(&mut test, directory, &command);
        }
        return Some(test);
    }
    if !has_file(|name| name.ends_with(".rb")) {
        return None;
    }
    let command = if directory.has("bin/rails") {
        "bin/rails test".to_owned()
    } else if directory.has("Rakefile") {
        format!("{launcher}rake test")
    } else {
        return None;
    };
    let mut test = CheckCandidate::tests("test", directory, &command);
    offer_report_script(&mut test, directory, &command);
    Some(test)
}

fn offer_report_script(test: &mut CheckCandidate, directory: &Directory, command: &str) {
    let with_report = format!(
        "echo '{REPORT_SCRIPT}' > \"$TMPDIR/report.rb\" &&\n\
         ROPEWALK_REPORTS=$PWD RUBYOPT=\"-r$TMPDIR/report.rb\" {command}"
    );
    test.offer_junit(directory, &with_report, "ropewalk-junit-*.xml");
}

/// Whether the `Gemfile`, the `Rakefile` or a gemspec quotes a name that starts with `gem`.
fn uses_gem(directory: &Directory, gem: &str) -> bool {
    let quoted = [format!("\"{gem}"), format!("'{gem}")];
    directory
        .file_names()
        .filter(|name| matches!(*name, "Gemfile" | "Rakefile") || name.ends_with(".gemspec"))
        .filter_map(|name| directory.text(name))
        .any(|text| quoted.iter().any(|name| text.contains(name)))
}
