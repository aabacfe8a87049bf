//! Selects a model through a session's configuration options.

use agent_client_protocol_schema::v1::{
    SessionConfigId, SessionConfigKind, SessionConfigOption, SessionConfigOptionCategory,
    SessionConfigSelectOption, SessionConfigSelectOptions, SessionConfigValueId,
};

/// Returns the option and the value that select `model`, if the agent offers it.
///
/// An agent that can use several providers writes its models as `provider/model`. The model is then
/// looked for under `provider`, so that no other provider's model of that name is chosen.
pub(crate) fn find<'a>(
    options: &'a [SessionConfigOption],
    provider: Option<&str>,
    model: &str,
) -> Option<(&'a SessionConfigId, &'a SessionConfigValueId)> {
    let qualified = provider.map(|provider| format!("{provider}/{model}"));
    let is_wanted = |choice: &&SessionConfigSelectOption| {
        let value = &*choice.value.0;
        value == model || Some(value) == qualified.as_deref()
    };
    options.iter().find_map(|option| {
        let (Some(SessionConfigOptionCategory::Model), SessionConfigKind::Select(select)) =
            (&option.category, &option.kind)
        else {
            return None;
        };
        let choice = match &select.options {
            SessionConfigSelectOptions::Ungrouped(choices) => choices.iter().find(is_wanted),
            SessionConfigSelectOptions::Grouped(groups) => {
                let mut choices = groups.iter().flat_map(|group| &group.options);
                choices.find(is_wanted)
            }
            _ => None,
        };
        Some((&option.id, &choice?.value))
    })
}
