//! Generates plans for property tests.

use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::plans::{check, criterion, judge, new_test, package_writing};

/// The behaviour of one package, before it has a place in a plan.
#[derive(Debug, Clone)]
struct PackageSpec {
    attempts: Vec<&'static str>,
    /// An extra edit. The file `notes` is shared and `index` is not, and `%` stands for the
    /// package's id.
    also: &'static str,
    need: Option<Index>,
    lists_suite: bool,
}

fn specs() -> impl Strategy<Value = Vec<PackageSpec>> {
    let good = select(&["%=good"][..]);
    let faulty = select(
        &[
            "%=bad",
            "%=bad",
            "%=rough",
            "%=rough",
            "%=left",
            "%=right",
            "%=good fail",
            "%=good stray=%",
        ][..],
    );
    let attempts = prop::collection::vec(prop_oneof![3 => good, 2 => faulty], 1..4);
    let also = select(&["", "", "notes#1=%", "notes#1=%", "notes#%=%", "index=%"][..]);
    let spec = (
        attempts,
        also,
        prop::option::weighted(0.3, any::<Index>()),
        prop::bool::weighted(0.15),
    )
        .prop_map(|(attempts, also, need, lists_suite)| PackageSpec {
            attempts,
            also,
            need,
            lists_suite,
        });
    prop::collection::vec(spec, 2..7)
}

/// Generates plans with failing agents, culprits, conflicts and overlaps. Most of them have a
/// test's writer and a fixer, and half of them have a judge, who rejects rough work.
pub fn plans() -> impl Strategy<Value = String> {
    let pair = prop::option::weighted(0.7, (any::<[Index; 2]>(), any::<[bool; 2]>()));
    let objections = [
        "It is rough.",
        "PACKAGES: p0, p1, tests",
        "CRITERION green: fail",
    ];
    let objection = prop::option::of(select(objections.to_vec()));
    (specs(), pair, objection, 1..5, 1..4).prop_map(|(specs, pair, objection, jobs, attempts)| {
        let mut ids: Vec<String> = (0..specs.len()).map(|index| format!("p{index}")).collect();
        let mut plan = objection.map(judge).unwrap_or_default();
        plan += &format!("[limits]\njobs = {jobs}\nattempts = {attempts}\n");
        plan += &check("suite", "bad; left right; test !fix");
        plan += &criterion("green", &["suite"]);
        if let Some(([writer, fixer], _)) = pair {
            let writer = writer.index(ids.len());
            let fixer = (writer + 1 + fixer.index(ids.len() - 1)) % ids.len();
            ids[writer] = "tests".to_owned();
            ids[fixer] = "source".to_owned();
            plan += &new_test("test !fix");
        }
        let [starts_weak, starts_wrong] = pair.map_or([false; 2], |(_, faults)| faults);
        for (index, (id, spec)) in ids.iter().zip(&specs).enumerate() {
            let attempt = |number: usize| {
                let part = match id.as_str() {
                    "tests" if number > 0 || !starts_weak => "%#2=test",
                    "source" if number > 0 || !starts_wrong => "%#2=fix",
                    _ => "",
                };
                let main = spec.attempts[number.min(spec.attempts.len() - 1)];
                format!("{main} {part} {}", spec.also).replace('%', id)
            };
            let script = (0..3).map(attempt).collect::<Vec<_>>().join("|");
            let needs = spec
                .need
                .filter(|_| index > 0)
                .map(|need| need.get(&ids[..index]));
            let checks = [
                spec.lists_suite.then_some("suite"),
                (id == "source").then_some("new"),
            ];
            let needs = Vec::from_iter(needs);
            let checks = Vec::from_iter(checks.into_iter().flatten());
            let more = format!("shares = ['notes']\nneeds = {needs:?}\nchecks = {checks:?}");
            let writes = if spec.also == "index=%" {
                vec![id.as_str(), "index"]
            } else {
                vec![id.as_str()]
            };
            plan += &package_writing(id, &writes, &script, &more);
        }
        plan
    })
}
