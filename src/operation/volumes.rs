//! `volumes prune` and `volumes recover`.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    ClaimPlan, Context, deinit,
    draft::{Draft, Purpose},
    init,
};
use crate::{
    failure::{Failure, Reason},
    format::{ClaimToDelete, Installer, Ordinal, Phase, PlaneId, Record, VolumeMetadata, VolumeMove},
    observed::{Claim, Observed, Volume, is_quorum},
    reconcile::{
        Removal,
        fate::{self, Fate},
        health,
    },
    spec::{HumanDuration, Retention, Storage},
};

/// An unknown age never matches.
fn is_old(since: Option<Timestamp>, older_than: Option<HumanDuration>, now: Timestamp) -> bool {
    older_than.is_none_or(|duration| {
        since.is_some_and(|since| now.duration_since(since).as_secs() >= duration.0.as_secs() as i64)
    })
}

fn is_unused(claim: &Claim, record: &Record) -> bool {
    claim.ordinal.is_none_or(|ordinal| !record.members.contains_key(&ordinal))
}

/// Whether `volumes prune` might find something in this plane.
pub fn has_unused(older_than: Option<HumanDuration>, seen: &Observed) -> bool {
    seen.best_record().is_some_and(|record| {
        !matches!(prune(older_than, &record, seen), Ok(Draft { purpose: Purpose::Nothing, .. }) | Err(_))
    })
}

pub(super) fn prune(older_than: Option<HumanDuration>, record: &Record, seen: &Observed) -> Result<Draft, Failure> {
    let may_go = |claim: &Claim| {
        fate::fate(claim, Retention::Delete, seen) == Fate::Delete && is_old(claim.unused_since, older_than, seen.now)
    };
    let is_external = match record.spec() {
        Some(spec) => spec.storage() == Storage::External,
        None => seen.keys().is_some_and(|keys| keys.body["data"].get(crate::format::Keys::EXTERNAL_TRUST).is_some()),
    };
    let (phase, is_stopped) = (seen.record.as_ref().map(|record| record.phase), !seen.is_running());
    // The keys stay with data that is in an external etcd.
    let lives_on =
        matches!(phase, Some(Phase::Ready | Phase::Paused)) || (phase == Some(Phase::Retained) && is_external);
    if let Some(stored) = seen.record.as_ref().filter(|_| lives_on) {
        let spare = seen.claims.iter().filter(|claim| is_unused(claim, record) && may_go(claim));
        let initial_record = stored.with(|record| record.to_delete = spare.map(ClaimToDelete::entry).collect());
        if !initial_record.to_delete.is_empty() {
            return Ok(Draft::new(Purpose::Prune, "Delete the claims that the plane no longer uses", initial_record));
        }
    }
    // A prune that was cut off has left the plane purging.
    let is_left = match phase {
        Some(Phase::Purging) => true,
        None | Some(Phase::Retained) => !is_external && !seen.claims.is_empty(),
        Some(
            Phase::Installing | Phase::Ready | Phase::Changing | Phase::Retaining | Phase::Pausing | Phase::Paused,
        ) => false,
    };
    if !(is_left && is_stopped && seen.claims.iter().all(may_go)) {
        return Ok(Draft::nothing(record, seen));
    }
    let removal = Removal { data: Retention::Delete, purge_namespace: false, backup: None };
    let initial_record = deinit::initial_record(Retention::Delete, record, seen)?;
    Ok(Draft::new(Purpose::Remove(removal), "Delete the retained plane, with its keys and record", initial_record))
}

pub(super) fn delete(volumes: &[Volume]) -> Draft {
    Draft::new(
        Purpose::DeleteVolumes(volumes.to_vec()),
        "Delete the released volumes",
        Record::new(PlaneId(String::new())),
    )
}

/// The planes that exist, and the namespaces that hold one which cannot be read.
pub struct Planes<'a> {
    pub readable: &'a [Observed],
    pub unreadable: &'a [String],
}

/// Whether a released volume may go with its disk.
pub fn may_prune(volume: &Volume, older_than: Option<HumanDuration>, planes: &Planes<'_>, now: Timestamp) -> bool {
    let Some(metadata) = volume.metadata.as_ref().filter(|_| volume.released) else { return false };
    let is_its = |seen: &&Observed| {
        seen.id.as_ref() == Some(&metadata.id)
            && (metadata.id != PlaneId::karmadactl() || seen.scope.namespace == metadata.namespace)
    };
    let is_needed = |seen: &Observed| match seen.record.as_ref().filter(|record| record.spec().is_some()) {
        Some(record) => {
            record.moves().any(|moving| moving.volume == volume.object_ref.name)
                || record.matches(metadata.ordinal, metadata)
                || record
                    .members
                    .values()
                    .any(|member| member.storage_uid.is_some() && member.storage_uid == volume.claim)
        }
        None => metadata.current,
    };
    let plane = planes.readable.iter().find(is_its);
    let spared = plane.map_or(metadata.protected, |seen| fate::is_protected(seen) || is_needed(seen));
    !spared
        && !planes.unreadable.contains(&metadata.namespace)
        && is_old(volume.unused_since.or(volume.phase_since), older_than, now)
}

/// For each plane that left any, the volumes that held its members' data last. Those that an earlier
/// run bound again count too. Volumes of another namespace count only for the plane that is `named`.
pub fn recoverable(
    volumes: &[Volume],
    named: Option<&PlaneId>,
    seen: &Observed,
) -> Result<BTreeMap<PlaneId, Vec<Volume>>, Failure> {
    let is_free = |volume: &Volume| {
        volume.released
            || volume.claim.is_none()
            || seen.claims.iter().any(|claim| claim.volume.as_ref() == Some(&volume.object_ref.name))
    };
    let is_meant =
        |metadata: &VolumeMetadata| named.map_or(metadata.namespace == seen.scope.namespace, |id| *id == metadata.id);
    let mut current: Vec<_> = volumes
        .iter()
        .filter(|volume| is_free(volume))
        .filter_map(|volume| {
            Some((volume, volume.metadata.as_ref().filter(|metadata| metadata.current && is_meant(metadata))?))
        })
        .collect();
    current.sort_by_key(|(_, metadata)| std::cmp::Reverse(metadata.generation()));
    let mut planes = BTreeMap::new();
    for (volume, metadata) in current {
        let (newest, members) = planes.entry(metadata.id.clone()).or_insert_with(|| (metadata, BTreeMap::new()));
        if metadata.cluster_id == newest.cluster_id && metadata.ordinal.0 < newest.members {
            members.entry(metadata.ordinal).or_insert_with(|| volume.clone());
        }
    }
    let planes = planes.into_iter().map(|(id, (_, members))| (id, members.into_values().collect::<Vec<Volume>>()));
    let found: BTreeMap<_, _> = planes
        .filter(|(id, volumes)| volumes.iter().any(|volume| volume.released) || seen.id.as_ref() == Some(id))
        .collect();
    // One that cannot be read may be the newest of them.
    let is_of_these = |id: &PlaneId| found.contains_key(id) || named == Some(id);
    let of_these = volumes.iter().filter(|volume| volume.plane.as_ref().is_some_and(is_of_these));
    of_these.filter_map(|volume| volume.unreadable.clone()).next().map_or(Ok(found.clone()), Err)
}

pub(super) fn recover(left: Option<&(PlaneId, Vec<Volume>)>, context: &Context<'_>) -> Result<Draft, Failure> {
    let seen = context.seen;
    if let Some(record) = context.record.filter(|record| left.is_none_or(|(id, _)| *id == record.id)) {
        let moves = moves(record, left.map_or(&[], |(_, volumes)| volumes), seen)?;
        let record = record.with(|record| record.volume_moves.extend(moves));
        if !record.volume_moves.is_empty() {
            return rescue(&Context { record: Some(&record), new_identity: context.new_identity.clone(), ..*context });
        }
    }
    let mut draft = match (left, context.record) {
        (Some((id, volumes)), _) => rebind(id, volumes, seen)?,
        (None, Some(record)) if !seen.returned_members(record).is_empty() => Draft::nothing(record, seen),
        (None, _) => {
            let message = format!("no such plane has left a released volume in {}", seen.scope.namespace);
            let list = seen.scope.within("").command("volumes list");
            let failure = Failure::new(Reason::NotFound, message).hint(format!("see what is there: {list}"));
            let restore = format!("or use a backup: {}", seen.scope.command("restore FILE"));
            let has_lost_data = context.record.is_some_and(|record| health::require_quorum(record, seen).is_err());
            return Err(if has_lost_data { failure.and_hint(restore) } else { failure });
        }
    };
    let returned = context.record.map(|record| seen.returned_members(record)).unwrap_or_default();
    if !returned.is_empty() && seen.is_running() && can_serve(context) {
        let bound = std::mem::replace(&mut draft, context.in_place("Adopt the claims that came back")?);
        draft.preview.steps.extend((!bound.rebind.is_empty()).then(|| "bind the released volumes to them".to_owned()));
        draft.preview.steps.push("check with etcd that they hold the plane's own cluster, and record them".into());
        draft.rebind = bound.rebind;
    }
    Ok(draft)
}

fn can_serve(context: &Context<'_>) -> bool {
    let seen = context.seen;
    let is_ready_to = |record: &Record| {
        record.is_installed()
            && record.restore().is_none_or(|restore| restore.loaded)
            && health::require_quorum(record, seen).is_ok()
    };
    let has_lost_quorum_to_nodes = !seen.etcd.has_quorum() && seen.has_unreachable_member();
    !has_lost_quorum_to_nodes
        && seen.etcd.has_quorum() == seen.etcd.has_sound_quorum()
        && seen.installer() == Installer::Ctl
        && seen.keys().is_some()
        && context.record.is_some_and(is_ready_to)
}

/// For each claim that is being deleted, and for each that is gone already where binding alone would not do.
fn moves(record: &Record, left: &[Volume], seen: &Observed) -> Result<Vec<VolumeMove>, Failure> {
    let unreadable = |claim: &Claim| {
        let message =
            format!("the volume of claim {} cannot be read; you need get and patch on persistentvolumes", claim.name());
        Failure::refused(message)
            .hint(format!("meanwhile, keep its pod running, and take a backup: {}", seen.scope.command("backup FILE")))
    };
    let terminating = health::at_risk(record, seen).map(|claim| {
        Ok(VolumeMove::new(seen.volume_of(claim).ok_or_else(|| unreadable(claim))?, claim.name().to_owned()))
    });
    let lost =
        seen.lost_members(record).into_iter().filter(|ordinal| seen.is_running() || seen.claim(*ordinal).is_some());
    let gone = lost.filter(|_| seen.spec().is_some()).filter_map(|ordinal| {
        let is_its =
            |volume: &&Volume| volume.metadata.as_ref().is_some_and(|metadata| record.matches(ordinal, metadata));
        Some(Ok(VolumeMove::new(left.iter().find(is_its)?, ordinal.claim())))
    });
    let mut moves = terminating.chain(gone).collect::<Result<Vec<_>, Failure>>()?;
    // A rescue waits for every member, so it binds their volumes too.
    let is_rescue = !moves.is_empty()
        || !record.volume_moves.is_empty()
        || health::stranded(seen).any(|claim| is_unused(claim, record));
    let taken = Vec::from_iter(moves.iter().chain(&record.volume_moves).map(|moving| moving.to.clone()));
    let stranded = health::stranded(seen).filter(|claim| is_rescue && taken.iter().all(|name| name != claim.name()));
    moves.extend(stranded.filter_map(|claim| Some(VolumeMove::new(seen.volume_of(claim)?, claim.name().to_owned()))));
    Ok(moves)
}

/// A deleted claim cannot be taken back, so its volume gets a new one. A plane that cannot be served is stopped.
fn rescue(context: &Context<'_>) -> Result<Draft, Failure> {
    const SUMMARY: &str = "Rescue the volumes of the claims that were deleted";
    let (record, seen) = (context.record()?, context.seen);
    let (mut draft, stopping) = if can_serve(context) {
        (context.in_place(SUMMARY)?, "restart each such member in turn, on a new claim for the same volume")
    } else {
        let removal = Removal { data: Retention::Retain, purge_namespace: false, backup: None };
        let initial_record = deinit::initial_record(Retention::Retain, record, seen)?;
        (
            Draft::new(Purpose::Remove(removal), SUMMARY, initial_record),
            "stop the plane, and give each volume a new claim",
        )
    };
    let in_the_way = seen.claims.iter().filter(|claim| record.is_in_the_way(claim));
    draft.initial_record.to_delete.extend(in_the_way.map(ClaimToDelete::entry));

    draft.preview.steps = ["make sure that their reclaim policy is Retain", stopping, "put the reclaim policy back"]
        .map(String::from)
        .into();
    let is_down = record.members.len() == 1 && matches!(draft.purpose, Purpose::Serve);
    draft.preview.warnings.extend(is_down.then(|| "etcd has one member, so the plane is down meanwhile".to_owned()));
    Ok(draft)
}

fn rebind(id: &PlaneId, volumes: &[Volume], seen: &Observed) -> Result<Draft, Failure> {
    let annotated = || volumes.iter().filter_map(|volume| Some((volume, volume.metadata.as_ref()?)));
    let is_recorded = |claim: &Claim, ordinal: Ordinal| {
        let member = seen.record.as_ref().and_then(|record| record.members.get(&ordinal));
        seen.is_running() || member.is_none_or(|member| member.storage_uid.as_ref() == Some(claim.uid()))
    };
    let is_done = |(volume, metadata): (&Volume, &VolumeMetadata)| {
        !volume.released
            && seen.claim(metadata.ordinal).is_some_and(|claim| claim.bound && is_recorded(claim, metadata.ordinal))
    };
    let mut draft =
        Draft::new(Purpose::Nothing, format!("Bind the released volumes of plane {id} again"), Record::new(id.clone()));
    if seen.id.as_ref() == Some(id) && annotated().all(is_done) {
        return Ok(draft);
    }
    let mut problems = Vec::new();
    let has_claim = |(volume, metadata): (&Volume, &VolumeMetadata)| {
        seen.claim(metadata.ordinal).is_some_and(|claim| claim.volume.as_ref() == Some(&volume.object_ref.name))
    };
    if seen.id.as_ref().is_some_and(|other| other != id) {
        problems.push(format!("namespace {} holds another plane; remove that first", seen.scope.namespace));
    } else if seen.is_running() && !annotated().all(has_claim) {
        problems.push(format!(
            "the plane is running; stop it first: {}",
            seen.scope.command("deinit --etcd-pvc-delete-policy=Retain")
        ));
    }
    let wait = |going: String| going.replacen(" being deleted", " still being deleted; wait until it is gone", 1);
    problems.extend(health::terminating_namespace(seen).map(wait));
    for (volume, metadata) in annotated() {
        let mut holders =
            seen.claims.iter().chain(&seen.foreign_claims).filter(|claim| claim.ordinal == Some(metadata.ordinal));
        if holders.any(|claim| claim.volume.as_ref() != Some(&volume.object_ref.name)) {
            problems.push(format!(
                "claim {} is in the way, and is for another volume; delete it if it holds nothing of worth",
                metadata.ordinal.claim()
            ));
        }
    }
    Failure::all_of(Reason::CheckFailed, problems)?;

    let plan = |(volume, metadata): (&Volume, &VolumeMetadata)| ClaimPlan {
        volume: Some(volume.object_ref.name.clone()),
        reclaim_policy: Some(volume.reclaim),
        ..ClaimPlan::create(metadata.ordinal.claim(), volume.size, volume.class.clone())
    };
    draft.preview.claims = annotated().map(plan).collect();
    if let Some((_, metadata)) = annotated().find(|(_, metadata)| !is_quorum(volumes.len(), metadata.members as usize))
    {
        let warning = format!(
            "only {} of {} members' volumes are left, which is no quorum; afterwards use etcd recover",
            volumes.len(),
            metadata.members
        );
        draft.preview.warnings.push(warning);
    }
    if seen.keys().is_none() {
        draft.preview.warnings.push(format!("the keys went with the namespace, so {}", init::NEW_KEYS));
    }
    Ok(Draft { rebind: volumes.to_vec(), ..draft })
}
