//! Formats an experiment's results as one HTML page, which has no scripts and loads no other files.

use maud::{Markup, PreEscaped, html};
use ropewalk_experiment::ExperimentResults;
use ropewalk_render::html::document;
use ropewalk_topology::text;

use super::findings::{caveats, caveats_of_finished_trials, findings};
use super::plots;
use super::tables::{self, Table};

/// Returns the complete HTML document.
pub fn page(title: &str, results: &ExperimentResults) -> String {
    page_with_caveats(title, results, &caveats(results))
}

/// Returns the document for an experiment that is still running.
pub fn interim_page(title: &str, results: &ExperimentResults) -> String {
    page_with_caveats(title, results, &caveats_of_finished_trials(results))
}

fn page_with_caveats(title: &str, results: &ExperimentResults, caveats: &[String]) -> String {
    let design = &results.design;
    let sizes = [
        (results.arms.len(), "arm"),
        (design.plans.len(), "plan"),
        (design.trials as usize, "trial"),
    ];
    let head = html! {
        title { (title) " · Ropewalk" }
        style { (PreEscaped(include_str!("page.css"))) }
    };
    let body = html! {
        header {
            p.muted { "Ropewalk experiment " (format!("{:.8}", results.experiment)) }
            h1 { (title) }
            p.muted {
                (sizes.map(|(number, noun)| text::count(number, noun)).join(" × "))
                " · " (results.cost) " spent of " (results.budget_usd_micros)
            }
        }
        section.findings {
            @for finding in findings(results) { p.detail[finding.is_detail] { (finding.text) } }
            ul.muted { @for caveat in caveats { li { (caveat) } } }
        }
        div.alarm { (section(&tables::violations(results))) }
        (section(&tables::outcomes(results)))
        div.plots {
            (plots::pass_rates(results))
            (plots::wall_times(results))
            (plots::frontier(results))
            (plots::critical_path_and_work(results))
        }
        @if !results.comparisons.is_empty() {
            section { h2 { (tables::DIFFERENCES_TITLE) } (plots::differences(results)) }
        }
        (section(&tables::equal_spend(results)))
        (section(&tables::effort(results)))
        (section(&tables::candidates(results)))
        @if design.plans.len() > 1 { (section(&tables::by_plan(results))) }
        details { summary { "Every trial" } (html_table(&tables::trials(results))) }
    };
    document("default-src 'none'; style-src 'unsafe-inline'", head, body)
}

/// Renders a table under its title. Renders nothing if the table has no rows.
fn section(table: &Table) -> Markup {
    html! { @if !table.rows.is_empty() { section { h2 { (table.title) } (html_table(table)) } } }
}

fn html_table(table: &Table) -> Markup {
    html! {
        div.scroll {
            table {
                thead {
                    tr {
                        @for column in &table.columns {
                            th.figure[column.is_numeric] { (column.header) }
                        }
                    }
                }
                tbody {
                    @for row in &table.rows {
                        tr {
                            @for (cell, column) in row.iter().zip(&table.columns) {
                                td.figure[column.is_numeric] { (cell) }
                            }
                        }
                    }
                }
            }
        }
    }
}
