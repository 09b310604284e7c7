//! `deinit`.

use super::{
    Consent, Context, admit,
    draft::{Draft, Purpose},
};
use crate::{
    failure::Failure,
    format::{ClaimToDelete, Destination, Phase, Record},
    observed::{Kind, Object, Observed},
    reconcile::{
        Removal,
        fate::{self, Fate, RetentionDecision, RetentionSource, RetentionTrigger},
    },
    spec::{Policy, Retention, Storage},
};

#[derive(Clone, Debug, Default)]
pub struct Deinit {
    pub policy: Option<Policy>,
    pub purge_namespace: bool,
    pub backup: Option<Destination>,
}

/// What `--purge-namespace` must not take from anyone else.
pub const WORKLOADS_AND_DATA: [Kind; 10] = [
    Kind::Deployment,
    Kind::StatefulSet,
    Kind::DaemonSet,
    Kind::CronJob,
    Kind::Job,
    Kind::ReplicaSet,
    Kind::ReplicationController,
    Kind::Pod,
    Kind::Claim,
    Kind::Secret,
];

/// The plane's pull secrets, and service accounts' tokens, are of no use without it.
pub fn is_foreign(object: &Object, seen: &Observed) -> bool {
    let is_own =
        seen.objects.iter().any(|own| own.uid() == object.uid()) || (seen.id.is_some() && object.plane() == seen.id);
    let is_token = object.text("/type") == Some("kubernetes.io/service-account-token");
    let pulls = seen.spec().is_some_and(|spec| spec.images.pull_secrets.iter().any(|name| name == object.name()));
    !is_own && !(object.kind == Kind::Secret && (is_token || pulls))
}

/// Whether data may be somewhere else than on claims: in an external etcd, or on released volumes.
pub(super) fn may_have_data_elsewhere(record: &Record, seen: &Observed) -> bool {
    match record.spec() {
        Some(spec) => record.has_served() && spec.storage() != Storage::EmptyDir,
        None => seen.keys().is_some() && !fate::is_in_pods(seen),
    }
}

/// Where nothing of the data could be kept, the keys and the record would be of no use.
fn decision(policy: Option<Policy>, record: &Record, seen: &Observed) -> RetentionDecision {
    let decision = fate::decide(RetentionTrigger::Removal, policy, seen);
    let has_nothing = seen.claims.is_empty() && !may_have_data_elsewhere(record, seen);
    if has_nothing { RetentionDecision { retention: Retention::Delete, ..decision } } else { decision }
}

pub(super) fn draft(asked: &Deinit, context: &Context<'_>) -> Result<Draft, Failure> {
    let (record, seen) = (context.record()?, context.seen);
    let decision = decision(asked.policy, record, seen);
    let deletes = decision.retention == Retention::Delete;
    if seen.namespace.as_ref().is_some_and(Object::is_terminating) {
        return wait_for_namespace(deletes, record, seen);
    }
    let is_stopped = !seen.is_running() && seen.record.as_ref().is_some_and(|record| record.phase == Phase::Retained);
    if !deletes && is_stopped && !asked.purge_namespace {
        return Ok(Draft::nothing(record, seen));
    }
    let removal = Removal { data: decision.retention, purge_namespace: asked.purge_namespace, backup: None };
    let mut draft = Draft::new(Purpose::Remove(removal), "", initial_record(decision.retention, record, seen)?);
    describe(&mut draft, asked, decision, seen);
    Ok(draft)
}

/// The record that begins a removal, for `deinit` and for the commands that have one as a part.
pub(super) fn initial_record(data: Retention, record: &Record, seen: &Observed) -> Result<Record, Failure> {
    let deletes = data == Retention::Delete;
    if deletes && !seen.claims.is_empty() && seen.others.iter().any(|other| other.kind == Kind::StatefulSet) {
        return Err(Failure::refused("another install's etcd runs in the namespace, and has the plane's claims")
            .hint("remove that install first"));
    }
    let mut initial_record = record.clone();
    admit::drop_task(&mut initial_record);
    admit::catch_up(&mut initial_record);
    initial_record.phase = if deletes { Phase::Purging } else { Phase::Retaining };
    // Those that are gone stay named, so that their volumes are still reported.
    initial_record.to_delete.retain(|uid, _| match seen.claims.iter().find(|claim| claim.uid() == uid) {
        Some(claim) => !deletes && (claim.terminating || record.is_in_the_way(claim)),
        None => deletes,
    });
    let going = seen.claims.iter().filter(|claim| fate::fate(claim, data, seen) == Fate::Delete);
    initial_record.to_delete.extend(going.map(ClaimToDelete::entry));
    // A claim that has yet to be made cannot be named, so its volume is reported instead.
    for moving in std::mem::take(&mut initial_record.volume_moves) {
        let is_made = seen.claims.iter().any(|claim| {
            claim.name() == moving.to && *claim.uid() != moving.from && claim.volume.as_ref() == Some(&moving.volume)
        });
        if is_made || !deletes {
            initial_record.volume_moves.push(moving);
        } else {
            initial_record
                .to_delete
                .entry(moving.from)
                .or_insert(ClaimToDelete { claim: moving.to, volume: Some(moving.volume) });
        }
    }

    Ok(initial_record)
}

fn describe(draft: &mut Draft, asked: &Deinit, decision: RetentionDecision, seen: &Observed) {
    let (deletes, source, preview) = (decision.retention == Retention::Delete, decision.source, &mut draft.preview);
    let source = if draft.initial_record.spec().is_none() && source != RetentionSource::Flag && !deletes {
        RetentionSource::NoRecord
    } else {
        source
    };
    let external = seen.spec().is_some_and(|spec| spec.storage() == Storage::External);
    let is_elsewhere = seen.claims.is_empty() && (external || seen.host_path().is_some());
    preview.summary = match (deletes, is_elsewhere) {
        (_, true) => "Remove the plane",
        (true, false) => "Remove the plane and DESTROY its data",
        (false, false) => "Remove the plane and keep its data",
    }
    .into();
    let claims = if seen.claims.is_empty() { "" } else { "the claims, " };
    let steps = [
        (seen.is_running(), "stop the controllers, then the API servers".into()),
        (seen.is_running() && !external, "stop etcd".into()),
        (!draft.initial_record.volume_moves.is_empty(), "finish moving the volumes that are to be kept".into()),
        (deletes && !seen.claims.is_empty(), format!("delete the claims, {source}")),
        (deletes, "delete the keys, then the record".into()),
        (!deletes, format!("keep {claims}the keys and the record, {source}")),
        (asked.purge_namespace, format!("delete namespace {}", seen.scope.namespace)),
    ];
    preview.steps = steps.into_iter().filter(|(due, _)| *due).map(|(_, step)| step).collect();
    if external {
        preview.notes.push("The external etcd is not touched: the plane's keys and values stay in it.".into());
    }
    let on_a_node = |path| format!("etcd's data is in {path} on its node, and stays behind whatever the policy");
    preview.warnings.extend(seen.host_path().map(on_a_node));
    if fate::is_in_pods(seen) {
        preview.warnings.push("the data is in emptyDir volumes, and goes with etcd's pods whatever the policy".into());
    }
    for claim in &seen.claims {
        let is_moving = draft.initial_record.move_from(claim).is_some();
        let what = match fate::fate(claim, decision.retention, seen) {
            Fate::Shared(owner) => format!("is also owned by {owner}, so it is left and deinit ends in failure"),
            Fate::Keep if claim.terminating && !is_moving => {
                "is already being deleted, and goes once etcd stops".into()
            }
            Fate::Keep | Fate::Protected | Fate::Delete => continue,
        };
        preview.warnings.push(format!("claim {} {what}", claim.name()));
    }
}

fn wait_for_namespace(deletes: bool, record: &Record, seen: &Observed) -> Result<Draft, Failure> {
    if !deletes {
        let message = format!(
            "namespace {} is being deleted, and takes the plane's claims and keys with it",
            seen.scope.namespace
        );
        let recover = seen.scope.command("volumes recover");
        return Err(Failure::refused(message)
            .hint(format!("volumes whose reclaim policy is Retain survive; afterwards run: {recover}")));
    }
    let summary = "Wait for the namespace, which is being deleted already";
    Ok(Draft { consent: Consent::Implied, ..Draft::new(Purpose::Vanish, summary, Record::new(record.id.clone())) })
}
