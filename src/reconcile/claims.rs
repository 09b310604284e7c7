//! Keeps what is written on claims and volumes true: owner references, metadata and times.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::{
    Action, Patch,
    step::{Stage, perform},
};
use crate::{
    format::{Phase, Record, VolumeMetadata, names},
    observed::{Claim, CompletedStep, Object, Observed},
    spec::Retention,
};

/// Owner references delete claims, whatever the policy says. This takes them off all that are to stay.
pub fn release(record: &Record, seen: &Observed) -> Stage {
    let kept = seen.claims.iter().filter(|claim| !record.is_to_delete(claim) && claim.is_collectable());
    // A set adopts any claim of the right name. Only a reference to one of the plane's own objects is undone.
    let adopted =
        seen.foreign_claims.iter().filter(|claim| seen.objects.iter().any(|object| claim.is_owned_by(&object.uid())));
    perform(kept.chain(adopted).map(|claim| set_owners(claim, None)))
}

/// Kubernetes never revisits the claims of earlier scale-downs, so a change of policy would miss them.
pub fn follow_policy(record: &Record, set: &Object, when_deleted: Option<Retention>, seen: &Observed) -> Stage {
    let owner = OwnerReference {
        api_version: "apps/v1".into(),
        kind: "StatefulSet".into(),
        name: set.name().to_owned(),
        uid: set.uid().0,
        ..OwnerReference::default()
    };
    let correct = |claim: &Claim| -> Option<Action> {
        let scaled_down = claim.ordinal?.0 >= record.set_size() && seen.member_pod(claim.ordinal?).is_none();
        match when_deleted {
            Some(Retention::Delete) if scaled_down && claim.owners.is_empty() => Some(set_owners(claim, Some(&owner))),
            Some(Retention::Delete) => None,
            Some(Retention::Retain) | None => claim.is_collectable().then(|| set_owners(claim, None)),
        }
    };
    perform(seen.claims.iter().filter(|claim| !record.is_to_delete(claim) && !claim.terminating).filter_map(correct))
}

fn set_owners(claim: &Claim, set: Option<&OwnerReference>) -> Action {
    let others = claim.foreign_owners().cloned().collect();
    Action::Patch(claim.object_ref.clone(), Patch::Owners { set: set.cloned(), others })
}

pub fn annotate(record: &Record, seen: &Observed) -> Stage {
    perform(seen.claims.iter().flat_map(|claim| annotations(claim, record, seen)))
}

fn annotations(claim: &Claim, record: &Record, seen: &Observed) -> Vec<Action> {
    let mut metadata = VolumeMetadata::wanted(claim, record, &seen.scope.namespace).or_else(|| claim.metadata.clone());
    if let Some(metadata) =
        metadata.as_mut().filter(|_| seen.completed.contains(&CompletedStep::PrunedDataDirs(claim.uid().clone())))
    {
        metadata.generations = record.generations_to_keep(metadata);
    }
    let leaving = matches!(record.phase, Phase::Retaining | Phase::Retained | Phase::Purging);
    let in_use = !leaving
        && claim.ordinal.is_some_and(|ordinal| record.members.contains_key(&ordinal))
        && !record.is_to_delete(claim);
    let since = (!in_use).then(|| claim.unused_since.unwrap_or(seen.now));
    // A claim that is about to be deleted needs only true versions, but its volume may outlive it.
    let last_run = |metadata: &Option<VolumeMetadata>| metadata.as_ref().map(|metadata| metadata.last_run);
    let claim_lags = match (record.is_to_delete(claim), claim.terminating) {
        (true, true) => false,
        (true, false) => last_run(&claim.metadata) != last_run(&metadata),
        // It lasts as long as its member's pod, and until then a lost record is rebuilt from it.
        (false, true) => record.has_data_on(claim) && claim.metadata != metadata,
        (false, false) => claim.metadata != metadata || claim.unused_since.is_some() == in_use,
    };
    let volume =
        seen.volume_of(claim).filter(|_| metadata.is_some() && !seen.completed.contains(&CompletedStep::DeniedVolumes));
    // While a volume moves two claims name it, and would each write their own.
    let volume = volume.filter(|volume| volume.claim.as_ref().is_none_or(|holder| holder == claim.uid()));
    let volume = volume.filter(|volume| volume.metadata != metadata || volume.unused_since.is_some() == in_use);
    let targets = [claim_lags.then_some(&claim.object_ref), volume.map(|volume| &volume.object_ref)];
    let patch = Patch::Annotate { id: record.id.clone(), metadata: metadata.map(Box::new), unused_since: since };
    targets.into_iter().flatten().map(|target| Action::Patch(target.clone(), patch.clone())).collect()
}

/// The host looks at a waiting claim every 15 seconds, or when it changes.
pub fn requeue(claim: &Claim, seen: &Observed) -> Option<Action> {
    let round = seen.now.as_second();
    let due = seen.find(claim.object_ref.kind, claim.name())?.annotation(names::REFRESH) != Some(&round.to_string());
    due.then(|| Action::Patch(claim.object_ref.clone(), Patch::Refresh(round)))
}
