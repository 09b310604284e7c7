//! Moving a volume to a new claim: to set it aside, or because its claim was deleted by mistake.

use serde_json::json;

use super::{
    Action, Wait, claims,
    step::{Stage, perform, save, until},
    stop,
};
use crate::{
    failure::Failure,
    format::{PlaneId, Reclaim, Record, VolumeMetadata, VolumeMove, names},
    observed::{Claim, Kind, Observed, Volume},
    render,
    spec::{Retention, Size},
};

fn volume<'a>(moving: &VolumeMove, seen: &'a Observed) -> Stage<&'a Volume> {
    let gone = || Failure::stuck(format!("volume {} is gone or cannot be read, so it cannot be kept", moving.volume));
    Ok(seen.volume(&moving.volume).ok_or_else(gone)?)
}

fn new_claim<'a>(moving: &VolumeMove, seen: &'a Observed) -> Option<&'a Claim> {
    let is_new = |claim: &&Claim| *claim.uid() != moving.from && claim.volume.as_ref() == Some(&moving.volume);
    seen.claims.iter().filter(is_new).find(|claim| claim.name() == moving.to)
}

/// A claim that only `volume` can satisfy, with its metadata.
pub fn create_claim(id: &PlaneId, name: &str, volume: &Volume, metadata: Option<VolumeMetadata>) -> Stage<Action> {
    let annotations = json!({
        names::VOLUME_METADATA: metadata.as_ref().map(|metadata| json!(metadata).to_string()).unwrap_or_default(),
    });
    let mut claim = render::claim(
        id,
        name,
        volume.size.unwrap_or(Size::gibibytes(1)),
        volume.class.as_deref(),
        Some(&volume.object_ref.name),
        annotations,
    )?;
    if let Some(metadata) = metadata.filter(|metadata| metadata.ordinal.claim() != name) {
        claim.body["metadata"]["annotations"][names::DETACHED] = json!(metadata.ordinal.name());
    }
    Ok(Action::Create(claim))
}

/// Comes before all else: until the volume is read back as Retain, it goes when its pod stops.
pub fn retain_volumes(record: &Record, seen: &Observed) -> Stage {
    let mut actions = Vec::new();
    // One that is gone is reported by the stage that needs it, so that `deinit` can still name another fate.
    for (moving, volume) in record.moves().filter_map(|moving| Some((moving, seen.volume(&moving.volume)?))) {
        let is_old = volume.claim.as_ref() == Some(&moving.from);
        if is_old && moving.member().is_none() && new_claim(moving, seen).is_none() {
            let metadata = volume.metadata.clone().map(|metadata| VolumeMetadata { current: false, ..metadata });
            actions.push(create_claim(&record.id, &moving.to, volume, metadata)?);
        } else if is_old && volume.reclaim == Reclaim::Delete {
            actions.push(Action::set_reclaim(volume, Reclaim::Retain));
        }
    }
    perform(actions)
}

/// For once the old claim is gone. With Delete put back before the volume is bound, the host would delete it.
pub fn bind(moving: &VolumeMove, seen: &Observed) -> Stage {
    let volume = volume(moving, seen)?;
    let Some(claim) = new_claim(moving, seen) else { return Ok(()) };
    // Someone may have deleted a new claim too.
    let is_old = volume
        .claim
        .as_ref()
        .is_some_and(|holder| *holder == moving.from || (volume.released && holder != claim.uid()));
    perform(is_old.then(|| Action::bind(volume, claim, &seen.scope.namespace)))?;
    perform(claims::requeue(claim, seen).filter(|_| !claim.bound))?;
    until(claim.bound && volume.claim.as_ref() == Some(claim.uid()), || {
        Wait::new(format!("{} to be bound", claim.object_ref)).on([claim.object_ref.clone(), volume.object_ref.clone()])
    })?;
    perform((volume.reclaim != moving.reclaim).then(|| Action::set_reclaim(volume, moving.reclaim)))
}

/// Does the rest of one of the record's `volume_moves`. The member's pod stops, and no other.
pub fn finish(record: &Record, moving: &VolumeMove, seen: &Observed) -> Stage {
    let (volume, new) = (volume(moving, seen)?, new_claim(moving, seen));
    let is_in_the_way = |claim: &&Claim| *claim.uid() == moving.from || (claim.name() == moving.to && new.is_none());
    let in_the_way = seen.claims.iter().find(is_in_the_way);
    if in_the_way.is_some_and(|claim| *claim.uid() != moving.from && !record.is_to_delete(claim)) {
        let failure = Failure::stuck(format!("claim {} is in the way, and is for another volume", moving.to));
        return Err(failure.hint(format!("run: {}", seen.scope.command("volumes recover"))).into());
    }
    // The StatefulSet would answer a missing claim with an empty one.
    if in_the_way.is_some() || new.is_none() {
        stop::release_set(record, seen)?;
    }
    if let Some(claim) = in_the_way {
        let pod = claim.ordinal.and_then(|ordinal| seen.find(Kind::Pod, &ordinal.name()));
        stop::delete_all(pod.into_iter(), "the member to stop")?;
        stop::delete_all(seen.find(Kind::Claim, claim.name()).into_iter(), "the old claim to go")?;
    }
    let Some(new) = new else {
        return perform([create_claim(&record.id, &moving.to, volume, volume.metadata.clone())?]);
    };
    bind(moving, seen)?;
    save(record, |record| {
        record.volume_moves.retain(|other| other != moving);
        // Nobody has confirmed the deletion of the new claim.
        if let Some(migration) = record.migration.as_mut().filter(|_| moving.member().is_some())
            && migration.claims.remove(&moving.from).is_some()
        {
            migration.claims.insert(new.uid().clone(), Retention::Retain);
        }
        // Also among the members that a restore may have to go back to.
        let replaced = record.history.last_restore.as_mut().and_then(|restore| restore.replaced.as_mut());
        for members in replaced.map(|before| &mut before.members).into_iter().chain([&mut record.members]) {
            if let Some(member) = moving.member().and_then(|ordinal| members.get_mut(&ordinal)) {
                member.storage_uid = Some(new.uid().clone());
            }
        }
    })
}
