//! The rules on giving members new volumes while the plane serves.

use std::collections::BTreeMap;

use super::RuleInput;
use crate::{
    failure::Failure,
    format::{ClaimToDelete, MemberState, Migration, MigrationCause, Ordinal, Surge, Task, Uid, VolumeMove},
    observed::{Claim, HostFacts, Observed},
    operation::{Operation, draft::Draft},
    reconcile::fate::{self, Fate, RetentionTrigger},
    spec::{Retention, Size, Spec, Storage},
};

/// etcd allocates one file of its write-ahead log and the next.
const WAL: u64 = 128 << 20;

fn needs_new_volumes(from: &Spec, to: &Spec) -> bool {
    [from, to].iter().all(|spec| spec.storage() == Storage::Claims)
        && (from.etcd.storage_class != to.etcd.storage_class || to.etcd.pvc_size < from.etcd.pvc_size)
}

pub fn is_asked_for(draft: &Draft) -> bool {
    let record = &draft.initial_record;
    let changes = |to: &Spec| record.applied.as_ref().is_some_and(|from| needs_new_volumes(from, to));
    draft.target().is_some_and(|to| to.storage() == Storage::Claims && (record.migration.is_some() || changes(to)))
}

/// As in a scale-down.
fn by_policy(draft: &Draft, input: &RuleInput) -> Retention {
    let flag = input.settings().zip(draft.target()).and_then(|(settings, spec)| settings.request.own_policy(spec));
    match draft.initial_record.is_protected() {
        true => Retention::Retain,
        false => fate::decide(RetentionTrigger::ScaleDown, flag, &input.seen).retention,
    }
}

pub fn may_detach(draft: &Draft, input: &RuleInput) -> bool {
    is_asked_for(draft)
        && match &draft.initial_record.migration {
            Some(begun) if begun.cause == MigrationCause::Replace => {
                begun.claims.values().any(|old| *old == Retention::Retain)
            }
            _ => by_policy(draft, input) == Retention::Retain,
        }
}

/// A default that comes back with `--reset` is no request to move the data.
pub fn only_upgrade_changes_the_storage(draft: &mut Draft, input: &RuleInput) -> Result<(), Failure> {
    let recorded = input.served(draft).and_then(|before| before.spec()).filter(|_| input.settings().is_some());
    let Some((from, to)) = recorded.zip(draft.target()).filter(|(from, to)| needs_new_volumes(from, to)) else {
        return Ok(());
    };
    let (had, has) = (from.etcd.pvc_size, to.etcd.pvc_size);
    match input.operation {
        Some(Operation::Upgrade(_)) if has < had && !input.names("etcd.pvcSize") => {
            let failure =
                Failure::refused(format!("the volumes would go from {had} to {has}, and nothing names that size"));
            Err(failure.hint("name one with --etcd-pvc-size"))
        }
        Some(Operation::Upgrade(_)) => Ok(()),
        _ => Err(Failure::refused("another storage class or a smaller size takes a plane that serves")
            .hint("leave those settings out to keep the recorded ones, and change them afterwards with upgrade")),
    }
}

/// Each run decides anew from the claims, so that a correction, a protection or another policy counts.
pub fn members_move_to_the_storage_asked_for(
    draft: &mut Draft,
    input: &RuleInput,
    host_facts: &HostFacts,
) -> Result<(), Failure> {
    let (seen, is_asked) = (&input.seen, is_asked_for(draft));
    let Some((to, from)) = draft.target().cloned().zip(draft.initial_record.applied.clone()) else { return Ok(()) };
    let (retention, begun) = (by_policy(draft, input), draft.initial_record.migration.take());
    if !is_asked {
        return Ok(());
    }
    let goes_on = begun.as_ref().is_some_and(|begun| begun.cause == MigrationCause::Storage);
    let (new_class, new_size) =
        (from.etcd.storage_class != to.etcd.storage_class, to.etcd.pvc_size < from.etcd.pvc_size);
    let default = host_facts.classes.iter().flatten().find(|class| class.default).map(|class| class.name.clone());
    let class = to.etcd.storage_class.clone().or(default);
    if new_class && class.is_none() {
        return Err(
            Failure::refused("the host's default storage class is not known").hint("name one with --storage-class")
        );
    }
    let is_other = |own_class: &Option<String>, own_size: Option<Size>| {
        ((goes_on || new_class) && class.is_some() && *own_class != class)
            || ((goes_on || new_size) && own_size != Some(to.etcd.pvc_size))
    };
    let differs = |claim: &Claim| is_other(&claim.class, claim.size);
    let is_due = |moving: &&VolumeMove| {
        moving.member().is_some_and(|at| at.0 < to.members())
            && seen.volume(&moving.volume).is_some_and(|volume| is_other(&volume.class, volume.size))
    };
    let mut claims = rescued_claims(draft.initial_record.volume_moves.iter().filter(is_due), begun.as_ref(), input)?;
    for claim in &seen.claims {
        let is_surplus = claim.ordinal.is_some_and(|ordinal| ordinal.0 >= to.members());
        let is_for_surge = to.members() == 1
            && claim.ordinal == Some(Surge::ORDINAL)
            && (begun.as_ref().is_some_and(|begun| begun.surge.is_some())
                || seen.claim(Ordinal(0)).is_some_and(differs));
        // It holds nothing, and a member that joined on it later would wait for ever.
        if is_surplus && !is_for_surge && !claim.bound && claim.volume.is_none() && differs(claim) {
            draft.initial_record.to_delete.extend([ClaimToDelete::entry(claim)]);
        }
        let is_a_members = claim.ordinal.is_some() && (!is_surplus || (is_for_surge && claim.volume.is_none()));
        let confirmed = begun.as_ref().and_then(|begun| begun.claims.get(claim.uid()).copied());
        let old = match confirmed {
            _ if !is_a_members || (draft.replaces(claim) && confirmed.is_none()) => continue,
            Some(old) if claim.terminating || draft.replaces(claim) => old,
            Some(old) if !goes_on && !draft.initial_record.is_protected() => old,
            Some(_) if !goes_on => Retention::Retain,
            _ if !differs(claim) => continue,
            _ if claim.volume.is_some() => retention,
            _ => Retention::Delete,
        };
        if let Fate::Shared(owner) = fate::fate(claim, Retention::Delete, seen) {
            let failure = Failure::refused(format!("claim {} is also owned by {owner}", claim.name()));
            return Err(failure.hint("take that owner off it first"));
        }
        if old == Retention::Retain {
            VolumeMove::detach(claim, seen)?;
        }
        claims.insert(claim.uid().clone(), old);
    }
    if new_size {
        require_room(to.etcd.pvc_size, seen)?;
    }
    let cause = if goes_on || new_class || new_size { MigrationCause::Storage } else { MigrationCause::Replace };
    let earlier = begun.and_then(|begun| begun.surge);
    begin(draft, Migration { cause, claims, surge: earlier }, &to, seen);
    Ok(())
}

/// In the middle of a rescue a member has no claim for a plan to show. An earlier entry passes to its new one.
fn rescued_claims<'a>(
    rescues: impl Iterator<Item = &'a VolumeMove>,
    begun: Option<&Migration>,
    input: &RuleInput,
) -> Result<BTreeMap<Uid, Retention>, Failure> {
    let seen = &input.seen;
    let mut claims = BTreeMap::new();
    for moving in rescues.filter(|moving| seen.claims.iter().all(|claim| claim.volume.as_ref() != Some(&moving.volume)))
    {
        let confirmed = begun.and_then(|begun| begun.claims.get(&moving.from).copied());
        if confirmed.is_none() && matches!(input.operation, Some(Operation::Upgrade(_))) {
            let failure = Failure::refused(format!("the rescue of claim {} has not finished", moving.to));
            return Err(failure.hint(format!("first run: {}", seen.scope.command("volumes recover"))));
        }
        claims.extend(confirmed.map(|old| (moving.from.clone(), old)));
    }
    Ok(claims)
}

fn require_room(size: Size, seen: &Observed) -> Result<(), Failure> {
    let needed = seen.etcd.reports.values().map(|report| report.size).max().unwrap_or_default() + WAL;
    if size.0 >= needed {
        return Ok(());
    }
    let failure = Failure::refused(format!(
        "etcd's database and log need {}Mi, which volumes of {size} do not hold",
        needed.div_ceil(1 << 20)
    ));
    Err(failure.hint(format!("name a larger size, or reclaim space first: {}", seen.scope.command("etcd defrag"))))
}

fn begin(draft: &mut Draft, mut migration: Migration, to: &Spec, seen: &Observed) {
    let record = &mut draft.initial_record;
    let due = Vec::from_iter(seen.claims.iter().filter(|claim| migration.claims.contains_key(claim.uid())));
    // A member that has yet to join on such a claim starts over.
    for ordinal in due.iter().filter_map(|claim| claim.ordinal) {
        if record.in_state(MemberState::Joining).any(|joining| joining == ordinal) {
            record.set_state(ordinal, MemberState::Leaving);
        }
    }
    let standing_by = seen.claim(Surge::ORDINAL).filter(|claim| !record.is_to_delete(claim));
    migration.surge = match migration.surge {
        _ if to.members() > 1 => None,
        None if !migration.claims.is_empty() => {
            Some(Surge { kept_volume: standing_by.and_then(|claim| claim.volume.clone()) })
        }
        earlier => earlier,
    };
    // It is deleted only once the member that it stands in for is back.
    let is_replaced = matches!(record.task, Some(Task::Replace { ordinal: Surge::ORDINAL, .. }));
    record.to_delete.retain(|_, entry| is_replaced || !migration.is_temporary(entry));
    let steps = match (&migration.surge, migration.claims.is_empty()) {
        (Some(_), _) => vec![
            "add a second member, and have the API servers use both",
            "give etcd-0 a new volume, filled from that member",
            "remove the second member again",
        ],
        (None, false) => vec!["give each member a new volume in turn, filled from the others, the leader last"],
        (None, true) => Vec::new(),
    };
    let at = draft.preview.steps.len().saturating_sub(1);
    draft.preview.steps.splice(at..at, steps.into_iter().map(String::from));
    if migration.claims.values().any(|old| *old == Retention::Retain) {
        draft.preview.notes.push(
            "A volume that is set aside stays under another claim, until a deleting deinit or volumes prune.".into(),
        );
    }
    record.migration = Some(migration);
}
