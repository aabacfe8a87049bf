//! An in-memory stand-in for git, agents and checks. The plan's own commands script all of it.
//!
//! A tree maps places to words. A place is a file, or one line of a file as in `notes#2`.
//!
//! An agent's command lists its attempts with `|` between them, and the last attempt repeats. An
//! attempt consists of edits such as `src=fix`, and optionally `fail` to exit with 1.
//!
//! A check's command lists the cases in which the check is red, with `;` between them. A case is a
//! list of words that the tree contains, or lacks if the word starts with `!`. `@first` is true
//! only the first time on each tree. `@127` and `@timeout` say how the check ends in that case.
//!
//! The judge's command has one `CASE => LINE` on each line. Its answer is the lines whose case is
//! true of the tree, and an empty case is always true.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ropewalk_topology::gate::MergeConflict;
use ropewalk_topology::{
    Change, ChangeKind, CommitId, Digest, Exit, PathChange, RepoPath, Snapshot, TreeId,
};

/// The word at each place.
pub type Tree = BTreeMap<String, String>;

/// The stand-in for git's object database.
#[derive(Default)]
pub struct Objects(HashMap<CommitId, Tree>);

impl Objects {
    /// Stores a tree. Equal trees get the same ids.
    pub fn store(&mut self, tree: Tree) -> Snapshot {
        let name = Digest::of(format!("{tree:?}"));
        self.0.insert(CommitId::from_hex(name), tree);
        Snapshot {
            commit: CommitId::from_hex(name),
            tree: TreeId::from_hex(name),
        }
    }

    /// Returns a stored commit's tree.
    pub fn tree(&self, commit: &CommitId) -> &Tree {
        &self.0[commit]
    }

    /// Returns the files that differ between two commits.
    pub fn changes(&self, from: &CommitId, to: &CommitId) -> Vec<PathChange> {
        let files: BTreeSet<RepoPath> = self
            .edits(from, to)
            .map(|(place, _)| file_of(place))
            .collect();
        let kind = |path: &RepoPath| {
            if self.tree(from).keys().any(|place| file_of(place) == *path) {
                ChangeKind::Modified
            } else {
                ChangeKind::Added
            }
        };
        files
            .into_iter()
            .map(|path| PathChange {
                kind: kind(&path),
                path,
            })
            .collect()
    }

    /// Merges each change in turn onto the empty base, with a three-way merge.
    pub fn merge<'a>(
        &mut self,
        changes: impl Iterator<Item = &'a Change>,
    ) -> Result<Snapshot, MergeConflict> {
        let mut merged = Tree::new();
        for (index, change) in changes.enumerate() {
            for (place, word) in self.edits(&change.start, &change.snapshot.commit) {
                let found = merged.insert(place.clone(), word.clone());
                if found.as_ref() != self.tree(&change.start).get(place)
                    && found.as_ref() != Some(word)
                {
                    return Err(MergeConflict {
                        index,
                        path: file_of(place),
                    });
                }
            }
        }
        Ok(self.store(merged))
    }

    /// Returns the empty base, with these files taken from `source`.
    pub fn pick(&mut self, source: &CommitId, files: &[RepoPath]) -> Snapshot {
        let mut tree = self.tree(source).clone();
        tree.retain(|place, _| files.contains(&file_of(place)));
        self.store(tree)
    }

    fn edits(&self, from: &CommitId, to: &CommitId) -> impl Iterator<Item = (&String, &String)> {
        let from = self.tree(from);
        self.tree(to)
            .iter()
            .filter(move |(place, word)| from.get(*place) != Some(word))
    }
}

fn file_of(place: &str) -> RepoPath {
    RepoPath::from_bytes(place.split('#').next().unwrap())
}

/// Returns whether any place of the tree has this word.
pub fn holds(tree: &Tree, word: &str) -> bool {
    tree.values().any(|held| held == word)
}

/// Makes the edits of an agent's script for one attempt, which is counted from 1.
pub fn run_agent(command: &str, attempt: u32, tree: &mut Tree) -> Exit {
    let script = command.split('|').take(attempt as usize).last().unwrap();
    let edits = script
        .split_whitespace()
        .filter_map(|edit| edit.split_once('='));
    tree.extend(edits.map(|(place, word)| (place.to_owned(), word.to_owned())));
    Exit::Code(script.split_whitespace().any(|word| word == "fail").into())
}

/// Returns the answer that a judge's script gives about a tree.
pub fn run_judge(command: &str, tree: &Tree) -> String {
    let rules = command.lines().filter_map(|rule| rule.split_once("=>"));
    rules
        .filter(|(case, _)| run_check(case, tree, true) != Exit::SUCCESS)
        .map(|(_, line)| format!("{}\n", line.trim()))
        .collect()
}

/// Evaluates a check's script. `is_first` says whether this is its first execution on the tree.
pub fn run_check(command: &str, tree: &Tree, is_first: bool) -> Exit {
    let is_true = |word: &str| match word.strip_prefix('!') {
        Some(word) => !holds(tree, word),
        None if word == "@first" => is_first,
        None => word.starts_with('@') || holds(tree, word),
    };
    match command
        .split(';')
        .find(|case| case.split_whitespace().all(is_true))
    {
        None => Exit::SUCCESS,
        Some(case) if case.contains("@127") => Exit::Code(127),
        Some(case) if case.contains("@timeout") => Exit::TimedOut,
        Some(_) => Exit::Code(1),
    }
}
