//! Commands that are given a terminal, and commands that create their own.

use std::fs::File;
use std::io::{Read, Write};

use ropewalk_sandbox::{CommandInput, PseudoTerminal};
use ropewalk_types::Exit;

use crate::fixture::{ALL_TIERS, Fixture};

/// Types `keys`, and then reads from the terminal until it has shown `expected`.
fn type_and_expect(terminal: &mut File, keys: &str, expected: &str) {
    terminal.write_all(keys.as_bytes()).unwrap();
    let mut shown = String::new();
    while !shown.contains(expected) {
        let mut byte = [0];
        let read = terminal.read_exact(&mut byte);
        assert!(read.is_ok(), "no {expected:?} in {shown:?}");
        shown.push(byte[0].into());
    }
}

#[tokio::test]
async fn an_interactive_shell_has_job_control_on_the_given_terminal() {
    for fixture in Fixture::for_tiers(ALL_TIERS) {
        let terminal = PseudoTerminal::open().unwrap();
        let mut controller = File::from(terminal.controller);
        let user = std::thread::spawn(move || {
            let job =
                "sh -c 'echo run$0 > /dev/stderr; read a; echo got$a > /dev/tty; exec cat' 1\n";
            type_and_expect(&mut controller, job, "run1");
            type_and_expect(&mut controller, "\x1a", "Stopped");
            type_and_expect(&mut controller, "fg\n", "exec cat");
            type_and_expect(&mut controller, "2\n", "got2");
            type_and_expect(&mut controller, "\x03", "prompt>");
            controller.write_all(b"exit\n").unwrap();
            controller
        });
        let mut command = fixture.command("PS1='prompt>' exec bash --norc -i");
        command.stdin = CommandInput::Terminal(terminal.subordinate);
        let output = fixture.run(command).await;
        user.join().unwrap();
        // The shell exits with the status of the job that Ctrl-C ended.
        assert_eq!(output.result.exit, Exit::Code(130), "{}", fixture.tier);
        assert_eq!(output.stdout + &output.stderr, "");
    }
}
