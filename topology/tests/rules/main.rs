//! Tests of the rules through their public interface, as examples and as properties with a fixed
//! seed.

mod approvals;
mod comparisons;
mod criteria;
mod culprit_search;
mod each;
mod gate;
mod histories;
mod junit;
mod large_plans;
mod objections;
mod paths;
mod retries;
mod second_chances;
mod steering;
mod topologies;
mod validation;
mod verdicts;
mod warnings;
