//! Looks up a path's attributes, reading each directory's `.gitattributes` once.

use std::collections::HashMap;

use git2::Oid;
use gix_attributes::glob::Pattern;
use gix_attributes::parse::Kind;
use gix_attributes::{Assignment, State};
use ropewalk_types::RepoPath;

use super::eol::{EolConversion, LineEnding};
use super::{Conversion, Filter};
use crate::Repository;
use crate::config::Config;
use crate::error::Result;
use crate::path::{RepoPathExt, root, rule_matches};

pub(crate) const ATTRIBUTES_FILE: &str = ".gitattributes";
const DEFAULT_MARKER_SIZE: usize = 7;
const BUILT_IN: &[u8] = b"[attr]binary -diff -merge -text\n";

type ReadFile<'a> = Box<dyn Fn(&RepoPath) -> Result<Option<Vec<u8>>> + 'a>;

/// The parsed content of one attributes file.
#[derive(Default)]
struct Rules {
    lines: Vec<(Pattern, Vec<Assignment>)>,
    macros: HashMap<String, Vec<Assignment>>,
}

impl Rules {
    /// Like git, this skips lines that are invalid.
    fn parse(text: &[u8]) -> Self {
        let mut rules = Self::default();
        for (kind, assignments, _) in gix_attributes::parse(text).flatten() {
            let Some(assignments) = assignments.map(|one| Some(one.ok()?.to_owned())).collect()
            else {
                continue;
            };
            match kind {
                Kind::Pattern(pattern) => rules.lines.push((pattern, assignments)),
                Kind::Macro(name) => {
                    rules.macros.insert(name.as_str().to_owned(), assignments);
                }
            }
        }
        rules
    }
}

/// The attributes that one path has.
#[derive(Default)]
struct PathAttributes<'a>(Vec<&'a Assignment>);

impl PathAttributes<'_> {
    fn state(&self, name: &str) -> Option<&State> {
        self.0
            .iter()
            .find(|found| found.name.as_str() == name)
            .map(|found| &found.state)
    }

    fn value(&self, name: &str) -> Option<String> {
        let state = self.state(name)?.as_ref();
        let value = state.as_bstr()?;
        (!value.is_empty()).then(|| value.to_string())
    }
}

/// The attribute rules of one tree or worktree, together with the user's own.
pub(crate) struct Attributes<'a> {
    config: &'a Config,
    read: ReadFile<'a>,
    global: Rules,
    info: Rules,
    dirs: HashMap<RepoPath, Rules>,
}

impl Repository {
    /// Returns the attributes that apply to the files of `tree`.
    pub(crate) fn attributes_of(&self, tree: Oid) -> Attributes<'_> {
        Attributes::new(&self.config, move |file| self.objects.file(tree, file))
    }
}

impl<'a> Attributes<'a> {
    /// `read` returns the content of a `.gitattributes` file, or `None` if there is none.
    pub fn new(
        config: &'a Config,
        read: impl Fn(&RepoPath) -> Result<Option<Vec<u8>>> + 'a,
    ) -> Self {
        let mut global = Rules::parse(&config.global_attributes);
        for (name, meaning) in Rules::parse(BUILT_IN).macros {
            global.macros.entry(name).or_insert(meaning);
        }
        let info = Rules::parse(&config.info_attributes);
        Self {
            config,
            read: Box::new(read),
            global,
            info,
            dirs: HashMap::new(),
        }
    }

    /// Collects the attributes of `path`. The first assignment that is found for a name wins, so
    /// the rules are read from the highest precedence to the lowest.
    fn lookup(&mut self, path: &RepoPath) -> Result<PathAttributes<'_>> {
        let dirs: Vec<_> = path.parent().self_and_ancestors().collect();
        for dir in &dirs {
            if !self.dirs.contains_key(dir) {
                let text = (self.read)(&dir.child(ATTRIBUTES_FILE))?.unwrap_or_default();
                self.dirs.insert(dir.clone(), Rules::parse(&text));
            }
        }
        let top = root();
        let in_tree = dirs.iter().map(|dir| (dir, &self.dirs[dir]));
        let by_precedence = [(&top, &self.info)]
            .into_iter()
            .chain(in_tree)
            .chain([(&top, &self.global)]);
        // Git allows macro definitions only in these files.
        let with_macros = [&self.info, &self.dirs[&top], &self.global];

        let mut found = PathAttributes::default();
        for (dir, rules) in by_precedence {
            for (pattern, assignments) in rules.lines.iter().rev() {
                if !rule_matches(pattern, dir, path, false) {
                    continue;
                }
                let mut pending: Vec<_> = assignments.iter().collect();
                while let Some(assignment) = pending.pop() {
                    let name = assignment.name.as_str();
                    if found.state(name).is_some() {
                        continue;
                    }
                    found.0.push(assignment);
                    if assignment.state == State::Set
                        && let Some(expansion) =
                            with_macros.iter().find_map(|rules| rules.macros.get(name))
                    {
                        pending.extend(expansion);
                    }
                }
            }
        }
        Ok(found)
    }

    /// Returns how the file at `path` is converted between its blob and a worktree.
    pub fn conversion(&mut self, path: &RepoPath) -> Result<Conversion> {
        let config = self.config;
        let found = self.lookup(path)?;
        let eol = line_endings(&found, config);
        if path.file_name() == ATTRIBUTES_FILE.as_bytes() {
            // Git would obey this file while converting it, and a worker may have written it. So
            // only its line endings are converted, which does not involve git.
            return Ok(Conversion {
                eol,
                ..Conversion::default()
            });
        }
        Ok(Conversion {
            eol,
            ident: found.state("ident") == Some(&State::Set),
            encoding: found.value("working-tree-encoding"),
            filter: found
                .value("filter")
                .map(|name| Filter::named(&name, config)),
        })
    }

    /// Whether the file may be merged line by line. That excludes binary and filtered files, and
    /// files with a custom merge driver, which might choose one side.
    pub fn merges_as_text(&mut self, path: &RepoPath) -> Result<bool> {
        let config = self.config;
        let found = self.lookup(path)?;
        let has_driver = |name: String| {
            name == "binary" || config.get(&format!("merge.{name}.driver")).is_some()
        };
        Ok(found.state("merge") != Some(&State::Unset)
            && !found.value("merge").is_some_and(has_driver)
            && found.value("filter").is_none())
    }

    /// Whether the path has `merge=union`, which keeps the lines of both sides.
    pub fn merges_as_union(&mut self, path: &RepoPath) -> Result<bool> {
        Ok(self
            .lookup(path)?
            .value("merge")
            .is_some_and(|driver| driver == "union"))
    }

    /// Whether the path has `linguist-generated` or `-diff`, which mark files that nobody reads.
    pub fn is_generated(&mut self, path: &RepoPath) -> Result<bool> {
        let found = self.lookup(path)?;
        Ok(found.state("linguist-generated") == Some(&State::Set)
            || found.value("linguist-generated").as_deref() == Some("true")
            || found.state("diff") == Some(&State::Unset))
    }

    /// Returns the length of a conflict marker in this file, or `None` if the file is not compared
    /// as text.
    pub fn conflict_marker_size(&mut self, path: &RepoPath) -> Result<Option<usize>> {
        let found = self.lookup(path)?;
        let from_attribute = found
            .value("conflict-marker-size")
            .and_then(|size| size.parse().ok());
        let size = from_attribute
            .filter(|size| *size > 0)
            .unwrap_or(DEFAULT_MARKER_SIZE);
        Ok((found.state("diff") != Some(&State::Unset)).then_some(size))
    }
}

/// Combines the `text`, `crlf` and `eol` attributes with `core.autocrlf` and `core.eol`, as git
/// does.
fn line_endings(found: &PathAttributes<'_>, config: &Config) -> EolConversion {
    let autocrlf = if config.is("core.autocrlf", "input") {
        Some(LineEnding::Lf)
    } else {
        config.is_true("core.autocrlf").then_some(LineEnding::Crlf)
    };
    let requested = match found.value("eol").as_deref() {
        Some("lf") => Some(LineEnding::Lf),
        Some("crlf") => Some(LineEnding::Crlf),
        _ => None,
    };
    let default_ending = if config.is("core.eol", "crlf") {
        LineEnding::Crlf
    } else {
        LineEnding::Lf
    };
    let ending = requested.or(autocrlf).unwrap_or(default_ending);
    let from_attribute = |name| match (found.state(name)?, found.value(name).as_deref()) {
        (State::Set, _) => Some(EolConversion::Text(ending)),
        (State::Unset, _) => Some(EolConversion::Untouched),
        (_, Some("auto")) => Some(EolConversion::Auto(ending)),
        (_, Some("input")) => Some(EolConversion::Text(requested.unwrap_or(LineEnding::Lf))),
        _ => None,
    };
    from_attribute("text")
        .or(from_attribute("crlf"))
        .or(requested.map(EolConversion::Text))
        .or(autocrlf.map(EolConversion::Auto))
        .unwrap_or_default()
}
