//! The judge, which gives its opinion of the result and answers for criteria that have no check.
//!
//! The judge is asked only about a result that has passed all the other gates. It can therefore
//! reject a result, but it can never make a failed result pass.

use ropewalk_topology::{Evaluation, EvaluationInput, Event, Judgement, Role};

use super::{Answer, ReadOnlyAgent};
use crate::context::Context;
use crate::error::{Abort, Error};

/// Asks the judge about the run's result, and records its opinion. If the judge gives no usable
/// answer, the run halts.
pub(crate) async fn run_judge(
    context: &Context,
    input: &EvaluationInput,
    evaluation: &Evaluation,
) -> Result<(), Abort> {
    let (Some(agent), Some(result)) = (input.plan().judge(), input.result()) else {
        return Err(Error::bug("there is no judge, or no result to judge").into());
    };
    let from = input.base().commit.clone();
    let to = result.commit.clone();
    let diff = context.git(move |git| git.diff(&from, &to)).await?;
    let prompt = input.judge_prompt(evaluation, &diff);
    let judge = ReadOnlyAgent {
        context,
        role: Role::Judge,
        agent,
        commit: result.commit.clone(),
    };
    let parse = |answer: &str| {
        Ok(match Judgement::read(answer, input.plan()) {
            Ok(judgement) => Answer::Accepted(judgement),
            Err(error) => Answer::Rejected(error.to_string()),
        })
    };
    match judge.consult(&prompt, parse).await? {
        Answer::Accepted(judgement) => Ok(judge.record(Event::JudgeRuled(judgement))?),
        Answer::Rejected(reason) => {
            let cause = format!("the judge gave no usable answer: {reason}");
            Err(context.halt(&judge.role, cause, None))
        }
    }
}
