//! The live table on the terminal, which has a row for each package and for each other busy role.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use console::{Term, style, truncate_str};
use indicatif::ProgressBar;
use ropewalk_render::{duration, escape_line, pause_reason, styled_status};
use ropewalk_topology::{
    Event, EventRecord, PackageId, PackageStatus, Role, Run, TranscriptEntry, text,
};

use super::live::live_bar;

/// The shortest time between two redraws.
pub(super) const FRAME_INTERVAL: Duration = Duration::from_millis(100);
/// The lines of the terminal that are kept free for the totals and the other roles.
const RESERVED_LINES: usize = 4;

/// The table is cleared from the terminal when it is dropped.
pub(super) struct ProgressTable {
    bar: ProgressBar,
    rows: HashMap<Role, Row>,
    drawn_at: Option<Instant>,
    /// Why the run's model calls were last paused, and until when.
    pause: Option<(String, Instant)>,
}

#[derive(Default)]
struct Row {
    /// `None` while the role is idle.
    busy_since: Option<Instant>,
    /// How long the role was busy before `busy_since`.
    busy_before: Duration,
    activity: String,
    /// The number of files that the role's current or last attempt has changed.
    files_changed: usize,
}

impl ProgressTable {
    pub fn new() -> Self {
        Self {
            bar: live_bar("{msg}", None).with_message("starting"),
            rows: HashMap::new(),
            drawn_at: None,
            pause: None,
        }
    }

    /// Prints text that stays on the terminal above the table.
    pub fn print_above(&self, text: &str) {
        self.bar.println(text);
    }

    pub fn set_activity(&mut self, role: Role, activity: String) {
        if let Some(row) = self.busy_row(role) {
            row.activity = activity;
        }
    }

    pub fn set_files_changed(&mut self, role: Role, count: usize) {
        if let Some(row) = self.busy_row(role) {
            row.files_changed = count;
        }
    }

    /// Returns `None` if the role has stopped, as it may have by the time that its news arrives. A
    /// role without a row was at work already when the display began.
    fn busy_row(&mut self, role: Role) -> Option<&mut Row> {
        let row = self.rows.entry(role).or_insert_with(|| Row {
            busy_since: Some(Instant::now()),
            ..Row::default()
        });
        row.busy_since.is_some().then_some(row)
    }

    pub fn update(&mut self, record: &EventRecord) {
        let row = self.rows.entry(record.role()).or_default();
        match &record.event {
            Event::AttemptStarted { .. }
            | Event::ConsultationStarted { .. }
            | Event::CandidatesOpened => {
                row.start(String::new());
                row.files_changed = 0;
            }
            Event::AttemptEnded { capture, .. } => {
                row.files_changed = capture.change().map_or(0, |change| change.paths.len());
            }
            Event::Transcript(TranscriptEntry::ToolCall { title, .. }) => row.start(title.clone()),
            Event::CheckStarted { check, .. } => row.start(format!("check {check}")),
            Event::CallEnded(call) => {
                if let Some(pause_ms) = call.pause_ms {
                    let until = Instant::now() + Duration::from_millis(pause_ms);
                    self.pause = Some((pause_reason(call.outcome), until));
                }
            }
            Event::PackagePassed
            | Event::AttemptFailed { .. }
            | Event::AttemptVoided
            | Event::ConsultationEnded { .. }
            | Event::CandidateChosen { .. }
            | Event::PackagesSentBack { .. }
            | Event::GateClosed { .. } => row.stop(),
            _ => {}
        }
    }

    /// Redraws the table, unless it was drawn within the last [`FRAME_INTERVAL`].
    pub fn draw(&mut self, run: &Run) {
        if self
            .drawn_at
            .is_some_and(|drawn_at| drawn_at.elapsed() < FRAME_INTERVAL)
        {
            return;
        }
        self.drawn_at = Some(Instant::now());
        let (height, width) = Term::stderr().size();
        let max_packages = usize::from(height).saturating_sub(RESERVED_LINES);
        let max_width = usize::from(width).saturating_sub(1);

        let mut packages: Vec<(&PackageId, PackageStatus)> = run
            .plan()
            .packages
            .keys()
            .zip(run.package_statuses())
            .collect();
        let totals = self.totals_line(run, &packages);
        if packages.len() > max_packages {
            packages.retain(|(_, status)| {
                matches!(status, PackageStatus::Running | PackageStatus::Checking)
            });
            packages.truncate(max_packages);
        }

        let mut lines = Vec::new();
        for (id, status) in packages {
            let status = styled_status(status).for_stderr().to_string();
            lines.push(self.role_line(run, &Role::Worker(id.clone()), id.as_str(), &status));
        }
        for (role, row) in &self.rows {
            if !matches!(role, Role::Worker(_)) && row.busy_since.is_some() {
                let status = format!("{:<8}", "running");
                lines.push(self.role_line(run, role, &role.to_string(), &status));
            }
        }
        lines.push(totals);
        let lines: Vec<_> = lines
            .iter()
            .map(|line| truncate_str(line, max_width, "…"))
            .collect();
        self.bar.set_message(lines.join("\n"));
    }

    fn role_line(&self, run: &Run, role: &Role, name: &str, status: &str) -> String {
        let idle = Row::default();
        let row = self.rows.get(role).unwrap_or(&idle);
        let busy = duration(row.busy_time().as_millis() as u64);
        let cost = run.cost_of(role);
        let activity = escape_line(&row.activity).replace('\t', " ");
        let activity = style(activity).for_stderr().dim();
        let files = match row.files_changed {
            0 => String::new(),
            count => text::count(count, "file"),
        };
        format!("{name:<20} {status} {busy:>7} {cost:>8} {files:>9}  {activity}")
    }

    fn totals_line(&self, run: &Run, packages: &[(&PackageId, PackageStatus)]) -> String {
        let passed = packages
            .iter()
            .filter(|(_, status)| *status == PackageStatus::Passed)
            .count();
        let mut line = format!(
            "{passed} of {} passed, {} of {}",
            packages.len(),
            run.cost(),
            run.limits().usd
        );
        if let Some((cause, until)) = &self.pause
            && let Some(remaining) = until.checked_duration_since(Instant::now())
        {
            let remaining = duration(remaining.as_millis() as u64);
            line += &format!("; waiting {remaining}: {cause}");
        }
        line
    }
}

impl Drop for ProgressTable {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

impl Row {
    fn start(&mut self, activity: String) {
        self.busy_since.get_or_insert_with(Instant::now);
        self.activity = activity;
    }

    fn stop(&mut self) {
        self.busy_before = self.busy_time();
        self.busy_since = None;
        self.activity.clear();
    }

    fn busy_time(&self) -> Duration {
        let current = self
            .busy_since
            .map_or(Duration::ZERO, |since| since.elapsed());
        self.busy_before + current
    }
}
