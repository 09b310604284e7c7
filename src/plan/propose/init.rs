//! `init`: a new plane, the rest of an install, or a start from retained data.

use super::{Consent, Draft, Fresh, busy, deinit, upgrade};
use crate::{
    failure::{Failure, Reason},
    pki::Keys,
    plan::{OnTrouble, data, health},
    spec::{
        Spec, Storage,
        layer::{Difference, Request, differences},
        skew,
    },
    state::{MemberState, Observed, Phase, Record, Stamp},
    words::count,
};

/// The answer to what becomes of retained data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retained {
    Reuse,
    Discard,
}

pub struct Asked<'a> {
    pub request: &'a Request,
    pub retained: Option<Retained>,
    /// The files of an external etcd, if this command names them.
    pub supplied: Keys,
    /// The `upgrade` command with the same settings.
    pub as_upgrade: String,
    pub resume_controllers: bool,
}

/// Whether there is data that no plane serves, so that the user has a choice to make.
pub fn finds_retained(seen: &Observed) -> bool {
    match &seen.record {
        Some(record) => record.is_retained(),
        None => !seen.claims.is_empty(),
    }
}

/// `None` if the plane is healthy and as asked.
pub fn draft(asked: &Asked<'_>, fresh: Fresh, seen: &Observed) -> Result<Option<Draft>, Failure> {
    let purging: bool = seen.record.as_ref().is_some_and(|record| record.phase == Phase::Purging);
    if asked.retained == Some(Retained::Discard) && (purging || finds_retained(seen)) {
        return start_over(asked.request.resolve(None)?, asked, fresh, seen).map(Some);
    }
    super::require_own(seen)?;
    let Some(record) = seen.record.as_ref().filter(|record| record.spec().is_some() || purging) else {
        return unrecorded(asked, fresh, seen).map(Some);
    };
    match record.phase {
        Phase::Purging => Err(busy(record, seen)),
        Phase::Retaining | Phase::Retained => restart(asked, record, fresh, seen).map(Some),
        _ if record.seed().is_some_and(|seed| !seed.planted) => Err(busy(record, seen)),
        Phase::Installing if record.has_served() => restart(asked, record, fresh, seen).map(Some),
        Phase::Installing => resume(asked, record, fresh, seen).map(Some),
        Phase::Ready | Phase::Changing => installed(asked, record, seen),
    }
}

pub(super) fn describe(spec: &Spec) -> Vec<String> {
    let members: String = count(spec.members() as usize, "member");
    let store: String = match (&spec.etcd.external, spec.storage()) {
        (Some(external), _) => {
            format!("use the external etcd at {}, under {}", external.servers.join(", "), spec.etcd.key_prefix)
        }
        (None, Storage::EmptyDir) => {
            format!("start etcd {} with {members} on emptyDir", spec.etcd.version)
        }
        (None, _) => format!("start etcd {} with {members}, policy {}", spec.etcd.version, spec.etcd.pvc_delete_policy),
    };
    let servers: String = count(spec.components.of(spec.profile.api_server()).replicas as usize, "API server");
    let rest: String = spec
        .karmada
        .as_ref()
        .map_or_else(|| "the controllers".into(), |karmada| format!("Karmada {}", karmada.version));
    vec![store, format!("start {servers} of Kubernetes {}, and {rest}", spec.kubernetes_version)]
}

fn install(spec: Spec, asked: &Asked<'_>, record: &Record, keys: Keys) -> Result<Draft, Failure> {
    let keys: Keys = upgrade::with_supplied(keys, &asked.supplied, &spec, None)?;
    let mut draft: Draft = Draft::new(format!("Install a {} plane", spec.profile), record, spec, keys);
    if draft.opening.members.is_empty()
        || draft.opening.in_state(MemberState::Founding).any(|_| record.set_size() != draft.spec.members())
    {
        draft.opening.found(draft.spec.members());
    }
    draft.preview.steps = describe(&draft.spec);
    draft.consent = Consent::Implied;
    Ok(draft)
}

fn start_over(spec: Spec, asked: &Asked<'_>, fresh: Fresh, seen: &Observed) -> Result<Draft, Failure> {
    let (purge, claims) = deinit::purge(seen)?;
    let mut draft: Draft = install(spec, asked, &Record::new(fresh.id), fresh.keys)?;
    draft.preview.steps.insert(0, "remove what is there, with its data and keys".into());
    draft.preview.claims = claims;
    draft.purge = Some(purge);
    draft.consent = Consent::to_destroy(seen);
    Ok(draft)
}

fn resume(asked: &Asked<'_>, record: &Record, fresh: Fresh, seen: &Observed) -> Result<Draft, Failure> {
    let spec: Spec = asked
        .request
        .resolve(record.spec().filter(|spec| asked.request.profile().is_none_or(|profile| profile == spec.profile)))?;
    let storage = |spec: &Spec| (spec.profile, spec.storage(), spec.etcd.storage_class.clone(), spec.etcd.pvc_size);
    let fits: bool =
        record.spec().map(storage) == Some(storage(&spec)) && skew::version_problems(record.ran, &spec).is_empty();
    if record.origin.is_some() {
        return restart(asked, record, fresh, seen);
    }
    if !fits {
        // Claims that were never bound hold nothing.
        let holds_data: bool = seen.claims.iter().any(|claim| claim.bound);
        let unprotected: Observed = Observed {
            record: Some(record.with(|record| record.target.iter_mut().for_each(|spec| spec.protect &= holds_data))),
            ..seen.clone()
        };
        let draft: Draft = start_over(spec, asked, fresh, &unprotected)?;
        return Ok(Draft { consent: if holds_data { draft.consent } else { Consent::Implied }, ..draft });
    }
    let mut draft: Draft = install(spec, asked, record, seen.keys().map_or(fresh.keys, Keys::from))?;
    draft.preview.summary = format!("Finish installing a {} plane", draft.spec.profile);
    Ok(draft)
}

fn unrecorded(asked: &Asked<'_>, fresh: Fresh, seen: &Observed) -> Result<Draft, Failure> {
    let Some(id) = &seen.id else {
        return install(asked.request.resolve(None)?, asked, &Record::new(fresh.id), fresh.keys);
    };
    // A run that was killed before its first record can have left a helper pod.
    if seen.objects.iter().all(|object| object.component() == crate::state::names::HELPER) {
        return install(asked.request.resolve(None)?, asked, &Record::new(id.clone()), fresh.keys);
    }
    let Some(mut record) = Stamp::rebuild_record(id, &seen.claims) else {
        let failure: Failure = Failure::refused(
            "the namespace holds parts of a plane whose record is missing, and no claim says what it holds",
        );
        return Err(failure.hint(format!("remove them with: {}", seen.scope.purge_command())));
    };
    // The stamps do not say where the images come from.
    let registry: Option<String> = asked.request.merge(None)?.images.registry;
    record.applied.iter_mut().for_each(|spec| spec.images.registry.clone_from(&registry));
    let mut draft: Draft = restart(asked, &record, fresh, seen)?;
    draft.preview.warnings.push("the plane's record is missing; its versions and size come from the claims, and every other setting from this command".into());
    Ok(draft)
}

fn restart(asked: &Asked<'_>, record: &Record, fresh: Fresh, seen: &Observed) -> Result<Draft, Failure> {
    let spec: Spec = asked.request.resolve(record.spec())?;
    let problems: Vec<String> = upgrade::problems(record, &spec);
    Failure::all_of(Reason::CheckFailed, problems).map_err(|failure| {
        failure.hint("leave those settings out to keep the recorded ones, or add --discard-data to start empty")
    })?;
    let keys: Keys =
        upgrade::with_supplied(seen.keys().map_or(fresh.keys, Keys::from), &asked.supplied, &spec, Some(seen))?;
    let summary: &str = if record.phase == Phase::Installing {
        "Finish starting the plane"
    } else {
        "Start the plane again from its retained data"
    };
    let mut draft: Draft = Draft::new(summary.into(), record, spec, keys);
    if record.members.is_empty() && draft.spec.members() > 0 {
        draft.opening.found(draft.spec.members());
    }
    data::require_quorum(&draft.opening, seen)?;
    for lost in seen.lost_members(&draft.opening) {
        draft.preview.warnings.push(format!("the data of {lost} is missing, so it is copied from the other members"));
        draft.opening.set_state(lost, MemberState::Leaving);
    }
    if seen.keys().is_none() {
        if seen.is_running() {
            return Err(Failure::refused("the plane's keys are missing while it runs")
                .hint(format!("stop it first: {}", seen.scope.command("deinit --etcd-pvc-delete-policy=Retain"))));
        }
        draft.preview.warnings.push(NEW_KEYS.into());
    }
    draft.respect_hand(asked.request, seen);
    draft.scale_down(asked.request.own_policy(&draft.spec), seen);
    draft.preview.steps = describe(&draft.spec);
    draft.consent = Consent::Implied;
    Ok(draft)
}

pub(super) const NEW_KEYS: &str =
    "the plane gets new keys: kubeconfigs, service account tokens and certificates from before no longer work";

fn installed(asked: &Asked<'_>, record: &Record, seen: &Observed) -> Result<Option<Draft>, Failure> {
    let spec: Spec = asked.request.resolve(record.spec())?;
    let changes: Vec<Difference> = record.spec().map(|recorded| differences(recorded, &spec)).unwrap_or_default();
    if !changes.is_empty() {
        let paths: Vec<&str> = changes.iter().map(|change| change.path.as_str()).collect();
        let message: String = format!(
            "namespace {} has a plane already, with other settings: {}",
            seen.scope.namespace,
            paths.join(", ")
        );
        return Err(Failure::refused(message).hint(format!("to change them, run: {}", asked.as_upgrade)));
    }
    if health::problems(seen).is_empty() && !(record.held && asked.resume_controllers) {
        return Ok(None);
    }
    data::require_quorum(record, seen)?;
    let mut draft: Draft = Draft::in_place("Bring the plane back to its recorded settings".into(), record, seen)?;
    draft.preview.notes.extend(health::problems(seen).into_iter().map(|problem| format!("Now: {}.", problem.message)));
    draft.on_trouble = OnTrouble::KeepWaiting;
    Ok(Some(draft))
}
