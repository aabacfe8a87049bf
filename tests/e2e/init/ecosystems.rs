//! `init` with real build tools and test runners, on projects that download nothing.

use super::{
    OFFLINE, active_settings, assert_tells_good_from_bad, generated_config, with_programs,
};
use crate::harness::{Project, can_run};

/// Returns the numbers of tests that ran each time the last run executed a check's `only`.
fn tests_run_by_only(project: &Project) -> Vec<String> {
    let log = project.ropewalk(&["log", "--full"]).exits(0).stdout;
    let counts = log.lines().filter_map(|line| line.split_once("with only "));
    counts.map(|(_, count)| count.to_owned()).collect()
}

#[test]
fn pytest_goes_on_after_a_failure_and_can_run_only_a_test_whose_name_looks_like_shell() {
    if !can_run("/usr/bin/python3 -c 'import pytest, ensurepip'") {
        return;
    }
    let tests = r#"
import pytest
@pytest.mark.parametrize("text", ["$(exit 1) ' \" a/b.py::c .* -k", *"abcdefghij"])
def test_small(text):
    assert len(text) == 1 or int(open("value").read()) < 3
"#;
    let project = Project::new(&[
        (".gitignore", ".venv\n__pycache__\n"),
        ("requirements.txt", ""),
        ("pytest.ini", "[pytest]\naddopts = -x"),
        ("tests/test_broken.py", "def test_broken(): assert False"),
        ("tests/test_value.py", tests),
        ("value", "1"),
    ]);
    // The virtual environment sees the machine's pytest, so pip has nothing to download.
    let python = "exec /usr/bin/python3 \"$@\" --system-site-packages --without-pip";
    let project = with_programs(project, &[("python3", python)]);
    let found = project.ropewalk(&["init", "--json"]).exits(0).json();
    assert_eq!(found["checks"][0]["tests_passed"], 11, "{found}");
    assert!(found["checks"][0]["only"].is_string(), "{found}");
    assert_tells_good_from_bad(&project);
    assert!(tests_run_by_only(&project).contains(&"1 test".to_owned()));
}

#[test]
fn a_go_suite_with_a_failing_test_stays_on_and_can_run_single_tests() {
    if !can_run("go version") {
        return;
    }
    let tests = r#"package value

import (
	"os"
	"testing"
)

func TestBroken(t *testing.T) { t.Fail() }

func TestSmall(t *testing.T) {
	t.Run("$(exit) [a|", func(t *testing.T) {
		if value, _ := os.ReadFile("value"); value[0] >= '3' {
			t.Fatal("the value is too large")
		}
	})
}
"#;
    let project = Project::new(&[
        ("go.mod", "module example.com/value\n\ngo 1.19\n"),
        ("value_test.go", tests),
        ("_examples/broken/go.mod", "not a module"),
        ("value", "1"),
    ]);
    project
        .ropewalk(&["init"])
        .exits(0)
        .prints("may go on failing: example.com/value::TestBroken")
        .prints("it can run single tests");
    assert!(active_settings(&project).contains("format = \"go fmt ./...\""));
    assert!(!generated_config(&project).contains("_examples"));
    assert_tells_good_from_bad(&project);
    project
        .ropewalk(&["log", "--full"])
        .prints(": the value is too large\n");
    assert!(tests_run_by_only(&project).contains(&"2 tests".to_owned()));
}

#[test]
fn a_cmake_project_is_configured_with_its_tests_and_checked_with_ctest() {
    if !can_run("cmake --version && make --version") {
        return;
    }
    let manifest = r#"
cmake_minimum_required(VERSION 3.21)
project(value NONE)
option(VALUE_BUILD_TESTS "Build the tests" OFF)
if(VALUE_BUILD_TESTS)
  enable_testing()
  add_test(NAME small COMMAND grep "[12]" ${CMAKE_SOURCE_DIR}/value)
endif()
"#;
    let project = Project::new(&[("CMakeLists.txt", manifest), ("value", "1")]);
    project.ropewalk(&["init"]).exits(0).prints("1 test passed");
    assert_tells_good_from_bad(&project);
}

#[test]
fn a_ruby_project_whose_bundle_cannot_be_installed_is_checked_with_the_machines_gems() {
    if !can_run("bundle --version && rake --version") {
        return;
    }
    let project = Project::new(&[
        ("Gemfile", "gem 'missing', path: 'missing'"),
        ("Rakefile", "task(:test) { ruby 'test/test_value.rb' }"),
        ("test/test_value.rb", "exit File.read('value').to_i < 3"),
        ("value", "1"),
    ]);
    project
        .ropewalk(&["init"])
        .exits(0)
        .prints("off    setup of bundler");
    assert_tells_good_from_bad(&project);
}

#[test]
fn a_ruby_suite_with_a_failing_test_stays_on_with_each_test_runner() {
    if !can_run("rake --version && rspec --version && ruby -rminitest -rtest-unit -e 'exit! 0'") {
        return;
    }
    let rakefile = "require 'rake/testtask' # 'rspec'\nRake::TestTask.new";
    let class = |library: &str, parent: &str| {
        format!(
            "require '{library}'
            class Value < {parent}
              def test_small; assert File.read('value').to_i < 3; end
              def test_broken; raise 'broken'; end
            end"
        )
    };
    let spec = "RSpec.describe('value') do
          it('is <small>') { expect(File.read('value').to_i).to be < 3 }
          it('test_broken') { raise 'broken' }
        end";
    for (path, tests) in [
        (
            "test/test_a.rb",
            &*class("minitest/autorun", "Minitest::Test"),
        ),
        (
            "test/test_a.rb",
            &*class("test/unit", "Test::Unit::TestCase"),
        ),
        ("spec/a_spec.rb", spec),
    ] {
        let project = Project::new(&[("Rakefile", rakefile), (path, tests), ("value", "1")]);
        project
            .ropewalk(&["init"])
            .exits(0)
            .prints("1 test passed")
            .prints("test_broken");
        assert_tells_good_from_bad(&project);
    }
}

#[test]
fn maven_is_set_up_once_however_the_sources_change() {
    let repository = "/usr/share/maven-repo";
    let plugins = format!("{repository}/org/apache/maven/plugins");
    if !can_run(&format!(
        "mvn --version && ls {plugins}/maven-surefire-plugin"
    )) {
        return;
    }
    // Debian's packages stand in for Maven Central.
    let central = format!("<id>central</id><url>file://{repository}</url>");
    let pom = format!(
        "<project><modelVersion>4.0.0</modelVersion>
        <groupId>shop</groupId><artifactId>shop</artifactId><version>1</version>
        <properties><maven.compiler.source>8</maven.compiler.source>
        <maven.compiler.target>8</maven.compiler.target></properties>
        <repositories><repository>{central}</repository></repositories>
        <pluginRepositories><pluginRepository>{central}</pluginRepository></pluginRepositories>
        <dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId>
        <version>4.x</version></dependency></dependencies></project>"
    );
    let test = "public class ValueTest { @org.junit.Test public void small() {
        org.junit.Assert.assertTrue(Value.value < 3); } }";
    let source = "src/main/java/Value.java";
    let project = Project::new(&[
        (".gitignore", "target\n"),
        ("pom.xml", &pom),
        (source, "class Value { static int value = 1; }"),
        ("src/test/java/ValueTest.java", test),
    ]);
    project.ropewalk(&["init"]).exits(0).prints("1 test passed");
    project.write(".git/info/exclude", "ropewalk.toml");
    let plan = format!(
        "goal = 'Break it'\nlimits.attempts = 1\n[[packages]]\nid = 'value'\nwrites = ['src']\n\
         command = 'sed -i s/1/3/ {source}'"
    );
    project.commit(&[("src/main/java/Other.java", "class Other {}")]);
    let run = project.run(&plan).exits(1).prints("check_failed");
    assert!(!run.to_string().contains("setup"), "{run}");
    assert_eq!(project.sh("find ../state -name inputs | wc -l"), "1");
}

#[test]
fn a_workspace_whose_root_script_runs_a_red_member_gets_a_report_from_every_member() {
    if !can_run("npm --version && node --test-reporter=junit -e 0") {
        return;
    }
    let member =
        |name: &str| format!(r#"{{"name": "{name}", "scripts": {{"test": "node --test"}}}}"#);
    let small = "require('node:test')('small', () => \
                 require('assert')(require('fs').readFileSync('../value') < 3))";
    let project = Project::new(&[
        OFFLINE,
        (".gitignore", "node_modules\n"),
        (
            "package.json",
            r#"{"workspaces": ["a", "b"], "scripts": {"test": "npm test --workspaces"}}"#,
        ),
        ("a/package.json", &member("a")),
        (
            "a/a.test.js",
            "require('node:test')('broken', () => { throw 1 })",
        ),
        ("b/package.json", &member("b")),
        ("b/b.test.js", small),
        ("value", "1"),
    ]);
    project
        .ropewalk(&["init"])
        .exits(0)
        .prints("may go on failing: broken");
    assert_tells_good_from_bad(&project);
}
