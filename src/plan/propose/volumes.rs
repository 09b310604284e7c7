//! `volumes prune` and `volumes recover`.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{ClaimPlan, Consent, Preview, Proposal, Verb, deinit};
use crate::{
    failure::{Failure, Reason},
    plan::{
        Goal, Intent,
        fate::{self, Fate},
    },
    spec::{Retention, Span},
    state::{Claim, Doomed, Observed, Ordinal, Phase, PlaneId, Record, Stamp, Task, Volume, is_quorum},
};

/// An unknown age never matches.
fn is_old(since: Option<Timestamp>, older_than: Option<Span>, now: Timestamp) -> bool {
    older_than
        .is_none_or(|span| since.is_some_and(|since| now.duration_since(since).as_secs() >= span.0.as_secs() as i64))
}

/// `mounted` are the claims that any pod of the namespace uses.
pub fn prune(older_than: Option<Span>, mounted: &BTreeSet<String>, seen: &Observed) -> Result<Proposal, Failure> {
    let may_go = |claim: &Claim| -> bool {
        fate::fate(claim, Retention::Delete, seen) == Fate::Delete
            && !mounted.contains(claim.name())
            && is_old(claim.unused_since, older_than, seen.now)
    };
    let proposal = |intent: Intent, summary: &str, claims: Vec<ClaimPlan>| Proposal {
        intents: vec![intent],
        preview: Preview { claims, ..Preview::new(summary) },
        consent: Consent::to_destroy(seen),
    };
    match &seen.record {
        Some(record) if record.phase == Phase::Ready => {
            let spare: Vec<&Claim> = seen
                .claims
                .iter()
                .filter(|claim| {
                    claim.ordinal.is_none_or(|ordinal| !record.members.contains_key(&ordinal)) && may_go(claim)
                })
                .collect();
            let intent: Intent = Intent {
                goal: Goal::Prune,
                opening: record.with(|record| record.doomed = spare.iter().map(|claim| Doomed::entry(claim)).collect()),
            };
            let claims: Vec<ClaimPlan> = spare.iter().map(|claim| ClaimPlan::of(claim, Verb::Delete, seen)).collect();
            Ok(if spare.is_empty() {
                Proposal::default()
            } else {
                proposal(intent, "Delete the claims that the plane no longer uses", claims)
            })
        }
        // A prune that was cut off has left the plane purging.
        record
            if record.as_ref().is_none_or(|record| matches!(record.phase, Phase::Retained | Phase::Purging))
                && !seen.is_running() =>
        {
            let begun: bool = record.as_ref().is_some_and(|record| record.phase == Phase::Purging);
            if !seen.claims.iter().all(may_go) || (seen.claims.is_empty() && !begun) {
                return Ok(Proposal::default());
            }
            let (intent, claims): (Intent, Vec<ClaimPlan>) = deinit::purge(seen)?;
            Ok(proposal(intent, "Delete the retained plane, with its keys and record", claims))
        }
        _ => Ok(Proposal::default()),
    }
}

/// Whether a released volume may go with its disk. `planes` are those that still exist.
pub fn may_prune(volume: &Volume, older_than: Option<Span>, planes: &[Observed], now: Timestamp) -> bool {
    let Some(stamp) = volume.stamp.as_ref().filter(|_| volume.released) else { return false };
    let plane: Option<&Observed> = planes.iter().find(|seen| seen.id.as_ref() == Some(&stamp.id));
    let is_needed = |record: &Record| -> bool {
        let moving: bool = matches!(&record.task, Some(Task::Replace { aside: Some(aside), .. }) if aside.volume == volume.handle.name);
        moving || record.members.values().any(|member| member.store.is_some() && member.store == volume.claim)
    };
    let spared: bool =
        plane.map_or(stamp.protected, |seen| fate::is_protected(seen) || seen.record.as_ref().is_some_and(is_needed));
    !spared && is_old(volume.unused_since.or(volume.phase_since), older_than, now)
}

/// For each plane that left any, the volumes that held its members' data last. Those that an earlier
/// run bound again count too. Volumes of another namespace count only for the plane that is `named`.
pub fn recoverable(volumes: &[Volume], named: Option<&PlaneId>, seen: &Observed) -> BTreeMap<PlaneId, Vec<Volume>> {
    let is_free = |volume: &Volume| {
        volume.released || seen.claims.iter().any(|claim| claim.volume.as_ref() == Some(&volume.handle.name))
    };
    let is_meant =
        |stamp: &Stamp| -> bool { named.map_or(stamp.namespace == seen.scope.namespace, |id| *id == stamp.id) };
    let mut current: Vec<(&Volume, &Stamp)> = volumes
        .iter()
        .filter(|volume| is_free(volume))
        .filter_map(|volume| Some((volume, volume.stamp.as_ref().filter(|stamp| stamp.current && is_meant(stamp))?)))
        .collect();
    current.sort_by_key(|(_, stamp)| std::cmp::Reverse(stamp.life()));
    let mut planes: BTreeMap<PlaneId, (&Stamp, BTreeMap<Ordinal, Volume>)> = BTreeMap::new();
    for (volume, stamp) in current {
        let (newest, members) = planes.entry(stamp.id.clone()).or_insert_with(|| (stamp, BTreeMap::new()));
        if stamp.cluster_id == newest.cluster_id && stamp.ordinal.0 < newest.members {
            members.entry(stamp.ordinal).or_insert_with(|| volume.clone());
        }
    }
    let planes = planes.into_iter().map(|(id, (_, members))| (id, members.into_values().collect::<Vec<Volume>>()));
    planes
        .filter(|(id, volumes)| volumes.iter().any(|volume| volume.released) || seen.id.as_ref() == Some(id))
        .collect()
}

pub fn recover(id: PlaneId, volumes: Vec<Volume>, seen: &Observed) -> Result<Proposal, Failure> {
    let stamps = || volumes.iter().filter_map(|volume| Some((volume, volume.stamp.as_ref()?)));
    let is_recorded = |claim: &Claim, ordinal: Ordinal| {
        seen.record.as_ref().is_none_or(|record| {
            record.members.get(&ordinal).is_none_or(|member| member.store.as_ref() == Some(claim.uid()))
        })
    };
    if seen.id.as_ref() == Some(&id)
        && stamps().all(|(volume, stamp)| {
            !volume.released
                && seen.claim(stamp.ordinal).is_some_and(|claim| claim.bound && is_recorded(claim, stamp.ordinal))
        })
    {
        return Ok(Proposal::default());
    }
    let mut problems: Vec<String> = Vec::new();
    if seen.id.as_ref().is_some_and(|other| *other != id) {
        problems.push(format!("namespace {} holds another plane; remove that first", seen.scope.namespace));
    } else if seen.is_running() {
        problems.push(format!(
            "the plane is running; stop it first: {}",
            seen.scope.command("deinit --etcd-pvc-delete-policy=Retain")
        ));
    }
    if seen.namespace.as_ref().is_some_and(|namespace| namespace.is_terminating()) {
        problems.push(format!("namespace {} is still being deleted; wait until it is gone", seen.scope.namespace));
    }
    for (volume, stamp) in stamps() {
        let mut holders =
            seen.claims.iter().chain(&seen.lookalikes).filter(|claim| claim.ordinal == Some(stamp.ordinal));
        if holders.any(|claim| claim.volume.as_ref() != Some(&volume.handle.name)) {
            problems.push(format!(
                "claim {} is in the way, and is for another volume; delete it if it holds nothing of worth",
                stamp.ordinal.claim()
            ));
        }
    }
    Failure::all_of(Reason::CheckFailed, problems)?;
    let plan = |(volume, stamp): (&Volume, &Stamp)| ClaimPlan {
        volume: Some(volume.handle.name.clone()),
        reclaim_policy: Some(volume.reclaim),
        ..ClaimPlan::create(stamp.ordinal.claim(), volume.size, volume.class.clone())
    };
    let mut preview: Preview = Preview {
        claims: stamps().map(plan).collect(),
        ..Preview::new(format!("Bind the released volumes of plane {id} again"))
    };
    if let Some((_, stamp)) = stamps().find(|(_, stamp)| !is_quorum(volumes.len(), stamp.members as usize)) {
        preview.warnings.push(format!(
            "only {} of {} members' volumes are left, which is no quorum; afterwards use etcd recover",
            volumes.len(),
            stamp.members
        ));
    }
    if seen.keys().is_none() {
        preview.warnings.push(format!("the keys went with the namespace, so {}", super::init::NEW_KEYS));
    }
    Ok(Proposal {
        intents: vec![Intent { opening: Record::new(id), goal: Goal::Rebind(volumes) }],
        preview,
        consent: Consent::YesOrNo,
    })
}
