//! Released volumes: binding them again, and having the host delete them.

use super::{
    Action, Wait, claims, moves,
    step::{Stage, perform, save, until},
};
use crate::{
    failure::Failure,
    format::{Member, MemberState, PlaneId, Reclaim},
    observed::{Claim, Observed, Volume},
};

/// It needs no record: the metadata goes from the volumes to their new claims.
pub fn rebind(id: &PlaneId, volumes: &[Volume], seen: &Observed) -> Stage {
    let annotated = || volumes.iter().filter_map(|volume| Some((volume, volume.metadata.as_ref()?)));
    let claimless = annotated().filter(|(_, metadata)| seen.claim(metadata.ordinal).is_none());
    let create = claimless
        .map(|(volume, metadata)| moves::create_claim(id, &metadata.ordinal.claim(), volume, Some(metadata.clone())));
    perform(create.collect::<Stage<Vec<_>>>()?)?;

    let claims: Vec<_> = annotated().filter_map(|(_, metadata)| seen.claim(metadata.ordinal)).collect();
    let bind = |claim: &&Claim| {
        Some(Action::bind(seen.volume_of(claim).filter(|volume| volume.released)?, claim, &seen.scope.namespace))
    };
    perform(claims.iter().filter_map(bind))?;
    let unbound: Vec<_> = claims.iter().filter(|claim| !claim.bound).collect();
    perform(unbound.iter().filter_map(|claim| claims::requeue(claim, seen)))?;
    until(unbound.is_empty(), || {
        Wait::new("the claims to be bound").on(unbound.iter().map(|claim| claim.object_ref.clone()))
    })?;
    // Where etcd runs, its own answer is awaited instead.
    let Some(record) = seen.record.as_ref().filter(|_| !seen.is_running()) else { return Ok(()) };
    save(record, |record| {
        for (_, metadata) in annotated() {
            // A record that was made from some of the claims knows nothing of the others.
            let is_its = |member: &&mut Member| {
                member.generation == metadata.generation()
                    || (member.storage_uid.is_none() && metadata.cluster_id == record.cluster_id)
            };
            if let Some(member) = record
                .members
                .get_mut(&metadata.ordinal)
                .filter(|member| member.state == MemberState::Voting)
                .filter(is_its)
            {
                member.generation = metadata.generation();
                record.last_generation = record.last_generation.max(member.generation);
                member.storage_uid = seen.claim(metadata.ordinal).map(|claim| claim.uid().clone());
            }
        }
    })
}

/// Deleting the object would leave the disk behind, so its provisioner is asked to delete both.
pub fn delete(confirmed: &[Volume], seen: &Observed) -> Stage {
    let mut left = Vec::new();
    for before in confirmed {
        let Some(now) = seen.volume(&before.object_ref.name).filter(|now| now.object_ref.uid == before.object_ref.uid)
        else {
            continue;
        };
        if !now.released || now.claim != before.claim {
            return Err(Failure::stuck(format!("{} was left, because it has been bound again", now.object_ref)).into());
        }
        if let Some(why) = now.failure.as_ref().filter(|_| now.reclaim == Reclaim::Delete) {
            let failure = Failure::stuck(format!("the host cannot delete {}: {why}", now.object_ref));
            return Err(failure.hint("delete its disk yourself, and then the volume with kubectl").into());
        }
        left.push(now);
    }
    let retained = left.iter().filter(|volume| volume.reclaim == Reclaim::Retain);
    perform(retained.map(|volume| Action::set_reclaim(volume, Reclaim::Delete)))?;
    until(left.is_empty(), || {
        Wait::new("the provisioner to delete the volumes").on(left.iter().map(|volume| volume.object_ref.clone()))
    })
}
