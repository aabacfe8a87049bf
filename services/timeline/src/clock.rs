//! A run's clock, which counts only the time during which a supervisor drove the run.

use ropewalk_topology::{Event, EventRecord};

/// The point at which a supervisor continued a run that another supervisor had started.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Resumption {
    /// The position of the event that resumed the run.
    pub event: usize,
    /// The time since the previous supervisor's last event.
    pub pause_ms: u64,
    /// Whether the previous supervisor exited without finishing the run or recording an
    /// interruption.
    pub is_after_crash: bool,
    /// The indices of the spans that the previous supervisor did not finish.
    pub cut_off: Vec<usize>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Clock {
    pub elapsed_ms: u64,
    /// When a supervisor was last known to be running, since the Unix epoch.
    last_at_ms: Option<u64>,
    supervisor: Supervisor,
}

/// What the log says about the latest supervisor.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Supervisor {
    #[default]
    Stopped,
    Running,
    /// A plan has just been drafted. If the user asked only for a draft, the supervisor stops
    /// without another event.
    MayHaveStopped,
    Lost,
}

impl Clock {
    /// Moves the clock to `record`. Returns a resumption if the record resumes the run.
    pub fn advance(&mut self, position: usize, record: &EventRecord) -> Option<Resumption> {
        let at_ms = record.supervisor_seen_at_ms()?;
        let since_last_ms = self.time_since_last_event(at_ms);
        if let Event::RunStarted { .. } = record.event {
            let is_after_crash = self.lacks_orderly_stop();
            self.supervisor = Supervisor::Running;
            self.last_at_ms = Some(at_ms);
            return since_last_ms.map(|pause_ms| Resumption {
                event: position,
                pause_ms,
                is_after_crash,
                cut_off: Vec::new(),
            });
        }
        self.elapsed_ms += since_last_ms?;
        self.last_at_ms = self.last_at_ms.max(Some(at_ms));
        match record.event {
            Event::SupervisorPaused { paused_ms } => {
                self.elapsed_ms = self.elapsed_ms.saturating_sub(paused_ms);
            }
            Event::RunInterrupted | Event::RunFinished => self.supervisor = Supervisor::Stopped,
            Event::SupervisorLost { .. } => self.supervisor = Supervisor::Lost,
            Event::PlanDrafted { .. } => self.supervisor = Supervisor::MayHaveStopped,
            Event::AttemptStarted { .. } | Event::ConsultationStarted { .. } => {
                self.supervisor = Supervisor::Running;
            }
            _ => {}
        }
        None
    }

    /// Returns the time to show for the record that the clock was last moved to. A user's request
    /// does not move the clock, but it has a time of its own if a supervisor was running.
    pub fn time_of(&self, record: &EventRecord) -> u64 {
        let is_ahead = self.supervisor == Supervisor::Running && record.event.is_user_request();
        let ahead_ms = self
            .time_since_last_event(record.at_ms)
            .filter(|_| is_ahead);
        self.elapsed_ms + ahead_ms.unwrap_or(0)
    }

    pub fn lacks_orderly_stop(&self) -> bool {
        matches!(self.supervisor, Supervisor::Running | Supervisor::Lost)
    }

    fn time_since_last_event(&self, at_ms: u64) -> Option<u64> {
        self.last_at_ms.map(|last| at_ms.saturating_sub(last))
    }
}
