//! The rules that keep the data.

use super::{Consent, Draft, Operation, Purpose, RuleInput};
use crate::{
    failure::{Failure, Reason},
    format::{ClaimToDelete, Record, Source, Task, VolumeMove},
    observed::{Claim, HostFacts, Observed},
    operation::diff::restarts_etcd,
    reconcile::{fate, health, prefix::Expect},
    spec::{Retention, Spec, Storage, skew},
};

pub fn retain_set_by_hand_stays(draft: &mut Draft, input: &RuleInput) -> Result<(), Failure> {
    let policy = |draft: &Draft| draft.initial_record.spec().map(|spec| spec.etcd.pvc_delete_policy);
    let before = policy(draft);
    if input.names("etcd.pvcDeletePolicy") && matches!(draft.purpose, Purpose::Amend) || draft.purge.is_some() {
        return Ok(());
    }
    let named = draft.initial_record.target.clone().filter(|_| input.names("etcd.pvcDeletePolicy"));
    fate::keep_retain_set_by_hand(&mut draft.initial_record, &input.seen);
    draft.initial_record.target = named.or(draft.initial_record.target.take());
    if let Some(policy) = policy(draft).filter(|policy| Some(*policy) != before && draft.purging().is_none()) {
        draft
            .preview
            .notes
            .push(format!("Someone set Retain on the StatefulSet by hand, so the policy becomes {policy}."));
    }
    Ok(())
}

fn protected(what: &str, seen: &Observed) -> Failure {
    let lift = if seen.spec().is_some() || seen.is_etcd_down() {
        "upgrade --no-protect"
    } else {
        "init --reuse-data --no-protect"
    };
    Failure::new(Reason::Protected, format!("the plane is protected, and {what}"))
        .hint(format!("lift the protection first: {}", seen.scope.command(lift)))
}

/// Whether anything is lost with the plane. A claim that was never bound holds nothing.
fn holds_data(input: &RuleInput) -> bool {
    let has_served = |record: &Record| record.has_served() || (record.spec().is_none() && input.seen.keys().is_some());
    input.seen.claims.iter().any(|claim| claim.bound) || input.before.as_ref().is_some_and(has_served)
}

/// Whether a plane that has data is about to serve other data instead.
fn restores(draft: &Draft) -> bool {
    let is_due = draft
        .initial_record
        .restore()
        .is_some_and(|restore| !restore.loaded && matches!(restore.source, Source::Snapshot(_)));
    is_due && matches!(draft.purpose, Purpose::Serve) && !draft.initial_record.members.is_empty()
}

pub fn protection_holds(draft: &mut Draft, input: &RuleInput) -> Result<(), Failure> {
    let seen = &input.seen;
    let was_protected = fate::is_protected(seen) || input.before.as_ref().is_some_and(Record::is_protected);
    let takes_claims =
        matches!(draft.purpose, Purpose::Remove(_)) && (!seen.claims.is_empty() || fate::is_in_pods(seen));
    if was_protected && draft.purging().is_some() && (takes_claims || holds_data(input)) {
        let failure = protected("this would destroy its data", seen);
        let keep = format!("or keep the data: {}", seen.scope.command("deinit --etcd-pvc-delete-policy=Retain"));
        return Err(if fate::is_in_pods(seen) { failure } else { failure.and_hint(keep) });
    }
    if was_protected && restores(draft) {
        return Err(protected("a restore replaces its data", seen));
    }
    if draft.initial_record.predecessor.as_ref().is_some_and(|old| old.is_protected()) {
        return Err(protected("its claims would pass to the new one", seen));
    }
    if draft.purging().is_some() || !draft.initial_record.is_protected() {
        return Ok(());
    }
    // What an earlier run confirmed is no exception.
    let whole: Vec<_> = draft
        .destroyed(seen)
        .filter(|claim| claim.bound && !draft.initial_record.is_in_the_way(claim))
        .cloned()
        .collect();
    for claim in whole {
        let is_asked =
            matches!(input.operation, Some(Operation::Replace(ordinal, _)) if Some(ordinal) == claim.ordinal);
        let was_deleted = claim.terminating && input.before.as_ref().is_some_and(|before| before.is_to_delete(&claim));
        match claim.ordinal {
            _ if was_deleted => {}
            Some(ordinal) if is_asked => {
                let keep = seen.scope.command(&format!("etcd replace {} --keep-pvc", ordinal.0));
                let failure = protected(&format!("this would delete claim {}", claim.name()), seen);
                return Err(failure.hint(format!("set it aside instead: {keep}")));
            }
            _ => {
                draft.initial_record.to_delete.remove(claim.uid());
                draft.preview.notes.push(format!("Claim {} stays, because the plane is protected.", claim.name()));
            }
        }
    }
    // It also withdraws a migration's deletions. A command that goes on with the migration decides them anew.
    if matches!(draft.purpose, Purpose::Amend) {
        for claim in seen.claims.iter().filter(|claim| claim.bound && !claim.terminating) {
            let migration = draft.initial_record.migration.as_mut();
            if let Some(retention) = migration.and_then(|migration| migration.claims.get_mut(claim.uid())) {
                *retention = Retention::Retain;
            }
        }
    }
    Ok(())
}

/// `etcd replace` stops no other member, and is one of the two ways out.
pub fn terminating_claims_keep_their_pods(draft: &mut Draft, input: &RuleInput) -> Result<(), Failure> {
    let stops_pods =
        matches!(draft.purpose, Purpose::Serve | Purpose::Remove(_) | Purpose::Pause) && draft.purge.is_none();
    let is_way_out = matches!(input.operation, Some(Operation::Replace(..)));
    match health::at_risk(&draft.initial_record, &input.seen).next().filter(|_| stops_pods && !is_way_out) {
        Some(claim) => Err(health::terminating(claim, &draft.initial_record, &input.seen).into()),
        None => Ok(()),
    }
}

/// Protection withdraws the deletion of a replaced member's claim. If someone then deletes that claim, the volume
/// goes with the pod, which whoever finishes the replacement has to stop.
pub fn a_replacement_keeps_an_unconfirmed_volume(draft: &mut Draft, input: &RuleInput) -> Result<(), Failure> {
    let record = &draft.initial_record;
    let (Purpose::Serve, Some(Task::Replace { ordinal, detach: None })) = (&draft.purpose, &record.task) else {
        return Ok(());
    };
    let ordinal = *ordinal;
    let is_unconfirmed = |claim: &&Claim| {
        record.is_left_by_its_member(claim) && !draft.replaces(claim) && record.move_from(claim).is_none()
    };
    let deleted = input.seen.claim(ordinal).filter(|claim| claim.terminating && claim.bound);
    let Some(claim) = deleted.filter(is_unconfirmed) else { return Ok(()) };
    let detach = VolumeMove::detach(claim, &input.seen)?;
    draft.preview.notes.push(format!(
        "Someone deleted claim {}, which {ordinal} is leaving. Its volume stays, under the claim {}.",
        claim.name(),
        detach.to
    ));
    draft.initial_record.to_delete.extend([ClaimToDelete::entry(claim)]);
    draft.initial_record.task = Some(Task::Replace { ordinal, detach: Some(detach) });
    Ok(())
}

/// A member on a claim that cannot bind would be waited for until the timeout, perhaps with all else stopped.
pub fn members_claims_can_bind(draft: &mut Draft, input: &RuleInput) -> Result<(), Failure> {
    let is_way_out = matches!(input.operation, None | Some(Operation::RecoverVolumes(_) | Operation::Replace(..)));
    let is_needed =
        |claim: &&Claim| !draft.replaces(claim) && draft.members_claims(&input.seen).any(|own| own == *claim);
    match health::stranded(&input.seen).find(is_needed).filter(|_| !is_way_out) {
        Some(claim) => Err(health::cannot_bind(claim, &input.seen).into()),
        None => Ok(()),
    }
}

/// The rules of version skew, and the settings that are part of the data.
pub fn the_data_suits_the_settings(draft: &mut Draft, input: &RuleInput) -> Result<(), Failure> {
    let Some(spec) = draft.target() else { return Ok(()) };
    let restore = draft.initial_record.restore().filter(|restore| !restore.loaded);
    let last_run = restore.map_or(draft.initial_record.last_run, |restore| restore.last_run);
    let mut problems = Vec::new();
    if let Some((before, present)) = input.served(draft).and_then(|before| Some((before, before.present_spec()?))) {
        problems.extend(skew::fixed_problems(present, spec));
        problems
            .extend(restore.is_none().then(|| skew::component_problems(present, last_run, spec)).into_iter().flatten());
        let is_lone = spec.storage() == Storage::EmptyDir && before.members.len() == 1 && before.applied.is_some();
        if is_lone && restarts_etcd(present, spec) {
            problems.push("etcd's only member keeps its data in its pod, which this change restarts; grow to --etcd-replicas 3 first".into());
        }
    }
    let is_named = input.names("etcd.version") || input.names("components.etcd.image");
    let downgrades = matches!(input.operation, Some(Operation::Upgrade(_)))
        && is_named
        && spec.members() > 0
        && skew::can_downgrade_etcd(last_run, spec);
    let data = skew::LastRunVersions { etcd: last_run.etcd.filter(|_| downgrades), ..Default::default() };
    let last_run = skew::LastRunVersions { etcd: last_run.etcd.filter(|_| !downgrades), ..last_run };
    problems.extend(skew::version_problems(last_run, spec));
    // The applied version is what a downgrade goes back from, also where the upgrade to it did not finish.
    draft.initial_record.applied.iter_mut().for_each(|applied| applied.catch_up(data));
    let is_init = matches!(input.operation, Some(Operation::Init(_)));
    Failure::all_of(Reason::CheckFailed, problems).map_err(|failure| {
        if is_init { failure.hint("leave those settings out to keep the recorded ones") } else { failure }
    })
}

/// Only the external etcd can tell, so this decides what a preflight check has to find there.
pub fn an_external_etcd_holds_the_data(draft: &mut Draft, input: &RuleInput) -> Result<(), Failure> {
    let servers = |spec: &Spec| spec.etcd.external.as_ref().map(|external| external.servers.clone());
    let Some(wanted) = draft.target().and_then(servers) else { return Ok(()) };
    let present = input.served(draft).and_then(Record::present_spec).and_then(servers);
    draft.expect = match present {
        Some(present) if present != wanted => Expect::Own,
        _ if input.settings().is_some_and(|settings| settings.take_over) => Expect::Anything,
        _ if !draft.initial_record.members.is_empty() => Expect::Copy,
        _ => draft.expect,
    };
    Ok(())
}

/// A retained plane goes whole, or not at all.
pub fn pruning_spares_mounted_claims(
    draft: &mut Draft,
    input: &RuleInput,
    host_facts: &HostFacts,
) -> Result<(), Failure> {
    if !matches!(input.operation, Some(Operation::Prune(_))) {
        return Ok(());
    }
    let before = draft.initial_record.to_delete.len();
    draft.initial_record.to_delete.retain(|_, to_delete| !host_facts.mounted_claims.contains(&to_delete.claim));
    let is_left = match draft.purpose {
        Purpose::Prune => draft.initial_record.to_delete.is_empty(),
        _ => draft.initial_record.to_delete.len() < before,
    };
    if is_left {
        draft.purpose = Purpose::Nothing;
    }
    Ok(())
}

pub fn destruction_needs_consent(draft: &mut Draft, input: &RuleInput, _: &HostFacts) -> Result<(), Failure> {
    let seen = &input.seen;
    let destroys = match &draft.purpose {
        Purpose::Remove(_) if draft.purging().is_some() => {
            !seen.claims.is_empty() || fate::is_in_pods(seen) || (seen.keys().is_some() && holds_data(input))
        }
        Purpose::Remove(_) => draft.destroyed(seen).any(|claim| !claim.terminating),
        Purpose::Serve if draft.purge.is_some() => holds_data(input),
        Purpose::Serve if matches!(input.operation, Some(Operation::FinishRotation(_))) => true,
        Purpose::Serve => {
            let is_replacing = matches!(draft.initial_record.task, Some(Task::Replace { .. }));
            restores(draft)
                || (draft.destroyed(seen).next().is_some() && (is_replacing || input.served(draft).is_some()))
        }
        Purpose::Prune | Purpose::DeleteVolumes(_) => true,
        Purpose::Nothing
        | Purpose::Amend
        | Purpose::Defragment
        | Purpose::Pause
        | Purpose::Snapshot
        | Purpose::Inside(_)
        | Purpose::Vanish => false,
    };
    if destroys {
        draft.consent = Consent::Typed(seen.scope.namespace.clone());
    }
    Ok(())
}

/// Objects of these kinds are seen only while the record names them.
pub fn optional_objects_are_looked_for(draft: &mut Draft, input: &RuleInput) -> Result<(), Failure> {
    let present = Vec::from_iter(input.seen.objects.iter().filter_map(|object| object.kind.optional()));
    let wanted = draft.target().map(Spec::optional_kinds).unwrap_or_default();
    draft.initial_record.optional_kinds.extend(wanted.iter().chain(&present));
    draft.purge.iter_mut().for_each(|record| record.optional_kinds.extend(&present));
    Ok(())
}
