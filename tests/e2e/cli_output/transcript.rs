//! Records commands with their output, and compares the record with a snapshot.

use std::fmt::Write;
use std::fs;

use crate::harness::{CommandOutput, Project};

/// Patterns for the parts of the output that differ between runs or machines, and their
/// replacements.
const FILTERS: [(&str, &str); 12] = [
    (r"\b[0-9a-f]{64}\b", "[DIGEST]"),
    (r"\b[0-9a-f]{40}\b", "[OID]"),
    (r"\b[0-9a-f]{10}\b", "[SHORT OID]"),
    // Limits such as `timeout_ms` are the same in every run, so they stay visible.
    (
        r#"("(?:at|admitted_at|last_at|wall|duration)_ms": ?)\d+"#,
        "${1}[MS]",
    ),
    // The age and the duration in a row of `list`.
    (r" +\d+[smh] ago +(?:\d+\.\ds|\d+m\d\ds)", " [AGE] [TIME]"),
    // The time at the start of each line of the progress output and of the log.
    (r"(?m)^ *(?:\d+\.\ds|\d+m\d\ds)  ", " [TIME]  "),
    // The duration of a check.
    (r" in (?:\d+\.\ds|\d+m\d\ds)", " in [TIME]"),
    // The duration of a run.
    (r"(run \[RUN \d+\]), (?:\d+\.\ds|\d+m\d\ds)", "$1, [TIME]"),
    (r#"(isolation"?: ?"?)(?:namespaces|landlock)"#, "${1}[TIER]"),
    (r#"("ropewalk": ?\[\s*")[^"]+"#, "${1}[VERSION]"),
    // `init` chooses this from the number of cores.
    (r"(?m)^checks = \d+$", "checks = [SLOTS]"),
    // A check records this only in tiers where checks can disturb each other.
    (r#","concurrency":"undisturbed""#, ""),
];

/// The commands that a test has run in one project, each with its output and its exit code.
pub struct Transcript<'a> {
    project: &'a Project,
    text: String,
}

impl<'a> Transcript<'a> {
    pub fn new(project: &'a Project) -> Self {
        Self {
            project,
            text: String::new(),
        }
    }

    /// Runs `ropewalk` with these space-separated arguments, and records the result.
    pub fn run(&mut self, arguments: &str) -> CommandOutput {
        let words: Vec<_> = arguments.split_whitespace().collect();
        let output = self.project.ropewalk(&words);
        self.record(&words.join(" "), &output);
        output
    }

    /// Records the result of a command that the test ran by other means.
    pub fn record(&mut self, arguments: &str, output: &CommandOutput) {
        writeln!(self.text, "$ ropewalk {arguments}").unwrap();
        if !output.stderr.is_empty() {
            write!(self.text, "--- stderr\n{}", output.stderr).unwrap();
        }
        if !output.stdout.is_empty() {
            write!(self.text, "--- stdout\n{}", output.stdout).unwrap();
        }
        writeln!(self.text, "--- exit code {}\n", output.code).unwrap();
    }

    /// Records the content of a file in the checkout.
    pub fn record_file(&mut self, path: &str) {
        let content = fs::read_to_string(self.project.root().join(path)).unwrap();
        writeln!(self.text, "$ cat {path}\n{content}").unwrap();
    }

    /// Asserts that the transcript matches the file `snapshots/<name>.snap`.
    #[track_caller]
    pub fn assert_matches(self, name: &str) {
        let root = self.project.root();
        let temporary = root.parent().unwrap().to_str().unwrap();
        let mut text = self.text.replace(temporary, "[TEMP]");
        for (number, run) in (1..).zip(self.project.run_ids()) {
            text = text.replace(&run, &format!("[FULL RUN {number}]"));
            text = text.replace(&run[..8], &format!("[RUN {number}]"));
        }

        let mut settings = insta::Settings::clone_current();
        settings.set_prepend_module_to_snapshot(false);
        settings.set_omit_expression(true);
        for (pattern, replacement) in FILTERS {
            settings.add_filter(pattern, replacement);
        }
        settings.bind(|| insta::assert_snapshot!(name, text));
    }
}
