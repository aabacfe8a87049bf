//! Expands a `[[packages]]` table with `each` into one package for each matching file or folder.
//!
//! Such a table is first validated as a single package, the template, so that its mistakes are
//! reported whatever the base holds. The template is then replaced by its items.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::mem;

use indexmap::{IndexMap, IndexSet};
use regex::bytes::{Regex, RegexBuilder};

use super::base_commit::{BaseCommit, ContentFilter};
use super::dependencies::stated_needs;
use super::layers::SettingsLayer;
use super::toml_file::{PackageTable, Text};
use super::{Check, Item, Package, Plan, SettingsError, SettingsFile};
use crate::graph::Graph;
use crate::{CheckId, Digest, PackageId, PathError, PathSet, Pattern, RepoPath, text};

/// The most items that all tables of one plan may have together.
const MAX_ITEMS: usize = 10_000;
/// When one table with `each` needs another, all of its items need all items of the other.
const MAX_NEEDS: usize = 250_000;
/// The same limit as for an id that the user writes.
const MAX_ID_BYTES: usize = 100;
/// An id that has to be shortened keeps this much of its table's id.
const MAX_GROUP_BYTES: usize = 40;

/// The items of each table that has `each`, with the ids of their packages.
type Items = HashMap<PackageId, Vec<(PackageId, RepoPath)>>;

impl PackageTable {
    /// Returns the patterns of `each`, which are empty if the table is an ordinary package.
    pub(super) fn each_patterns(&self) -> &[Text] {
        self.each.as_ref().map_or(&[], |each| each.get_ref())
    }

    fn package_id(&self) -> PackageId {
        self.id.get_ref().as_str().into()
    }
}

impl SettingsFile {
    /// Returns a table's `writes`. A table with `each` may write its item unless it says otherwise.
    pub(super) fn writes(&self, table: &PackageTable) -> Result<PathSet, SettingsError> {
        if table.each.is_some() && table.writes.is_empty() {
            return Ok(PathSet::parse([Pattern::PLACEHOLDER]).expect("this pattern is valid"));
        }
        self.paths(&table.writes)
    }

    /// Refuses an `each` or a `containing` that could not be expanded at any base.
    pub(super) fn check_each(&self, table: &PackageTable) -> Result<(), SettingsError> {
        let fix = "list the files in `each`, as in each = [\"src/**/*.py\"]";
        match (&table.each, &table.containing) {
            (Some(each), _) if each.get_ref().is_empty() => {
                Err(self.refuse(each.span(), "`each` has no pattern", fix))
            }
            (None, Some(containing)) => {
                Err(self.refuse(containing.span(), "`containing` needs `each`", fix))
            }
            _ => self.containing(table).map(drop),
        }
    }

    /// Compiles `containing`. As in `grep`, `^` and `$` match at the start and end of each line.
    fn containing(&self, table: &PackageTable) -> Result<Option<Regex>, SettingsError> {
        let Some(typed) = &table.containing else {
            return Ok(None);
        };
        let mut builder = RegexBuilder::new(typed.get_ref());
        let compiled = builder.multi_line(true).crlf(true).build();
        compiled.map(Some).map_err(|error| {
            // The lines before the last one repeat the expression.
            let error = error.to_string();
            let problem = error.lines().last().unwrap_or_default();
            let problem = problem.trim_start_matches("error: ");
            self.refuse(
                typed.span(),
                format!("`containing` is not a valid regular expression: {problem}"),
                "write it in single quotes, and put a backslash before each of ( ) [ ] . * + ? \
                 that is plain text",
            )
        })
    }

    /// Returns the files and folders of the base that a table's `each` and `containing` match. A
    /// folder matches `containing` if any file in it does.
    fn find_items<B: BaseCommit>(
        &self,
        table: &PackageTable,
        base: &B,
    ) -> Result<BTreeSet<RepoPath>, B::Error> {
        let regex = self.containing(table)?;
        let is_match = regex.map(|regex| move |content: &[u8]| regex.is_match(content));
        let filter = is_match.as_ref().map(|is_match| is_match as ContentFilter);
        let (folders, files): (Vec<Text>, Vec<Text>) = table
            .each_patterns()
            .iter()
            .cloned()
            .partition(|pattern| pattern.get_ref().ends_with(['/', '\\']));

        let mut items = BTreeSet::new();
        if !files.is_empty() {
            items.extend(base.files(&self.paths::<Pattern, _>(&files)?, filter)?);
        }
        if !folders.is_empty() {
            let folders: PathSet = self.paths(&folders)?;
            for file in base.files(&folders.covering_dirs(), filter)? {
                let above = file.ancestors().skip(1);
                items.extend(above.filter(|folder| folders.matches_exactly(folder)));
            }
        }
        Ok(items)
    }

    fn refuse_each(&self, table: &PackageTable, cause: String, fix: &str) -> SettingsError {
        let span = table
            .each
            .as_ref()
            .map_or(table.id.span(), |each| each.span());
        self.refuse(span, cause, fix)
    }
}

impl SettingsLayer {
    /// Returns the `each` and `containing` of every table that has them. They are part of what
    /// identifies a plan, although its templates do not hold them.
    pub(super) fn item_selectors(&self) -> Vec<(&Text, &[Text], Option<&Text>)> {
        let selectors = self
            .each_tables()
            .map(|table| (&table.id, table.each_patterns(), table.containing.as_ref()));
        selectors.collect()
    }

    /// Replaces the template of each of this file's tables with the table's items at `base`.
    pub(super) fn expand_each<B: BaseCommit>(
        &self,
        plan: &mut Plan,
        base: &B,
    ) -> Result<(), B::Error> {
        let Some(first) = self.each_tables().next() else {
            return Ok(());
        };
        let items = self.items(plan, base)?;
        let mut needs = expand_needs(plan, &items).ok_or_else(|| {
            let cause = "`needs` gives the items more than 250,000 dependencies in all".to_owned();
            let fix = "put each step in a plan of its own, and merge one before you run the next";
            self.source.refuse_each(first, cause, fix)
        })?;
        let tables: HashMap<PackageId, &PackageTable> = self
            .each_tables()
            .map(|table| (table.package_id(), table))
            .collect();

        for (id, mut package) in mem::take(&mut plan.packages) {
            package.needs = needs.remove(&id).unwrap_or_default();
            match tables.get(&id) {
                Some(table) => self.add_items(plan, table, package, &items[&id])?,
                None => self.add_package(plan, first, id, package)?,
            }
        }
        if plan.packages.is_empty() {
            return Err(self.refuse_nothing_left(first).into());
        }
        plan.order_overlapping_packages();
        Ok(())
    }

    fn each_tables(&self) -> impl Iterator<Item = &PackageTable> {
        let tables = self.file.packages.iter();
        tables.filter(|table| table.each.is_some())
    }

    fn items<B: BaseCommit>(&self, plan: &Plan, base: &B) -> Result<Items, B::Error> {
        let protection = plan.protection();
        let mut items = Items::new();
        let mut total = 0;
        for table in self.each_tables() {
            let refuse = |cause, fix| Err(self.source.refuse_each(table, cause, fix).into());
            let group = table.package_id();
            if let Some(check) = plan.written_by(&group).next() {
                let cause = format!("package {group} has `each`, so it cannot write check {check}");
                return refuse(cause, "name a package without `each` in `written_by`");
            }
            let mut paths = self.source.find_items(table, base)?;
            // A package that may write only a protected item could never pass.
            if table.writes.is_empty() {
                paths.retain(|path| !protection.contains(path));
            }
            total += paths.len();
            if total > MAX_ITEMS {
                let cause = format!("`each` gives {total} items, and a plan may have 10,000");
                let fix = "narrow `each` or `containing`, and run the plan for one part at a time";
                return refuse(cause, fix);
            }
            let is_not_text = |path: &&RepoPath| str::from_utf8(path.as_bytes()).is_err();
            if let Some(path) = paths.iter().find(is_not_text) {
                let cause = format!("`each` matches {path:?}, whose name is not valid UTF-8");
                return refuse(cause, "rename it, or narrow `each`");
            }
            let with_ids = paths.into_iter().map(|path| (item_id(&group, &path), path));
            items.insert(group.clone(), with_ids.collect());
        }
        Ok(items)
    }

    /// Adds a package for each item, and gives each its own copy of the template's `check`.
    fn add_items(
        &self,
        plan: &mut Plan,
        table: &PackageTable,
        mut template: Package,
        items: &[(PackageId, RepoPath)],
    ) -> Result<(), SettingsError> {
        let group = table.package_id();
        let is_own = |id: &mut CheckId| plan.checks[&*id].owner.as_ref() == Some(&group);
        let own_check = template.checks.pop_if(is_own);
        let own_check = own_check.and_then(|id| plan.checks.shift_remove(&id));
        if items.is_empty() {
            plan.unmatched.push(group.clone());
        }
        for (id, path) in items {
            let item = Item {
                group: group.clone(),
                path: path.clone(),
            };
            let package = template.for_item(item).map_err(|error| {
                let cause = error.to_string();
                self.source.refuse_each(table, cause, error.hint)
            })?;
            self.add_package(plan, table, id.clone(), package)?;
            if let Some(check) = &own_check {
                let check = Check {
                    item: Some(path.clone()),
                    ..check.clone()
                };
                plan.add_own_check(id, check);
            }
        }
        Ok(())
    }

    fn add_package(
        &self,
        plan: &mut Plan,
        table: &PackageTable,
        id: PackageId,
        package: Package,
    ) -> Result<(), SettingsError> {
        if plan.packages.insert(id.clone(), package).is_some() {
            let cause = format!("an item of `each` gets the id {id}, which another package has");
            let fix = "give the other package a different id";
            return Err(self.source.refuse_each(table, cause, fix));
        }
        Ok(())
    }

    fn refuse_nothing_left(&self, table: &PackageTable) -> SettingsError {
        let patterns = text::list(table.each_patterns().iter().map(Text::get_ref), 5);
        let mut cause = format!("nothing is left to do: nothing at the base matches {patterns}");
        if let Some(containing) = &table.containing {
            cause += &format!(" and contains `{}`", containing.get_ref());
        }
        let fix = "if you expected more work, correct `each` or `containing`; files that are \
                   uncommitted, or in `protect` or `forbid`, do not count";
        self.source.refuse_each(table, cause, fix)
    }
}

impl Plan {
    /// Returns the ids of the packages that came from each table with `each`, by the table's id.
    pub fn item_groups(&self) -> IndexMap<&PackageId, Vec<&PackageId>> {
        let mut groups: IndexMap<_, Vec<_>> = IndexMap::new();
        for (id, package) in &self.packages {
            if let Some(item) = &package.item {
                groups.entry(&item.group).or_default().push(id);
            }
        }
        groups
    }

    /// Returns the checks, with only the first copy of a `check` that was copied for each item.
    pub fn distinct_checks(&self) -> impl Iterator<Item = (&CheckId, &Check)> {
        let mut seen = HashSet::new();
        let checks = self.checks.iter();
        checks.filter(move |(_, check)| self.group_of(check).is_none_or(|group| seen.insert(group)))
    }

    /// Returns the id of the table with `each` that this check was copied from, if there is one.
    pub fn group_of(&self, check: &Check) -> Option<&PackageId> {
        let owner = self.packages.get(check.owner.as_ref()?)?;
        Some(&owner.item.as_ref()?.group)
    }
}

impl Package {
    /// Returns this template with the item's path in place of `{path}`.
    fn for_item(&self, item: Item) -> Result<Self, PathError> {
        let path = item.path.to_text();
        let fill_patterns = |set: &PathSet| -> Result<PathSet, PathError> {
            let patterns = set.patterns().iter();
            patterns.map(|pattern| pattern.with_path(&path)).collect()
        };
        // A line break in a name must not start a new line of a prompt or a commit message.
        let one_line = text::escape_unprintable(&path);
        let fill_text = |text: &String| text.replace(Pattern::PLACEHOLDER, &one_line);
        Ok(Self {
            task: fill_text(&self.task),
            message: self.message.as_ref().map(fill_text),
            writes: fill_patterns(&self.writes)?,
            shares: fill_patterns(&self.shares)?,
            item: Some(item.clone()),
            ..self.clone()
        })
    }
}

impl Item {
    /// Returns the name and value of the environment variable that gives a command an item's path.
    /// A path that starts with `-` gets `./` before it, so that no program takes it for an option.
    pub fn variable(path: &RepoPath) -> (String, String) {
        let is_like_option = path.as_bytes().starts_with(b"-");
        let prefix = if is_like_option { "./" } else { "" };
        let value = format!("{prefix}{}", path.to_text());
        ("ROPEWALK_ITEM".to_owned(), value)
    }
}

/// Returns the `needs` of each package and template, with items in place of the templates that they
/// name. A template without items passes its own needs on. Returns `None` if there are too many.
fn expand_needs(plan: &Plan, items: &Items) -> Option<HashMap<PackageId, Vec<PackageId>>> {
    let graph =
        Graph::new(plan.packages.len(), stated_needs(&plan.packages)).expect("cycles were refused");
    let mut expanded: HashMap<PackageId, Vec<PackageId>> = HashMap::new();
    let mut total = 0;
    for &index in graph.order() {
        let id = plan.id_at(index);
        let mut needs = IndexSet::new();
        for need in &plan.packages[index].needs {
            match items.get(need).map(Vec::as_slice) {
                None => needs.extend([need.clone()]),
                Some([]) => needs.extend(expanded[need].iter().cloned()),
                Some(items) => needs.extend(items.iter().map(|(id, _)| id.clone())),
            }
        }
        total += needs.len() * items.get(id).map_or(1, |items| items.len().max(1));
        if total > MAX_NEEDS {
            return None;
        }
        expanded.insert(id.clone(), needs.into_iter().collect());
    }
    Some(expanded)
}

/// Returns the id of an item's package, such as `port:src:cache.py` for `src/cache.py`.
///
/// The id depends on no other item, so it is the same in every run. If the path has to be shortened
/// or has a character that an id may not have, a hash of the path keeps the id unique.
fn item_id(group: &PackageId, path: &RepoPath) -> PackageId {
    let is_kept = |c: char| c.is_alphanumeric() || "-_.".contains(c);
    let path_text = path.to_text();
    let replace = |c| match c {
        '/' => ':',
        c if is_kept(c) => c,
        _ => '_',
    };
    let readable: String = path_text.chars().map(replace).collect();
    let id = format!("{group}:{readable}");
    if id.len() <= MAX_ID_BYTES && path_text.chars().all(|c| c == '/' || is_kept(c)) {
        return id.as_str().into();
    }
    let group = group.as_str();
    let hash = format!(
        "-{:.8}",
        Digest::of_parts([group.as_bytes(), path.as_bytes()])
    );
    let group = &group[..group.floor_char_boundary(MAX_GROUP_BYTES)];
    let bytes_left = MAX_ID_BYTES - group.len() - ":".len() - hash.len();
    let end_of_path =
        &readable[readable.ceil_char_boundary(readable.len().saturating_sub(bytes_left))..];
    format!("{group}:{end_of_path}{hash}").as_str().into()
}
