//! What stays on the disk between runs and after a crash.

use ropewalk_types::Exit;
use ropewalk_worktrees::{dead_run_ids, remove_dead_runs, remove_unused_files};

use crate::project::{Project, changed, paths, succeed};

in_every_tier! {
    a_closed_run_leaves_only_the_base_and_clean_frees_that,
    a_moved_branch_costs_only_its_change_until_that_is_large,
    runs_that_start_together_share_one_checkout,
    runs_that_take_turns_with_pooled_worktrees_never_see_each_others_edits,
    a_base_whose_commit_was_pruned_is_skipped,
    a_dead_runs_edits_survive_sweeping_and_cleaning_only_if_it_is_kept,
    a_live_run_is_neither_swept_nor_cleaned,
}

/// Counts the cached layers that contain a file of this name. Slots, which have a copy index named
/// `manifest`, are not counted.
fn copies(project: &Project, name: &str) -> usize {
    let files = project.state_files(&format!("-path '*/kept/*/tree/{name}'"));
    files
        .iter()
        .filter(|file| {
            !project
                .path("repo")
                .join(file)
                .with_file_name("../manifest")
                .exists()
        })
        .count()
}

async fn a_closed_run_leaves_only_the_base_and_clean_frees_that(project: Project) {
    project.commit("head -c 100000 /dev/zero > large");
    let run = project.open("run").await;
    let (commit, _) = run
        .change(
            &run.base,
            &["*"],
            r#"touch mine ~/mine "${TMPDIR:-/tmp}/mine""#,
        )
        .await;
    run.output_of(&commit, "true").await;
    run.finish().await;
    assert_eq!(
        project.state_files("-path '*/runs/*' -o -name mine -path '*/home/*'"),
        [""; 0]
    );
    assert!(remove_unused_files(&project.path("state"), |_| false) >= 100_000);
    assert_eq!(project.state_files("-type f"), [""; 0]);
}

async fn a_moved_branch_costs_only_its_change_until_that_is_large(project: Project) {
    project.commit("seq 100 | xargs touch; touch steady");
    project.output_of("true").await;
    for step in 1..=5 {
        project.commit(&format!("echo {step} > moving; rm {step}"));
        assert_eq!(
            project
                .output_of("git status --porcelain; cat moving; ls | wc -l")
                .await,
            format!("{step}\n{}", 102 - step)
        );
    }
    assert_eq!(copies(&project, "steady"), 1);
    project.commit("seq 100 | xargs rm -f");
    assert_eq!(project.output_of("ls").await, "moving\nsteady");
    assert_eq!(copies(&project, "steady"), 2);
}

async fn runs_that_start_together_share_one_checkout(project: Project) {
    project.commit("echo 1 > f");
    let a = project.open("a").await;
    let b = project.open("b").await;
    assert_eq!(
        tokio::join!(a.output_of(&a.base, "cat f"), b.output_of(&b.base, "cat f")),
        ("1".into(), "1".into())
    );
    // Finishing waits for background cleanup, which would remove files while `find` lists them.
    a.finish().await;
    b.finish().await;
    assert_eq!(copies(&project, "f"), 1);
}

async fn runs_that_take_turns_with_pooled_worktrees_never_see_each_others_edits(
    mut project: Project,
) {
    project.spec.setup = Some("mkdir -p deps/a; echo installed > deps/a/file".into());
    project.commit("mkdir src; echo first > src/file");
    let first = project.open("first").await;
    project.commit("echo second > src/file");
    let second = project.open("second").await;
    let script = "cat src/file deps/a/*; echo edited | tee deps/a/file > deps/a/new";
    for _ in 0..3 {
        for (run, tracked) in [(&first, "first"), (&first, "first"), (&second, "second")] {
            let seen = run.output_of(&run.base, script).await;
            assert_eq!(seen, format!("{tracked}\ninstalled"));
        }
    }
    first.finish().await;
    second.finish().await;
}

async fn a_base_whose_commit_was_pruned_is_skipped(mut project: Project) {
    project.spec.setup = Some("cp f left".into());
    project.commit("seq 20 | xargs touch; echo 1 > f");
    project.output_of("true").await;
    project.commit("rm -rf .git; git init -q; echo 2 > f");
    assert_eq!(
        project
            .output_of("git status --porcelain -uno; cat f left")
            .await,
        "2\n2"
    );
}

async fn a_dead_runs_edits_survive_sweeping_and_cleaning_only_if_it_is_kept(mut project: Project) {
    project.commit("mkdir src; touch src/a src/b go.mod");
    project.spec.setup = Some("cat go.mod > left".into());
    let state = project.path("state");
    let dead = project.open("run").await;
    let (start, _) = dead
        .change(&dead.base, &["go.mod"], "echo 1 > go.mod")
        .await;
    let worktree = dead.create("agent", &start, &["src"]).await;
    succeed(&worktree, "echo x | tee left > src/a; rm src/b").await;
    dead.repository.flush().unwrap();
    dead.worktrees.close().await;
    drop((worktree, dead));

    assert_eq!(dead_run_ids(&state), ["run"]);
    remove_unused_files(&state, |run| run == "run");
    let resumed = project.open("run").await;
    let reopen = async |name, commit| {
        resumed
            .worktrees
            .reopen(name, commit, &paths(&["src"]))
            .await
            .unwrap()
    };
    assert!(
        reopen("other", &start).await.is_none() && reopen("agent", &resumed.base).await.is_none()
    );
    let worktree = reopen("agent", &start).await.unwrap();
    assert_eq!(worktree.last_exit(), Some(Exit::SUCCESS));
    assert_eq!(changed(&worktree).await.1, "M src/a, D src/b");
    drop((worktree, resumed));

    remove_dead_runs(&state, |_| false);
    assert_eq!(dead_run_ids(&state), [""; 0]);
    assert_eq!(project.state_files("-path '*/src/a' -size +0"), [""; 0]);
}

async fn a_live_run_is_neither_swept_nor_cleaned(project: Project) {
    project.commit("echo 1 > f");
    let run = project.open("run").await;
    let worktree = run.create("agent", &run.base, &["*"]).await;
    assert_eq!(dead_run_ids(&project.path("state")), [""; 0]);
    assert_eq!(remove_unused_files(&project.path("state"), |_| false), 0);
    succeed(&worktree, "cp f g").await;
    assert_eq!(changed(&worktree).await.1, "A g");
}
