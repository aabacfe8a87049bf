//! The expansion of `each`, for any file names and at the plan's limits.

use std::collections::{BTreeSet, HashSet};

use ropewalk_simulator::plans::source;
use ropewalk_topology::{
    Allowlist, BaseCommit, ContentFilter, LayeredPlan, PathSet, Plan, RepoPath, SettingsError,
    SettingsFile, SettingsLayer, SettingsOrigin,
};

const PORT: &str = "goal = 'Port'\n[[packages]]\nid = 'port'\neach = ['**']\ncommand = 'true'\n";

/// A base commit whose files are all empty.
struct Files(Vec<RepoPath>);

impl BaseCommit for Files {
    type Error = SettingsError;

    fn has_any(&self, paths: &PathSet) -> Result<bool, SettingsError> {
        Ok(self.0.iter().any(|file| paths.contains(file)))
    }

    fn files(
        &self,
        paths: &PathSet,
        filter: Option<ContentFilter>,
    ) -> Result<Vec<RepoPath>, SettingsError> {
        let is_wanted =
            |file: &&RepoPath| paths.contains(file) && filter.is_none_or(|filter| filter(b""));
        Ok(self.0.iter().filter(is_wanted).cloned().collect())
    }

    fn tracks(&self, _: &SettingsFile) -> Result<bool, SettingsError> {
        Ok(false)
    }
}

fn draft(text: &str) -> LayeredPlan {
    let layer = SettingsLayer::parse(source("plan.toml", text, SettingsOrigin::User)).unwrap();
    LayeredPlan::stacked(&[], &layer, &[]).unwrap()
}

fn expand<N: Into<Vec<u8>>>(
    text: &str,
    names: impl IntoIterator<Item = N>,
) -> Result<Plan, SettingsError> {
    draft(text).validate(&Files(
        names.into_iter().map(RepoPath::from_bytes).collect(),
    ))
}

fn numbered(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|number| format!("src/{number:05}.py"))
}

/// Makes a path from pieces that have a meaning in a pattern, in a shell or in an id.
fn awkward_name(random: &mut fastrand::Rng) -> String {
    let long = "é".repeat(40);
    let pieces = [
        "a", "b", "/a", "*", "?", "{a,b}", "{path}", "\\", ":", "_", " ", "\n", "$(", &long,
    ];
    let middle = (0..random.usize(..5)).map(|_| pieces[random.usize(..pieces.len())]);
    format!("f{}.py", middle.collect::<String>())
}

#[test]
fn each_item_gets_a_valid_stable_id_and_may_write_only_its_own_paths() {
    let text = format!("{PORT}writes = ['{{path}}', 'tests/{{path}}.{{in,out}}']");
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let names: BTreeSet<String> = (0..40).map(|_| awkward_name(&mut random)).collect();
        let plan = expand(&text, names.clone()).unwrap();
        assert_eq!((plan.packages.len(), plan.overlaps.len()), (names.len(), 0));
        let stored: Plan = serde_json::from_slice(&serde_json::to_vec(&plan).unwrap()).unwrap();
        assert_eq!(stored, plan);

        for (id, own) in stored.packages.keys().zip(&names) {
            let as_written =
                format!("goal = 'x'\n[[packages]]\nid = '{id}'\nwrites = ['a']\ncommand = 'true'");
            assert!(draft(&as_written).validate(&Files(Vec::new())).is_ok());
            assert_eq!(expand(&text, [own.clone()]).unwrap().id_at(0), id);
            let allowlist = Allowlist::new(&stored, id, &[]);
            for name in &names {
                for path in [name.clone(), format!("tests/{name}.out")] {
                    let is_allowed = allowlist.allows(&RepoPath::from_bytes(path));
                    assert_eq!(is_allowed, name == own, "{own:?} and {name:?}");
                }
            }
        }
    }
}

#[test]
fn a_plan_has_up_to_ten_thousand_items() {
    let plan = expand(PORT, numbered(10_000)).unwrap();
    assert_eq!(plan.id_at(9_999).as_str(), "port:src:09999.py");
    let refusal = expand(PORT, numbered(10_001)).unwrap_err();
    assert!(refusal.cause.contains("a plan may have 10,000"));
}

#[test]
fn tables_that_need_each_other_have_a_limit_too() {
    let text = format!(
        "{PORT}[[packages]]\nid = 'next'\neach = ['**']\nneeds = ['port']\ncommand = 'true'"
    );
    let plan = expand(&text, numbered(3)).unwrap();
    assert_eq!(plan.packages["next:src:00000.py"].needs.len(), 3);
    let refusal = expand(&text, numbered(501)).unwrap_err();
    assert!(refusal.cause.contains("250,000 dependencies"));
}

#[test]
fn a_table_without_items_passes_its_needs_on() {
    let text = format!(
        "{PORT}needs = ['first']\n\
         [[packages]]\nid = 'last'\nneeds = ['port']\nwrites = ['l']\ncommand = 'true'\n\
         [[packages]]\nid = 'first'\nwrites = ['f']\ncommand = 'true'"
    );
    let plan = expand(&text, numbered(0)).unwrap();
    assert_eq!(plan.packages["last"].needs, ["first".into()]);
}

#[test]
fn a_name_that_is_not_text_and_an_id_that_is_taken_are_refused() {
    let refusal = expand(PORT, [b"caf\xe9".as_slice()]).unwrap_err();
    assert!(refusal.cause.contains("not valid UTF-8"));
    let text = format!("{PORT}[[packages]]\nid = 'port:a'\nwrites = ['b']\ncommand = 'true'");
    let refusal = expand(&text, ["a"]).unwrap_err();
    assert!(refusal.cause.contains("which another package has"));
}

#[test]
fn plans_that_select_other_items_have_other_digests() {
    let texts = [
        PORT.to_owned(),
        PORT.replace("**", "*"),
        format!("{PORT}containing = 'a'"),
    ];
    let digests: HashSet<_> = texts.iter().map(|text| draft(text).digest()).collect();
    assert_eq!(digests.len(), 3);
}

#[test]
fn a_sample_has_its_size_even_if_the_items_take_turns() {
    let sample = |text: &str| {
        let plan = expand(text, numbered(10)).unwrap();
        let ids = plan.choose_sample(2).unwrap();
        ids.iter().map(|id| plan.index_of(id)).collect::<Vec<_>>()
    };
    assert_eq!(sample(PORT), [2, 7]);
    assert_eq!(
        sample(&format!("{PORT}writes = ['{{path}}', 'index']")),
        [0, 1]
    );
}
