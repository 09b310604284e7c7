//! `etcd replace` and `etcd defrag`.

use super::{
    Context,
    admit::{Admission, busy},
    draft::{Draft, Purpose},
};
use crate::{
    failure::Failure,
    format::{ClaimToDelete, MemberState, Migration, MigrationCause, Ordinal, Record, Task, VolumeMove},
    observed::{Claim, Observed, Pod, PodError, is_quorum},
    reconcile::health,
    spec::{Retention, Storage},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OldVolume {
    Delete,
    Detach,
}

pub(super) fn require_member(ordinal: Ordinal, record: &Record) -> Result<(), Failure> {
    let members: Vec<_> = record.members.keys().map(|member| member.0.to_string()).collect();
    match members.as_slice() {
        [] => Err(Failure::refused("the plane runs no etcd of its own")),
        _ if record.members.contains_key(&ordinal) => Ok(()),
        _ => Err(Failure::refused(format!("etcd has no member {}; its members are {}", ordinal.0, members.join(", ")))),
    }
}

pub(super) fn replace(ordinal: Ordinal, old: OldVolume, context: &Context<'_>) -> Result<Draft, Failure> {
    let (record, seen) = (context.record()?, context.seen);
    let mut draft = context.in_place(format!("Give {ordinal} a fresh volume"))?;
    draft.preview.steps = vec![
        format!("remove {ordinal} from etcd"),
        "add it again as a learner, which copies the data from the others".into(),
        "promote it".into(),
    ];
    let is_moving = |moving: &VolumeMove| {
        moving.member() == Some(ordinal) || seen.claim(ordinal).is_some_and(|claim| *claim.uid() == moving.from)
    };
    if record.volume_moves.iter().any(is_moving) {
        return if context.admission == Admission::Resume { Ok(draft) } else { Err(busy(record, seen)) };
    }
    let member = record.members.get(&ordinal);
    let is_out = member.is_some_and(|member| matches!(member.state, MemberState::Leaving | MemberState::Vacant));
    let is_old = |claim: &&Claim| {
        record.is_to_delete(claim) || member.is_some_and(|member| member.storage_uid.as_ref() == Some(claim.uid()))
    };
    let is_going = |claim: &Claim| claim.terminating && record.is_to_delete(claim);
    // The new member has failed in its turn, so the replacement starts over.
    let has_failed = !is_out
        && seen.member_pod(ordinal).is_some_and(|pod| match pod.error {
            Some(PodError::Crash { .. }) if !pod.unreachable => {
                seen.etcd.peer(ordinal).is_some_and(|peer| peer.started)
            }
            Some(PodError::Unschedulable(_)) => seen.node_bound_volume(ordinal).is_some(),
            _ => pod.unreachable || seen.etcd.is_corrupt(ordinal),
        });
    let is_lone = ordinal == Ordinal(0)
        && record.spec().is_some_and(|spec| spec.members() == 1 && spec.storage() == Storage::Claims);
    let is_alone = record.members.len() == 1 && record.task.is_none() && seen.etcd.is_healthy(ordinal);
    if is_lone && is_alone && record.applied.is_none() {
        return Err(busy(record, seen));
    }
    if is_lone && !has_failed && (is_alone || (record.migration.is_some() && seen.etcd.has_quorum())) {
        return Ok(replace_lone(draft, old, seen));
    }
    let admission = if has_failed { Admission::Start } else { context.admission };
    let claim = match admission {
        Admission::Resume if matches!(record.task, Some(Task::Replace { detach: Some(_), .. })) => return Ok(draft),
        // Until the old claim goes as was confirmed, this command decides its fate.
        Admission::Resume => match seen.claim(ordinal).filter(is_old).filter(|claim| is_out && !is_going(claim)) {
            Some(claim) => Some(claim),
            None => return Ok(draft),
        },
        Admission::Start | Admission::Supersede => {
            // One member at a time, unless this one is what keeps the other's replacement from finishing.
            let replacing = seen.record.as_ref().filter(|stored| matches!(stored.task, Some(Task::Replace { .. })));
            if let Some(stored) = replacing.filter(|_| seen.etcd.is_healthy(ordinal)) {
                return Err(busy(stored, seen));
            }
            require_member(ordinal, record)?;
            require_others(ordinal, record, seen)?;
            draft.initial_record.set_state(ordinal, MemberState::Leaving);
            seen.claim(ordinal)
        }
    };
    let detach = claim
        .filter(|claim| old == OldVolume::Detach && claim.bound)
        .map(|claim| VolumeMove::detach(claim, seen))
        .transpose()?;
    if let Some(claim) = claim {
        if let Some(owner) = claim.foreign_owners().next() {
            let failure =
                Failure::refused(format!("claim {} is also owned by {} {}", claim.name(), owner.kind, owner.name));
            return Err(failure.hint("take that owner off it first"));
        }
        draft.initial_record.to_delete.extend([ClaimToDelete::entry(claim)]);
    }
    draft.preview.notes.extend(detach.as_ref().map(|detach| {
        format!("The old volume stays, under the claim {}, until a deleting deinit or volumes prune.", detach.to)
    }));
    draft.initial_record.task = Some(Task::Replace { ordinal, detach });
    Ok(draft)
}

/// A rule adds the second member that holds the data meanwhile.
fn replace_lone(mut draft: Draft, old: OldVolume, seen: &Observed) -> Draft {
    let retention = if old == OldVolume::Delete { Retention::Delete } else { Retention::Retain };
    let claim = seen.claim(Ordinal(0));
    let new = || {
        let claims = claim.iter().map(|claim| (claim.uid().clone(), retention)).collect();
        Migration { cause: MigrationCause::Replace, claims, surge: None }
    };
    // For as long as the old claim is whole, this command decides its fate.
    let record = &mut draft.initial_record;
    if let Some(claim) = claim.filter(|claim| !claim.terminating && record.migrates(claim).is_some()) {
        record.to_delete.remove(claim.uid());
        record.migration.iter_mut().for_each(|begun| begun.claims.extend([(claim.uid().clone(), retention)]));
    }
    record.migration.get_or_insert_with(new);
    draft.preview.steps.clear();
    draft
}

/// The others must be a quorum of the cluster as it is, or the member cannot be removed from it.
fn require_others(ordinal: Ordinal, record: &Record, seen: &Observed) -> Result<(), Failure> {
    let voters = Vec::from_iter(seen.voters(record).into_iter().chain(record.in_state(MemberState::Bootstrapping)));
    let healthy = voters.iter().filter(|other| **other != ordinal && seen.etcd.is_healthy(**other)).count();
    if is_quorum(healthy, voters.len()) || !voters.contains(&ordinal) {
        return Ok(());
    }
    let problems = health::of_etcd(record, seen);
    let causes = String::from_iter(problems.iter().map(|problem| format!("\n- {}", problem.message)));
    let hint = match problems.into_iter().find_map(|problem| problem.remedy) {
        Some(remedy) => format!("run: {remedy}"),
        None => format!("add members first: {}", seen.scope.command("upgrade --etcd-replicas 3")),
    };
    Err(Failure::refused(format!(
        "without {ordinal}, the healthy members are no quorum: {healthy} of {}{causes}",
        voters.len()
    ))
    .hint(hint))
}

pub(super) fn defragment(context: &Context<'_>) -> Result<Draft, Failure> {
    let seen = context.seen;
    let record = seen.record.as_ref().unwrap_or(context.record()?);
    require_member(Ordinal(0), record)?;
    if let Some(unhealthy) = record.members.keys().find(|ordinal| !seen.etcd.is_healthy(**ordinal)) {
        let why = seen.member_pod(*unhealthy).and_then(Pod::message).map(|why| format!(": {why}")).unwrap_or_default();
        return Err(Failure::refused(format!("{unhealthy} is not healthy, so no other member can be spared{why}"))
            .hint(seen.scope.see_status()));
    }
    if record.members.len() == 2 {
        return Err(busy(record, seen));
    }
    let mut draft = context.in_place("Defragment etcd")?;
    draft.preview.steps = vec![
        "rewrite each member's database in turn, the leader's last".into(),
        "clear the space alarm, if there is one".into(),
    ];
    let is_down = (record.members.len() == 1).then(|| "etcd has one member, so the plane is down meanwhile".to_owned());
    draft.preview.warnings.extend(is_down);
    Ok(Draft { purpose: Purpose::Defragment, initial_record: record.clone(), ..draft })
}
