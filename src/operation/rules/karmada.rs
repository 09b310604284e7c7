//! The rules on what Karmada stores, and on its member clusters.

use super::{RuleInput, retires_authorities};
use crate::{
    failure::Failure,
    observed::HostFacts,
    operation::draft::Draft,
    spec::{Minor, Release, Spec, Version},
    words::{at_most, listed},
};

fn has_new_modes(spec: &Spec) -> bool {
    spec.running_version(Release::Karmada).line >= Minor::KARMADA_NEW_PURGE_MODES
}

/// The release that the data is in, if the draft takes it to one that refuses the old values.
fn leaves(draft: &Draft) -> Option<Version> {
    let record = &draft.initial_record;
    let in_data = record.restore().map_or(record.last_run, |restore| restore.last_run).karmada?;
    (draft.target().is_some_and(has_new_modes) && in_data.line < Minor::KARMADA_NEW_PURGE_MODES).then_some(in_data)
}

pub fn needs_a_scan(draft: &Draft, input: &RuleInput) -> bool {
    leaves(draft).is_some() && input.loaded().is_none()
}

pub fn the_data_suits_the_new_crds(
    draft: &mut Draft,
    input: &RuleInput,
    host_facts: &HostFacts,
) -> Result<(), Failure> {
    let Some(in_data) = leaves(draft) else { return Ok(()) };
    let what =
        format!("Karmada {} refuses the purgeMode values Immediately and Graciously", Minor::KARMADA_NEW_PURGE_MODES);
    // It was scanned when it began, and may have to go on before any API server answers.
    let is_begun = input.served(draft).and_then(|record| record.spec()).is_some_and(has_new_modes);
    match host_facts.old_purge_modes.as_deref() {
        Some([]) => Ok(()),
        Some(objects) => {
            let lines = String::from_iter(at_most(20, objects).map(|object| format!("\n- {object}")));
            Err(Failure::refused(format!("{what}, and these have them:{lines}"))
                .hint("write Directly for Immediately, and Gracefully for Graciously; a binding follows its policy"))
        }
        None if is_begun => Ok(()),
        None => Err(Failure::refused(format!("{what}, and the data can be checked for them only while it is served"))
            .hint(format!("bring it up with Karmada {in_data}, and upgrade it then"))),
    }
}

pub fn needs_members(draft: &Draft, input: &RuleInput) -> bool {
    retires_authorities(draft, input) && draft.target().is_some_and(|spec| spec.profile.member_clusters().is_some())
}

/// An agent has its certificate and its copy of the authority in its own cluster, out of `ctl`'s sight.
pub fn pull_mode_members_are_named(
    draft: &mut Draft,
    input: &RuleInput,
    host_facts: &HostFacts,
) -> Result<(), Failure> {
    if let Some(joined) = host_facts.joined.as_ref().filter(|joined| needs_members(draft, input) && !joined.is_empty())
    {
        draft.preview.warnings.push(format!(
            "a member cluster in Pull mode is cut off unless it has registered again since rotate start; check {}",
            listed(joined)
        ));
    }
    Ok(())
}
