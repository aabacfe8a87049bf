//! Writes results as CSV in which a spreadsheet cannot mistake any cell for a formula.

use csv::{QuoteStyle, WriterBuilder};
use ropewalk_experiment::{ArmResult, ExperimentResults, TrialMetrics};
use ropewalk_render::escape_line;

use super::tables;

/// Writes one row for each arm.
pub fn arms_csv(results: &ExperimentResults) -> String {
    let row = |arm: &ArmResult| {
        let summary = &arm.summary;
        [
            ("arm", escape_cell(&arm.name)),
            ("trials", summary.trials.to_string()),
            ("verified", summary.verified.to_string()),
            ("pass_rate", or_empty(summary.pass_rate)),
            ("pass_low", summary.pass_interval.low.to_string()),
            ("pass_high", summary.pass_interval.high.to_string()),
            ("k", arm.pass_k.len().to_string()),
            ("pass_k", or_empty(arm.pass_k.last())),
            ("violations", summary.violations.to_string()),
            ("usd_micros", summary.cost.usd.micros().to_string()),
            ("exact", summary.cost.exact.to_string()),
            (
                "usd_micros_per_verified",
                or_empty(summary.usd_micros_per_verified.map(|usd| usd.micros())),
            ),
            ("median_wall_ms", or_empty(summary.median_wall_ms)),
            ("p95_wall_ms", or_empty(summary.p95_wall_ms)),
            (
                "median_critical_path_ms",
                or_empty(summary.median_critical_path_ms),
            ),
            ("median_work_ms", or_empty(summary.median_work_ms)),
            ("attempts", summary.attempts.to_string()),
            ("turns", summary.turns.to_string()),
            ("denials", summary.denials.to_string()),
            ("interventions", summary.interventions.to_string()),
            ("failures", tables::failures(summary).replace('×', "x")),
            (
                "pass_rate_at_equal_spend",
                or_empty(arm.equal_spend.map(|equal| equal.pass_rate)),
            ),
            ("on_frontier", arm.on_frontier.to_string()),
            ("contended", summary.contended.to_string()),
            ("tool_errors", summary.tool_errors.to_string()),
            ("any_passed", summary.candidates.any_passed.to_string()),
            (
                "chosen_passed",
                summary.candidates.chosen_passed.to_string(),
            ),
        ]
    };
    write_csv(results.arms.iter().map(row))
}

/// Writes one row for each trial.
pub fn trials_csv(results: &ExperimentResults) -> String {
    let row = |trial: &TrialMetrics| {
        [
            ("arm", escape_cell(&trial.slot.arm)),
            ("plan", escape_cell(&trial.slot.plan)),
            ("trial", trial.slot.number.to_string()),
            ("run", trial.run.to_string()),
            ("outcome", tables::trial_outcome(trial)),
            ("violations", trial.violations.len().to_string()),
            ("usd_micros", trial.cost.usd.micros().to_string()),
            ("exact", trial.cost.exact.to_string()),
            ("input_tokens", trial.cost.input_tokens.to_string()),
            ("output_tokens", trial.cost.output_tokens.to_string()),
            ("wall_ms", trial.wall_ms.to_string()),
            ("critical_path_ms", trial.critical_path_ms.to_string()),
            ("work_ms", trial.work_ms.to_string()),
            ("attempts", trial.attempts.to_string()),
            ("turns", trial.turns.to_string()),
            ("denials", trial.denials.to_string()),
            ("interventions", trial.interventions.to_string()),
            ("resumptions", trial.resumptions.to_string()),
            ("contended", trial.contended.to_string()),
            ("tool_errors", trial.tool_errors.to_string()),
            ("any_passed", trial.candidates.any_passed.to_string()),
            ("chosen_passed", trial.candidates.chosen_passed.to_string()),
        ]
    };
    write_csv(results.runs.iter().map(row))
}

/// Each cell comes with the header of its column.
fn write_csv<const N: usize>(rows: impl Iterator<Item = [(&'static str, String); N]>) -> String {
    let mut writer = WriterBuilder::new()
        .quote_style(QuoteStyle::NonNumeric)
        .from_writer(Vec::new());
    for (number, row) in rows.enumerate() {
        if number == 0 {
            _ = writer.write_record(row.iter().map(|(header, _)| header));
        }
        _ = writer.write_record(row.iter().map(|(_, cell)| cell));
    }
    let bytes = writer.into_inner().expect("writing to memory cannot fail");
    String::from_utf8_lossy(&bytes).into_owned()
}

fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// Escapes a cell so that a spreadsheet reads it as text.
///
/// A formula starts with a sign, and an apostrophe before the sign makes it text. In locales where
/// the semicolon separates cells, a spreadsheet may split even a quoted cell, so each part is
/// escaped.
fn escape_cell(cell: &str) -> String {
    let mut escaped = String::new();
    for part in escape_line(cell).split_inclusive([';', '\t']) {
        let content = part.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        if content.starts_with(|c: char| "=+-@＝＋－＠".contains(c)) {
            escaped.push('\'');
        }
        escaped += part;
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_starts_a_formula() {
        let cells = ["=1+1", " @SUM(A1)", "\r-2", "a;+1", "plans/a-b.toml"];
        assert_eq!(
            cells.map(escape_cell),
            ["'=1+1", "' @SUM(A1)", "' -2", "a;'+1", "plans/a-b.toml"]
        );
    }
}
