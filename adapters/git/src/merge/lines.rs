//! Merges two edits of one text file.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::ops::Range;

use bstr::ByteSlice;
use git2::{DiffOptions, FileFavor, MergeFileInput, MergeFileOptions, Patch};

use crate::error::Result;

/// Performs git's three-way merge, and returns `None` for a conflict.
///
/// Unlike in git, it is also a conflict if both sides make the same edit and that edit changes a
/// number. Two packages that each add one to a counter have not agreed on its value.
///
/// With `is_union`, the conflicting lines of both sides are kept, as with git's `merge=union`.
pub(super) fn merge(
    base: &[u8],
    ours: &[u8],
    theirs: &[u8],
    is_union: bool,
) -> Result<Option<Vec<u8>>> {
    if [base, ours, theirs].into_iter().any(is_binary) || both_change_a_number(base, ours, theirs)?
    {
        return Ok(None);
    }
    merge_as_git(base, ours, theirs, is_union)
}

/// Whether `ours` already has every edit that turns `base` into `theirs`.
pub(super) fn has_edits(base: &[u8], ours: &[u8], theirs: &[u8]) -> Result<bool> {
    let is_text = ![base, ours, theirs].into_iter().any(is_binary);
    Ok(is_text && merge_as_git(base, ours, theirs, false)?.as_deref() == Some(ours))
}

fn merge_as_git(
    base: &[u8],
    ours: &[u8],
    theirs: &[u8],
    is_union: bool,
) -> Result<Option<Vec<u8>>> {
    let [base, ours, theirs] = [base, ours, theirs].map(|content| {
        let mut input = MergeFileInput::new();
        input.content(content);
        input
    });
    let mut options = MergeFileOptions::new();
    options.favor(if is_union {
        FileFavor::Union
    } else {
        FileFavor::Normal
    });
    let merged = git2::merge_file(&base, &ours, &theirs, Some(&mut options))?;
    Ok(merged.is_automergeable().then(|| merged.content().to_vec()))
}

/// Whether the content has a NUL anywhere, which rules out merging it by lines.
pub(super) fn is_binary(content: &[u8]) -> bool {
    content.contains(&0)
}

/// Whether both sides replace a number in the same lines of `base` with the same other number.
pub(super) fn both_change_a_number(base: &[u8], ours: &[u8], theirs: &[u8]) -> Result<bool> {
    let our_hunks = hunks(base, ours)?;
    let their_hunks = hunks(base, theirs)?;
    let ours_near_theirs = our_hunks
        .iter()
        .filter(|hunk| hunk.touches_any(&their_hunks));
    let theirs_near_ours = their_hunks
        .iter()
        .filter(|hunk| hunk.touches_any(&our_hunks));
    let (removed, added) = lines_in(base, ours, ours_near_theirs);
    let (_, added_by_them) = lines_in(base, theirs, theirs_near_ours);

    let new_lines = without(&added, &removed);
    let is_shared = without(&new_lines, &added_by_them).len() < new_lines.len();
    Ok(is_shared && changes_a_number(&removed, &added))
}

/// Whether replacing the lines `removed` with the lines `added` changes a number.
///
/// Reformatting does not count, since a formatter keeps the numbers however it breaks or sorts the
/// lines. Only adding or only removing numbers does not count either, unless a line stays the same
/// except for its numbers.
fn changes_a_number(removed: &[&[u8]], added: &[&[u8]]) -> bool {
    let removed: Vec<Line> = removed.iter().copied().map(Line::new).collect();
    let added: Vec<Line> = added.iter().copied().map(Line::new).collect();
    let old_lines = without(&removed, &added);
    let new_lines = without(&added, &removed);
    let [old, new] = [&old_lines, &new_lines]
        .map(|lines| Vec::from_iter(lines.iter().flat_map(|line| &line.numbers)));
    let is_replaced = !without(&old, &new).is_empty() && !without(&new, &old).is_empty();
    let old_texts: HashSet<&[u8]> = old_lines.iter().map(|line| line.text.as_slice()).collect();
    let has_renumbered_line = || {
        new_lines
            .iter()
            .any(|line| old_texts.contains(line.text.as_slice()))
    };
    is_replaced || (old != new && has_renumbered_line())
}

/// A line, split into its numbers and the rest of its text without white space.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Line {
    text: Vec<u8>,
    numbers: Vec<Vec<u8>>,
}

impl Line {
    fn new(line: &[u8]) -> Self {
        let is_numeric = |byte: &u8| byte.is_ascii_digit() || *byte == b'.';
        let numbers = line
            .split(|byte| !is_numeric(byte))
            .filter(|word| word.iter().any(u8::is_ascii_digit));
        Self {
            text: line
                .iter()
                .copied()
                .filter(|byte| !is_numeric(byte) && !byte.is_ascii_whitespace())
                .collect(),
            numbers: numbers.map(normalize_number).collect(),
        }
    }
}

/// Drops a decimal's leading and trailing zeros, because formatters rewrite numbers such as `.5`
/// and `1.50`.
fn normalize_number(number: &[u8]) -> Vec<u8> {
    match number.split_once_str(".") {
        Some((whole, fraction)) if !fraction.contains(&b'.') => [
            whole.trim_start_with(|c| c == '0'),
            b".",
            fraction.trim_end_with(|c| c == '0'),
        ]
        .concat(),
        _ => number.to_vec(),
    }
}

/// Returns the multiset difference: each of `others` cancels one equal item of `items`.
pub(super) fn without<T: Clone + Eq + Hash>(items: &[T], others: &[T]) -> Vec<T> {
    let mut counts = HashMap::<&T, usize>::new();
    for other in others {
        *counts.entry(other).or_default() += 1;
    }
    let mut left = Vec::new();
    for item in items {
        match counts.get_mut(item) {
            Some(count @ 1..) => *count -= 1,
            _ => left.push(item.clone()),
        }
    }
    left
}

/// One edit, as ranges of lines in the old and the new text. Lines are counted from 0.
pub(super) struct Hunk {
    pub removed: Range<usize>,
    pub added: Range<usize>,
}

impl Hunk {
    /// Whether this hunk overlaps or is adjacent to any of `others`, which are the sorted hunks of
    /// another edit of the same text.
    fn touches_any(&self, others: &[Self]) -> bool {
        let next =
            others.get(others.partition_point(|other| other.removed.end < self.removed.start));
        next.is_some_and(|other| other.removed.start <= self.removed.end)
    }
}

/// Returns the edits that turn `old` into `new`, in order.
pub(super) fn hunks(old: &[u8], new: &[u8]) -> Result<Vec<Hunk>> {
    let mut options = DiffOptions::new();
    options.context_lines(0).force_text(true);
    let patch = Patch::from_buffers(old, None, new, None, Some(&mut options))?;
    // A diff counts lines from 1, and gives an empty range as the line before it.
    let range = |start: u32, count: u32| {
        let start = (start - u32::from(count > 0)) as usize;
        start..start + count as usize
    };
    let hunk = |index| {
        let (hunk, _) = patch.hunk(index)?;
        Ok(Hunk {
            removed: range(hunk.old_start(), hunk.old_lines()),
            added: range(hunk.new_start(), hunk.new_lines()),
        })
    };
    (0..patch.num_hunks()).map(hunk).collect()
}

/// Returns the lines that these hunks remove, and the lines that they add.
fn lines_in<'a, 'h>(
    old: &'a [u8],
    new: &'a [u8],
    hunks: impl Iterator<Item = &'h Hunk>,
) -> (Vec<&'a [u8]>, Vec<&'a [u8]>) {
    let old: Vec<&[u8]> = old.lines_with_terminator().collect();
    let new: Vec<&[u8]> = new.lines_with_terminator().collect();
    let mut removed = Vec::new();
    let mut added = Vec::new();
    for hunk in hunks {
        removed.extend(&old[hunk.removed.clone()]);
        added.extend(&new[hunk.added.clone()]);
    }
    (removed, added)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_same_edit_conflicts_only_if_it_changes_a_number() {
        for (old, new, conflicts) in [
            ("x=1\ny=2\n", "x = 1\ny = 2\n", false),
            (
                "from hashlib import sha256, md5\n",
                "from hashlib import md5, sha256\n",
                false,
            ),
            (
                "f(.5,1.50, 2.)\n",
                "f(\n    0.5,\n    1.5,\n    2.0,\n)\n",
                false,
            ),
            ("[1, 2,\n3, 4]\n", "[1,\n2, 3,\n4]\n", false),
            ("a = [1]\n", "a = [1, 2]\n", false),
            ("count=1\n", "count = 2\n", true),
            ("version = 1.9\n", "version = 1.10\n", true),
            ("version = 1.2.3\n", "version = 1.2.30\n", true),
            ("LAST = m0004\n", "LAST = m0005\n", true),
            ("a = 1\nb = 2\n", "a = 2\nb = 1\n", true),
            ("we have 1 test\n", "we have 2 tests\n", true),
        ] {
            let merged = merge(old.as_bytes(), new.as_bytes(), new.as_bytes(), false).unwrap();
            assert_eq!(
                merged,
                (!conflicts).then(|| new.as_bytes().to_vec()),
                "{old}"
            );
        }
    }
}
