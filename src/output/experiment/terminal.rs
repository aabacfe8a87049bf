//! Formats an experiment's results as aligned text.

use std::fmt::Write;

use console::{Alignment, measure_text_width, pad_str, style};
use ropewalk_experiment::ExperimentResults;
use ropewalk_render::escape_line;

use super::findings::{caveats, findings};
use super::tables::{self, Table};

/// With more plans than this, the results for each plan are only in the HTML page and the JSON.
const MAX_PLANS_SHOWN: usize = 12;

/// Formats the tables of results, followed by the findings and their caveats.
pub fn terminal(results: &ExperimentResults) -> String {
    let mut tables = vec![tables::outcomes(results), tables::effort(results)];
    if (2..=MAX_PLANS_SHOWN).contains(&results.design.plans.len()) {
        tables.push(tables::by_plan(results));
    }
    tables.extend([
        tables::candidates(results),
        tables::equal_spend(results),
        tables::differences(results),
        tables::violations(results),
    ]);
    tables.retain(|table| !table.rows.is_empty());

    let mut output: String = tables.iter().map(format_table).collect();
    for finding in findings(results) {
        let text = escape_line(finding.text);
        if finding.is_detail {
            _ = writeln!(output, "  {text}");
        } else {
            _ = writeln!(output, "{}", style(text).bold());
        }
    }
    for caveat in caveats(results) {
        _ = writeln!(output, "note: {}", escape_line(caveat));
    }
    output
}

fn format_table(table: &Table) -> String {
    let headers: Vec<String> = table
        .columns
        .iter()
        .map(|column| column.header.clone())
        .collect();
    let rows: Vec<Vec<String>> = table
        .rows
        .iter()
        .map(|row| row.iter().map(escape_line).collect())
        .collect();
    let mut widths = vec![0; headers.len()];
    for row in rows.iter().chain([&headers]) {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = measure_text_width(cell).max(*width);
        }
    }
    let format_row = |row: &[String]| {
        let mut cells = Vec::new();
        for ((cell, column), &width) in row.iter().zip(&table.columns).zip(&widths) {
            let alignment = if column.is_numeric {
                Alignment::Right
            } else {
                Alignment::Left
            };
            cells.push(pad_str(cell, width, alignment, None));
        }
        cells.join("  ").trim_end().to_owned()
    };

    let mut output = format!("{}\n", style(&table.title).bold());
    _ = writeln!(output, "  {}", style(format_row(&headers)).dim());
    for row in &rows {
        _ = writeln!(output, "  {}", format_row(row));
    }
    output + "\n"
}
