//! Measures the time that Ropewalk adds to its agents' own, with the sandbox and the durable log
//! enabled. The agents are shell scripts.
//!
//! `cargo bench --bench overhead` runs every case. After `--`, a word selects the cases whose names
//! contain it, and `--skip WORD` leaves those cases out.
//!
//! The repositories are created in `$TMPDIR`. The store is SQLite, unless `$ROPEWALK_DATABASE_URL`
//! names an empty PostgreSQL database. Such a database can be used for only one case.

#![expect(
    clippy::print_stdout,
    reason = "the measurements are the program's output"
)]

mod commands;
mod daemon;
mod experiments;
mod gateway;
mod images;
mod measure;
mod merge_gate;
mod plans;
mod project;
mod rebase;
mod runs;
mod tiers;
mod watching;

use clap::Parser;

use crate::plans::Shape;
use crate::runs::CacheState;

const CASES: [(&str, fn()); 21] = [
    ("cold-200", || runs::versus_script(200, CacheState::Cold)),
    ("cold-4000", || runs::versus_script(4_000, CacheState::Cold)),
    ("script-warm-40000", || {
        runs::versus_script(40_000, CacheState::Warm)
    }),
    ("script-moved-40000", || {
        runs::versus_script(40_000, CacheState::BaseMoved)
    }),
    ("landlock-installed-40000", tiers::installed_files),
    ("diamond", runs::diamond),
    ("chain", || runs::scaling(Shape::Chain)),
    ("fan", || runs::scaling(Shape::Fan)),
    ("layers", || runs::scaling(Shape::Layers)),
    ("dense", || runs::scaling(Shape::Dense)),
    ("culprits", merge_gate::suite_lengths),
    ("migration", runs::migration),
    ("rebase", rebase::clean_rebase),
    ("admission", commands::plan_validation),
    ("everyday", commands::everyday),
    ("large-repository", commands::large_repository),
    ("image", images::warm_start),
    ("gateway", gateway::call_latency),
    ("talkative-agents", watching::talkative_agents),
    ("experiment-jobs", experiments::jobs),
    ("daemon", daemon::measure_all),
];

#[derive(Parser)]
struct Arguments {
    /// Run only the cases whose names contain one of these words.
    filters: Vec<String>,
    /// Leave out the cases whose names contain this word.
    #[arg(long)]
    skip: Vec<String>,
    /// Cargo passes this flag to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let Arguments { filters, skip, .. } = Arguments::parse();
    let names = CASES.map(|(name, _)| name);
    for word in filters.iter().chain(&skip) {
        let is_known = names.iter().any(|name| name.contains(word));
        assert!(is_known, "the cases are {}", names.join(", "));
    }

    println!("Medians, with the lowest and the highest");
    for (name, run_case) in CASES {
        let matches_any = |words: &[String]| words.iter().any(|word| name.contains(word));
        let is_selected = filters.is_empty() || matches_any(&filters);
        if is_selected && !matches_any(&skip) {
            println!("{name}");
            run_case();
        }
    }
}
