//! Plays the judge.

use ropewalk_topology::{AgentKind, Event, Judgement, Role};

use super::{Crash, Simulator};
use crate::fake_environment::run_judge;

impl Simulator {
    /// Returns whether the verdict on the merged work lacks only the judge's opinion.
    pub(super) fn awaits_judge(&self) -> bool {
        let input = self.run().evaluation_input().unwrap();
        let (evaluation, _) = input.evaluate(&self.observe());
        input.awaits_judge(&evaluation)
    }

    /// Records what the judge's script says about the merged work, or halts the run if that is no
    /// usable answer.
    pub(super) fn judge(&mut self) -> Result<(), Crash> {
        let plan = self.run().plan();
        let AgentKind::Command(script) = &plan.agents[plan.judge().unwrap()].driver else {
            unreachable!("only a command can be scripted")
        };
        let result = &self.run().merged().unwrap().result;
        let answer = run_judge(script, self.objects.tree(&result.commit));
        let event = match Judgement::read(&answer, plan) {
            Ok(judgement) => Event::JudgeRuled(judgement),
            Err(error) => Event::RunHalted {
                cause: error.to_string(),
                output: None,
            },
        };
        self.record(Role::Judge, event)
    }
}
