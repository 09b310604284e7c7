//! `init`: a new plane, the rest of an install, or a start from retained data.

use std::collections::BTreeSet;

use super::{Consent, Context, NewIdentity, Settings, deinit, draft::Draft, restore::Unreadable};
use crate::{
    failure::Failure,
    format::{Contents, Keys, MemberState, Phase, Record, names},
    observed::Observed,
    reconcile::{health, prefix::Expect},
    spec::{Feature, Retention, Spec, Storage, layer::differences, skew},
    words::{count, listed},
};

#[derive(Clone, Debug)]
pub struct Init {
    pub settings: Settings,
    pub retained: Option<Retained>,
    pub keys_from: Option<Contents>,
    pub unreadable: Unreadable,
}

impl From<Settings> for Init {
    fn from(settings: Settings) -> Self {
        Self { settings, retained: None, keys_from: None, unreadable: Unreadable::Fail }
    }
}

/// The answer to what becomes of retained data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retained {
    Reuse,
    Discard,
}

pub(super) const NEW_KEYS: &str =
    "the plane gets new keys: kubeconfigs, service account tokens and certificates from before no longer work";

/// Whether there is data that no plane serves, so that the user has a choice to make.
pub fn finds_retained(seen: &Observed) -> bool {
    seen.record.as_ref().map_or(!seen.claims.is_empty() || seen.keys().is_some(), Record::is_retained)
}

pub(super) fn draft(asked: &Init, context: Context<'_>) -> Result<Draft, Failure> {
    let (settings, seen) = (&asked.settings, context.seen);
    let Some(record) = context.record else {
        let NewIdentity { id, keys, .. } = context.new_identity;
        return Ok(install(settings.request.resolve(None)?, settings, &Record::new(id), keys));
    };
    if asked.retained == Some(Retained::Discard) && (record.phase == Phase::Purging || finds_retained(seen)) {
        return start_over(settings.request.resolve(None)?, settings, record, context);
    }
    match record.phase {
        _ if record.spec().is_none() => without_settings(settings, record, context),
        _ if seen.spec().is_none() => from_the_claims(settings, record, context),
        Phase::Ready | Phase::Changing => installed(settings, record, &context),
        Phase::Pausing | Phase::Paused if asked.keys_from.is_none() => installed(settings, record, &context),
        Phase::Installing if !record.has_served() && record.origin.is_none() => resume(settings, record, context),
        Phase::Installing | Phase::Retaining | Phase::Retained | Phase::Purging | Phase::Pausing | Phase::Paused => {
            restart(settings, record, context)
        }
    }
}

pub(super) fn describe(spec: &Spec) -> Vec<String> {
    let members = count(spec.members() as usize, "member");
    let store = match (&spec.etcd.external, spec.storage()) {
        (Some(external), _) => {
            format!("use the external etcd at {}, under {}", external.servers.join(", "), spec.etcd.key_prefix)
        }
        (None, Storage::EmptyDir) => {
            format!("start etcd {} with {members} on emptyDir", spec.etcd.version)
        }
        (None, _) => format!("start etcd {} with {members}, policy {}", spec.etcd.version, spec.etcd.pvc_delete_policy),
    };
    let servers = count(spec.components.of(spec.profile.api_server()).replicas as usize, "API server");
    let rest = spec
        .karmada
        .as_ref()
        .map_or_else(|| "the controllers".into(), |karmada| format!("Karmada {}", karmada.version));
    [store, format!("start {servers} of Kubernetes {}, and {rest}", spec.kubernetes_version)]
        .into_iter()
        .chain(describe_schedule(spec))
        .chain(describe_options(&Spec::defaults(spec.profile), spec))
        .collect()
}

pub(super) fn describe_options(from: &Spec, to: &Spec) -> Vec<String> {
    let parts = |spec: &Spec| {
        let inside =
            spec.features().into_iter().filter(|feature| matches!(feature, Feature::KubeProxy | Feature::CoreDns));
        BTreeSet::from_iter(
            spec.deployments()
                .map(|component| component.name.to_owned())
                .chain(inside.map(|feature| feature.to_string())),
        )
    };
    let (added, removed) = (&parts(to) - &parts(from), &parts(from) - &parts(to));
    let hostname = to.route.as_ref().and_then(|route| route.hostname.as_deref()).unwrap_or_default();
    let (before, after) = (from.encrypted_resources(), to.encrypted_resources());
    let steps = [
        (!added.is_empty(), format!("add {}", listed(&added))),
        (!removed.is_empty(), format!("remove {}", listed(&removed))),
        (to.route.is_some() && to.route != from.route, format!("route {hostname} to the API servers")),
        (!before.is_superset(&after), format!("encrypt {}, and check that in etcd", listed(&after - &before))),
        (!after.is_superset(&before), format!("DECRYPT {}", listed(&before - &after))),
        (to.oidc.is_some() && to.oidc != from.oidc, "accept the tokens of the OIDC issuer".into()),
        (to.audit.is_some() && to.audit != from.audit, "have the API servers write an audit log to stdout".into()),
        (
            to.network_policy && !from.network_policy,
            "let only the plane's own pods reach etcd and the controllers".into(),
        ),
    ];
    steps.into_iter().filter(|(due, _)| *due).map(|(_, step)| step).collect()
}

pub(super) fn describe_schedule(spec: &Spec) -> Option<String> {
    let (schedule, url, keep) = (
        spec.snapshots.schedule.as_ref()?,
        spec.snapshots.repository.as_ref()?,
        spec.snapshots.keep.clone().unwrap_or_default(),
    );
    Some(format!("have snapshots saved in {url} at {schedule}, keeping {keep}"))
}

fn install(spec: Spec, settings: &Settings, record: &Record, keys: Keys) -> Draft {
    let (members, steps) = (spec.members(), describe(&spec));
    let mut draft =
        Draft::serve(format!("Install a {} plane", spec.profile), record, spec, keys.with(&settings.supplied));
    let is_bootstrapping = record.in_state(MemberState::Bootstrapping).next().is_some();
    if record.members.is_empty() || (is_bootstrapping && record.set_size() != members) {
        draft.initial_record.bootstrap(members);
    }
    draft.preview.steps = steps;
    Draft { consent: Consent::Implied, ..draft }
}

fn start_over(spec: Spec, settings: &Settings, old: &Record, context: Context<'_>) -> Result<Draft, Failure> {
    let mut draft = install(spec, settings, &Record::new(context.new_identity.id), context.new_identity.keys);
    draft.preview.steps.insert(0, "remove what is there, with its data and keys".into());
    Ok(Draft { purge: Some(deinit::initial_record(Retention::Delete, old, context.seen)?), ..draft })
}

fn resume(settings: &Settings, record: &Record, context: Context<'_>) -> Result<Draft, Failure> {
    let (request, seen) = (&settings.request, context.seen);
    let spec = request
        .resolve(record.spec().filter(|spec| request.profile().is_none_or(|profile| profile == spec.profile)))?;
    let storage = |spec: &Spec| (spec.profile, spec.storage(), spec.etcd.storage_class.clone(), spec.etcd.pvc_size);
    if record.spec().map(storage) != Some(storage(&spec)) || !skew::version_problems(record.last_run, &spec).is_empty()
    {
        return start_over(spec, settings, record, context);
    }
    let (summary, policy) = (format!("Finish installing a {} plane", spec.profile), request.own_policy(&spec));
    let mut draft = install(spec, settings, record, seen.keys().map_or(context.new_identity.keys, Keys::from));
    draft.scale_down(record.set_size(), policy, seen);
    draft.preview.summary = summary;
    Ok(draft)
}

/// Neither a record nor a claim says what the plane was.
fn without_settings(settings: &Settings, record: &Record, context: Context<'_>) -> Result<Draft, Failure> {
    let (seen, spec, new) = (context.seen, settings.request.resolve(None)?, Record::new(record.id.clone()));
    // A run that was killed before its first record can have left a helper pod.
    if seen.objects.iter().all(|object| object.component() == names::HELPER) {
        return Ok(install(spec, settings, &new, context.new_identity.keys));
    }
    let external = seen.keys().map(Keys::from).filter(|keys| keys.0.contains_key(Keys::EXTERNAL_TRUST));
    let command = |words: &str| seen.scope.command(words);
    let hint = match external {
        Some(keys) if spec.storage() == Storage::External => {
            let mut draft = Draft::serve("Start the plane again on its external etcd", &new, spec.clone(), keys);
            draft.preview.steps = describe(&spec);
            draft.preview.warnings.push("the plane's record is missing, so every setting comes from this command; name the Kubernetes version that it ran".into());
            return Ok(Draft { consent: Consent::Implied, expect: Expect::Own, ..draft });
        }
        Some(_) => format!(
            "its data is in an external etcd; name that again: {}",
            command("init --external-etcd-servers URL --external-etcd-key-prefix PREFIX")
        ),
        None if seen.claims.iter().any(|claim| claim.bound) => format!(
            "look for released volumes: {}\nor put ConfigMap {} back from a backup of the host\nor stop what runs, and bring a backup up beside the claims: {}",
            command("volumes recover"),
            names::RECORD,
            command("init --from-backup FILE")
        ),
        None => format!(
            "look for released volumes: {}\nif there are none, no data is left; remove the rest: {}",
            command("volumes recover"),
            seen.scope.purge_command()
        ),
    };
    Err(Failure::refused(
        "the namespace holds parts of a plane whose record is missing, and no claim says what it holds",
    )
    .hint(hint))
}

fn from_the_claims(settings: &Settings, rebuilt: &Record, context: Context<'_>) -> Result<Draft, Failure> {
    // The volumes' metadata does not say where the images come from.
    let registry = settings.request.merge(None)?.images.registry;
    let record = rebuilt.with(|record| {
        record.applied.iter_mut().chain(&mut record.target).for_each(|spec| spec.images.registry.clone_from(&registry))
    });
    let mut draft = restart(settings, &record, context)?;
    draft.preview.warnings.push("the plane's record is missing; its versions and size come from the claims, and every other setting from this command".into());
    Ok(draft)
}

pub(super) fn restart(settings: &Settings, record: &Record, context: Context<'_>) -> Result<Draft, Failure> {
    let (seen, spec) = (context.seen, settings.request.resolve(record.spec())?);
    let summary = match record.phase {
        Phase::Installing => "Finish starting the plane",
        _ => "Start the plane again from its retained data",
    };
    let keys = seen.keys().map_or(context.new_identity.keys.with(&settings.supplied), Keys::from);
    let mut draft = Draft::serve(summary, record, spec.clone(), keys);
    if record.members.is_empty() && spec.members() > 0 {
        if record.origin.is_some() {
            let failure = Failure::refused("the plane was to come from a backup, which was never loaded");
            return Err(failure.hint(format!("load it: {}", seen.scope.command("restore FILE"))));
        }
        draft.initial_record.bootstrap(spec.members());
    }
    health::require_quorum(&draft.initial_record, seen)?;
    for lost in seen.lost_members(&draft.initial_record) {
        draft.preview.warnings.push(format!("the data of {lost} is missing, so it is copied from the other members"));
        draft.initial_record.set_state(lost, MemberState::Leaving);
    }
    if seen.keys().is_none() {
        allow_new_keys(&mut draft, seen)?;
    }
    draft.scale_down(record.set_size(), settings.request.own_policy(&spec), seen);
    draft.preview.steps = describe(&spec);
    Ok(Draft { consent: Consent::Implied, ..draft })
}

/// Refused while the plane runs, since its pods would not trust them.
pub(super) fn allow_new_keys(draft: &mut Draft, seen: &Observed) -> Result<(), Failure> {
    if seen.is_running() {
        let stop = seen.scope.command("deinit --etcd-pvc-delete-policy=Retain");
        return Err(
            Failure::refused("the plane's keys are missing while it runs").hint(format!("stop it first: {stop}"))
        );
    }
    draft.preview.warnings.push(NEW_KEYS.into());
    Ok(())
}

fn installed(settings: &Settings, record: &Record, context: &Context<'_>) -> Result<Draft, Failure> {
    let (seen, spec) = (context.seen, settings.request.resolve(record.spec())?);
    let changes = record.spec().map(|recorded| differences(recorded, &spec)).unwrap_or_default();
    if !changes.is_empty() {
        let paths: Vec<_> = changes.iter().map(|change| change.path.as_str()).collect();
        let message = format!(
            "namespace {} has a plane already, with other settings: {}",
            seen.scope.namespace,
            paths.join(", ")
        );
        return Err(Failure::refused(message).hint(format!("to change them, run: {}", settings.as_upgrade)));
    }
    let problems = health::problems(seen);
    // Only resume starts it.
    if record.is_paused() {
        return problems
            .into_iter()
            .next()
            .map_or_else(|| Ok(Draft::nothing(record, seen)), |problem| Err(problem.into()));
    }
    if problems.is_empty() && !(record.controllers_paused && settings.resume_controllers) {
        return Ok(Draft::nothing(record, seen));
    }
    health::require_quorum(record, seen)?;
    let mut draft = context.in_place("Bring the plane back to its recorded settings")?;
    draft.preview.notes.extend(problems.into_iter().map(|problem| format!("Now: {}.", problem.message)));
    Ok(draft)
}
