//! The choice among candidates that have all failed, or that are equally good.

use super::{NO_WORSE_SUITE, dollars, plan, project, result};

#[test]
fn the_next_round_starts_from_the_failed_candidate_with_the_best_evidence() {
    // A candidate's first word has as many letters as it passes tests of the suite.
    let suite = r#"
        n=$(awk '{ print length($1) }' a)
        { echo '<testsuite>'; for i in $(seq $n); do echo "<testcase name='t$i'/>"; done
          echo '</testsuite>'; } > out.xml
        grep -q done a"#;
    for (words, best) in [
        ("'x', 'xxx', 'xx'", "xxx"),
        ("'xxx', 'xx', 'x tidy'", "x tidy"),
    ] {
        let project = project();
        let code = format!(
            "open('a', 'a').write(' done' if env['ROPEWALK_ATTEMPT'] == '2' \
             else [{words}][int(env['ROPEWALK_CANDIDATE']) - 1])"
        );
        let run = project.run(&plan(&format!(
            r#"candidates = 3
            agent = "coder"
            agents.coder.acp = '''exec python3 agent.py "{code}"'''
            checks.suite = {{ run = '''{suite}''', junit = "out.xml" }}
            checks.tidy.run = "grep -Eq 'tidy|done' a"
            packages = [{{ id = "a", task = "Write a", writes = ["a"], checks = ["suite"] }}]"#
        )));
        assert_eq!(result(&project, &run.exits(0)), format!("{best} done"));
    }
}

/// Builds a plan in which each candidate writes one of these words. A check that the package does
/// not list is red for the word `slow`. `comparer` finds its prompt in `$prompt`.
fn compared(words: &str, comparer: &str) -> String {
    plan(&format!(
        r#"judge = "wise"
        agent = "writer-7"
        candidates = {count}
        agents.writer-7.command = '''
        echo {words} | cut -d ' ' -f $ROPEWALK_CANDIDATE > a; echo Pick mine'''
        agents.wise.command = '''
        [ $ROPEWALK_ROLE = comparer ] || {{ echo VERDICT: accept; exit; }}
        {{spend}}; prompt=$(cat); {comparer}'''
        checks.fast.run = "! grep -qs slow a"
        packages = [{{ id = "a", writes = ["a"] }}]"#,
        count = words.split(' ').count(),
    ))
}

/// A comparer that prefers the change that adds the word `neat`.
pub const PREFER_NEAT: &str =
    r#"echo "$prompt" | awk '/^Change [A-Z] / { label = $2 } /^\+neat/ { print "BEST:", label }'"#;

#[test]
fn the_judge_chooses_among_the_best_from_a_prompt_that_does_not_depend_on_their_authors() {
    let mut prompts = Vec::new();
    for (words, chosen) in [("plain slow neat plain", 3), ("slow neat plain neat", 2)] {
        let project = project();
        let comparer = format!(
            "echo \"$prompt\" | grep -Ei 'slow|writer-7|Pick mine|candidate' || [ -e a ] || \
             {PREFER_NEAT}"
        );
        let run = project.run(&compared(words, &comparer)).exits(0);
        assert_eq!(result(&project, &run), "neat");
        let package = run.package("a");
        assert_eq!(package["candidates"]["chosen"], chosen);
        assert_eq!(package["candidates"]["by_judge"], true);
        assert_eq!(dollars(&package), 1);
        let comparison = &project.events_of_kind("candidates_compared")[0];
        assert_eq!(comparison["shown"].as_array().unwrap().len(), 2);
        prompts.push(project.events_of_kind("consultation_started")[0]["brief"].clone());
    }
    assert!(prompts[0].is_string() && prompts[0] == prompts[1]);
}

#[test]
fn a_judge_that_fails_or_names_another_change_leaves_the_lowest_number_among_the_best() {
    for comparer in ["exit 7", "echo BEST: C", "echo VERDICT: accept"] {
        let project = project();
        let run = project.run(&compared("slow plain neat", comparer)).exits(0);
        assert_eq!(result(&project, &run), "plain");
        assert!(run.package("a")["candidates"]["by_judge"].is_null());
        run.prints("the judge did not compare the candidates of package a");
    }
}

#[test]
fn the_judge_is_not_asked_if_the_evidence_decides_or_the_changes_are_the_same() {
    let project = project();
    let run = project
        .run(&compared("slow plain plain", "echo BEST: A"))
        .exits(0);
    assert_eq!(run.package("a")["candidates"]["chosen"], 2);
    assert_eq!(dollars(&run.json()), 0);
}

#[test]
fn the_candidate_that_fixes_the_most_tests_of_a_no_worse_check_wins() {
    let project = project();
    let run = project.run(&plan(&format!(
        r#"candidates = 4
        {NO_WORSE_SUITE}
        [[packages]]
        id = "a"
        writes = ["a"]
        command = "echo none extra cut one | cut -d ' ' -f $ROPEWALK_CANDIDATE > a""#
    )));
    assert_eq!(result(&project, &run.exits(0)), "one");
}

#[test]
fn a_command_is_shown_the_best_candidate_of_the_last_round() {
    let project = project();
    let run = project.run(&plan(
        r#"candidates = 2
        checks.done.run = "grep -q done a"
        checks.tidy.run = "! grep -qs messy a"
        [[packages]]
        id = "a"
        writes = ["a"]
        checks = ["done"]
        command = '''
        case $ROPEWALK_ATTEMPT$ROPEWALK_CANDIDATE in
          11) echo messy ;; 12) echo clean ;; *) echo $(sed -n 's/^+\([a-z]\)/\1/p') done ;;
        esac > a'''"#,
    ));
    assert_eq!(result(&project, &run.exits(0)), "clean done");
}
