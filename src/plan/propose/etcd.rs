//! `etcd replace` and `etcd defrag`.

use super::{Draft, busy, draft::Aim, protected, recorded, require_idle};
use crate::{
    failure::Failure,
    plan::{
        OnTrouble,
        fate::{self, Fate},
        health,
    },
    spec::{Retention, Storage},
    state::{Aside, Claim, Doomed, MemberState, Observed, Ordinal, Phase, Record, Task, Volume, is_quorum},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OldVolume {
    Delete,
    SetAside,
}

pub(super) fn require_member(ordinal: Ordinal, record: &Record) -> Result<(), Failure> {
    let members: Vec<String> = record.members.keys().map(|member| member.0.to_string()).collect();
    match members.as_slice() {
        [] => Err(Failure::refused("the plane runs no etcd of its own")),
        _ if record.members.contains_key(&ordinal) => Ok(()),
        _ => Err(Failure::refused(format!("etcd has no member {}; its members are {}", ordinal.0, members.join(", ")))),
    }
}

pub fn replace(ordinal: Ordinal, old: OldVolume, seen: &Observed) -> Result<Draft, Failure> {
    let record: &Record = recorded(seen)?;
    let mut draft: Draft = Draft::in_place(format!("Give {ordinal} a fresh volume"), record, seen)?;
    draft.on_trouble = OnTrouble::KeepWaiting;
    draft.preview.steps = vec![
        format!("remove {ordinal} from etcd"),
        "add it again as a learner, which copies the data from the others".into(),
        "promote it".into(),
    ];
    match &record.task {
        _ if record.is_retained() || record.phase == Phase::Purging => return Err(busy(record, seen)),
        Some(Task::Replace { ordinal: begun, aside })
            if *begun == ordinal && (aside.is_some() || old == OldVolume::Delete || record.doomed.is_empty()) =>
        {
            return Ok(draft);
        }
        Some(Task::Seed(seed)) if seed.planted => {}
        Some(_) => return Err(busy(record, seen)),
        None => {}
    }
    require_member(ordinal, record)?;
    require_others(ordinal, record, seen)?;
    draft.opening.set_state(ordinal, MemberState::Leaving);
    let claim: Option<&Claim> = seen.claim(ordinal).filter(|_| draft.spec.storage() == Storage::Claims);
    let aside: Option<Aside> =
        claim.filter(|claim| old == OldVolume::SetAside && claim.bound).map(|claim| aside(claim, seen)).transpose()?;
    if let Some(claim) = claim {
        match fate::fate(claim, Retention::Delete, seen) {
            Fate::Shared(owner) => {
                return Err(Failure::refused(format!("claim {} is also owned by {owner}", claim.name()))
                    .hint("take that owner off it first"));
            }
            Fate::Protected if aside.is_none() && claim.bound => {
                let keep: String = seen.scope.command(&format!("etcd replace {} --keep-pvc", ordinal.0));
                return Err(protected(&format!("this would delete claim {}", claim.name()), seen)
                    .hint(format!("set it aside instead: {keep}")));
            }
            _ => draft.opening.doomed.extend([Doomed::entry(claim)]),
        }
    }
    draft.preview.notes.extend(aside.as_ref().map(|aside| {
        format!("The old volume stays, under the claim {}, until a deleting deinit or volumes prune.", aside.to)
    }));
    draft.opening.task = Some(Task::Replace { ordinal, aside });
    Ok(draft)
}

/// The others must be a quorum of the cluster as it is, or the member cannot be removed from it.
fn require_others(ordinal: Ordinal, record: &Record, seen: &Observed) -> Result<(), Failure> {
    let voters: Vec<Ordinal> = record.in_state(MemberState::Voting).collect();
    let healthy: usize = voters.iter().filter(|other| **other != ordinal && seen.etcd.is_healthy(**other)).count();
    if is_quorum(healthy, voters.len()) || !voters.contains(&ordinal) {
        return Ok(());
    }
    let hint: String = match health::of_etcd(record, seen).into_iter().find_map(|problem| problem.remedy) {
        Some(remedy) => format!("run: {remedy}"),
        None => format!("add members first: {}", seen.scope.command("upgrade --etcd-replicas 3")),
    };
    Err(Failure::refused(format!(
        "without {ordinal}, the healthy members are no quorum: {healthy} of {}",
        voters.len()
    ))
    .hint(hint))
}

fn aside(claim: &Claim, seen: &Observed) -> Result<Aside, Failure> {
    let volume: &Volume = seen
        .volume_of(claim)
        .ok_or_else(|| Failure::refused("--keep-pvc moves a volume to another claim, and you may not read volumes"))?;
    let suffix: String = claim.uid().0.chars().take(8).collect();
    Ok(Aside {
        from: claim.uid().clone(),
        to: format!("{}-detached-{suffix}", claim.name()),
        volume: volume.handle.name.clone(),
        reclaim: volume.reclaim,
    })
}

pub fn defragment(seen: &Observed) -> Result<Draft, Failure> {
    let record: &Record = recorded(seen)?;
    require_idle(record, seen)?;
    require_member(Ordinal(0), record)?;
    if let Some(ailing) = record.in_state(MemberState::Voting).find(|ordinal| !seen.etcd.is_healthy(*ordinal)) {
        return Err(Failure::refused(format!("{ailing} is not healthy, so no other member can be spared"))
            .hint(seen.scope.see_status()));
    }
    let mut draft: Draft = Draft::in_place("Defragment etcd".into(), record, seen)?;
    draft.preview.steps = vec![
        "rewrite each member's database in turn, the leader's last".into(),
        "clear the space alarm, if there is one".into(),
    ];
    draft
        .preview
        .warnings
        .extend((record.members.len() == 1).then(|| "etcd has one member, so the plane pauses meanwhile".to_owned()));
    Ok(Draft { aim: Aim::Defragment, opening: record.clone(), ..draft })
}
