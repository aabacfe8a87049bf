//! Decides which run an open pull request needs next.

use std::collections::BTreeSet;

use ropewalk_store::IntakeSettings;
use ropewalk_topology::Usd;

use crate::record::{Feedback, FollowedPullRequest, Purpose};

/// Who made the commits on a pull request's branch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BranchAuthors {
    /// Ropewalk made them all.
    Ropewalk,
    /// The last commit is a run's result, which builds on a person's commits.
    RopewalkAfterPerson,
    /// The last commit is a person's.
    Person,
}

/// The present state of a pull request.
#[derive(Debug, Clone)]
pub struct PullRequestFacts {
    pub head_commit: String,
    pub authors: BranchAuthors,
    pub has_conflict: bool,
    /// The maintainers' reviews that request changes, and the failed checks of the last commit.
    pub requests: BTreeSet<Feedback>,
}

/// What to do about a pull request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum NextStep {
    Start(Round),
    /// No run is to start. A person has something to do if there is an obstacle.
    Wait(Option<Obstacle>),
}

/// A run that is to start.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Round {
    pub purpose: Purpose,
    pub feedback: BTreeSet<Feedback>,
    pub budget: Usd,
}

impl Round {
    /// A person's push is no failure of Ropewalk's, so taking it in uses up no round.
    pub fn counts_against_cap(&self) -> bool {
        self.purpose != Purpose::IncludePushedCommits
    }
}

/// Why a pull request needs a person.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Obstacle {
    RoundsUsed(u32),
    MoneySpent(Usd),
    /// A rebase would remove a person's commits from the branch.
    ConflictWithPushedCommits,
    /// A risk class bounds only what a run adds to its base, so its runs cannot start from a
    /// person's commit that has Ropewalk's earlier work under it.
    PushedCommitsInRiskClass,
    /// A run has tried to deal with some feedback, which is still there.
    Unresolved,
}

/// Chooses the next step. `followed` must include every run that has ended.
pub fn next_step(
    followed: &FollowedPullRequest,
    facts: &PullRequestFacts,
    settings: &IntakeSettings,
) -> NextStep {
    let Some((purpose, feedback)) = needed_run(followed, facts) else {
        return NextStep::Wait(obstacle(followed, facts));
    };
    let remaining = settings.usd.saturating_sub(followed.spent);
    if followed.rounds >= settings.rounds {
        NextStep::Wait(Some(Obstacle::RoundsUsed(settings.rounds)))
    } else if remaining == Usd::ZERO {
        NextStep::Wait(Some(Obstacle::MoneySpent(settings.usd)))
    } else {
        NextStep::Start(Round {
            purpose,
            feedback,
            budget: remaining.min(followed.run_budget),
        })
    }
}

/// A conflict comes first, because a forge may not run CI on a branch that cannot be merged.
fn needed_run(
    followed: &FollowedPullRequest,
    facts: &PullRequestFacts,
) -> Option<(Purpose, BTreeSet<Feedback>)> {
    let is_new =
        |item: &Feedback| !followed.handled.contains(item) && !followed.failed.contains(item);
    let conflict = Feedback::Conflict(facts.head_commit.clone());
    if facts.has_conflict && facts.authors == BranchAuthors::Ropewalk && is_new(&conflict) {
        return Some((Purpose::ResolveConflict, [conflict].into()));
    }
    let mut requests = facts.requests.clone();
    requests.retain(is_new);
    if requests.is_empty() {
        return None;
    }
    if facts.authors != BranchAuthors::Person {
        return Some((Purpose::Revise, requests));
    }
    let pushed = Feedback::PushedCommit(facts.head_commit.clone());
    is_new(&pushed).then(|| (Purpose::IncludePushedCommits, [pushed].into()))
}

fn obstacle(followed: &FollowedPullRequest, facts: &PullRequestFacts) -> Option<Obstacle> {
    if facts.has_conflict && facts.authors != BranchAuthors::Ropewalk {
        return Some(Obstacle::ConflictWithPushedCommits);
    }
    // A review goes on requesting changes until its author has looked again.
    let awaits_reviewer =
        |item: &Feedback| matches!(item, Feedback::Review(_)) && followed.handled.contains(item);
    let is_unresolved = facts.has_conflict || !facts.requests.iter().all(awaits_reviewer);
    is_unresolved.then_some(Obstacle::Unresolved)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn dollars(count: u64) -> Usd {
        Usd::from_micros(count * 1_000_000)
    }

    fn facts() -> impl Strategy<Value = PullRequestFacts> {
        let authors = prop::sample::select(vec![
            BranchAuthors::Ropewalk,
            BranchAuthors::RopewalkAfterPerson,
            BranchAuthors::Person,
        ]);
        let reviews = prop::collection::btree_set((0..12_u64).prop_map(Feedback::Review), 0..3);
        ("[a-f]", authors, any::<bool>(), reviews).prop_map(
            |(head_commit, authors, has_conflict, requests)| PullRequestFacts {
                head_commit,
                authors,
                has_conflict,
                requests,
            },
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        /// Each step has the state of the pull request, and the cost and the outcome of any run.
        #[test]
        fn no_history_passes_a_cap_repeats_feedback_or_drops_a_persons_commit(
            steps in prop::collection::vec((facts(), 0..9_u64, any::<bool>()), 0..40),
        ) {
            let settings = IntakeSettings::default();
            let mut followed = FollowedPullRequest {
                number: 1,
                url: String::new(),
                result: "run".into(),
                run_budget: dollars(8),
                rounds: 0,
                spent: Usd::ZERO,
                handled: BTreeSet::new(),
                failed: BTreeSet::new(),
            };
            let mut tried = BTreeSet::new();
            for (facts, cost, succeeds) in steps {
                let round = match next_step(&followed, &facts, &settings) {
                    NextStep::Start(round) => round,
                    NextStep::Wait(Some(_)) => continue,
                    NextStep::Wait(None) => {
                        prop_assert!(!facts.has_conflict);
                        prop_assert!(facts.requests.is_subset(&followed.handled));
                        continue;
                    }
                };
                match round.purpose {
                    Purpose::ResolveConflict => {
                        prop_assert_eq!(facts.authors, BranchAuthors::Ropewalk);
                    }
                    Purpose::Revise => prop_assert_ne!(facts.authors, BranchAuthors::Person),
                    _ => prop_assert_eq!(facts.authors, BranchAuthors::Person),
                }
                prop_assert!(round.feedback.is_disjoint(&tried));
                prop_assert!(Usd::ZERO < round.budget && round.budget <= followed.run_budget);
                followed.rounds += u32::from(round.counts_against_cap());
                followed.spent += dollars(cost).min(round.budget);
                prop_assert!(followed.rounds <= settings.rounds && followed.spent <= settings.usd);
                tried.extend(round.feedback.clone());
                if succeeds {
                    followed.handled.extend(round.feedback);
                } else {
                    followed.failed.extend(round.feedback);
                }
            }
        }
    }
}
