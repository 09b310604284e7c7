//! `upgrade` and `certs renew`.

use super::{
    Context, Settings,
    diff::restarts_etcd,
    draft::{Draft, Purpose},
    init::{describe_options, describe_schedule},
};
use crate::{
    failure::Failure,
    format::{Keys, Phase, Record},
    observed::Observed,
    reconcile::{OnPodError, health},
    spec::{HumanDuration, Release, Spec, layer::differences},
};

/// No pod restarts for these, and a plane that is down may need them changed before it can be mended.
const AMENDABLE: [&str; 4] = ["protect", "etcd.pvcDeletePolicy", "images.helper", "metadata.labels"];

fn is_amendable(path: &str) -> bool {
    AMENDABLE.iter().any(|start| path.starts_with(start))
}

fn changed_paths(from: &Spec, to: &Spec) -> Vec<String> {
    differences(from, to).into_iter().map(|change| change.path).collect()
}

pub(super) fn only_amends(settings: &Settings, seen: &Observed) -> Result<bool, Failure> {
    let Some((record, current)) = seen.record.as_ref().zip(seen.spec()) else {
        // The claims remember protection, and it may have to be lifted from data that nothing can serve.
        let Some(rebuilt) = seen.best_record().filter(|_| seen.is_etcd_down()).and_then(|record| record.applied) else {
            return Ok(false);
        };
        return Ok(
            rebuilt.protect && changed_paths(&rebuilt, &settings.request.resolve(Some(&rebuilt))?) == ["protect"]
        );
    };
    let changed = changed_paths(current, &settings.request.resolve(Some(current))?);
    if record.is_paused() {
        let asks_less = settings.request.resolve(Some(current))?.failure_tolerance < current.failure_tolerance;
        let is_amendable = |path: &String| is_amendable(path) || (asks_less && path == "failureTolerance");
        return Ok(changed.iter().all(is_amendable) && !(settings.resume_controllers && record.controllers_paused));
    }
    // The same command again finishes an upgrade that was cut off.
    // But it must be able to lift the protection from a plane whose etcd has failed since.
    let is_blocked = record.is_protected() && !current.protect && !health::of_etcd(record, seen).is_empty();
    let resumes = record.phase == Phase::Changing && record.task.is_none() && changed.is_empty() && !is_blocked;
    // A member can be replaced only where the spread leaves it a place.
    let asks_less = settings.request.resolve(Some(current))?.failure_tolerance < current.failure_tolerance
        && (record.task.is_some() || !health::of_etcd(record, seen).is_empty());
    let is_amendable = |path: &str| is_amendable(path) || (asks_less && path == "failureTolerance");
    Ok((asks_less || AMENDABLE.iter().any(|path| settings.request.names(path)))
        && changed.iter().all(|path| is_amendable(path))
        && !(resumes || settings.names_crds || (settings.resume_controllers && record.controllers_paused))
        && !health::problems(seen).is_empty())
}

pub(super) fn amend(settings: &Settings, context: &Context<'_>) -> Result<Draft, Failure> {
    let seen = context.seen;
    let record = seen.record.as_ref().filter(|record| record.spec().is_some()).unwrap_or(context.record()?);
    let spec = settings.request.resolve(record.spec())?;
    let initial_record = record.with(|record| {
        // The next command that brings the plane up changes the workloads.
        if record.phase == Phase::Ready
            && record.spec().is_some_and(|own| own.failure_tolerance != spec.failure_tolerance)
        {
            record.phase = Phase::Changing;
        }
        for recorded in record.applied.iter_mut().chain(&mut record.target) {
            recorded.failure_tolerance = recorded.failure_tolerance.min(spec.failure_tolerance);
            (recorded.protect, recorded.etcd.pvc_delete_policy) = (spec.protect, spec.etcd.pvc_delete_policy);
            recorded.images.helper.clone_from(&spec.images.helper);
            recorded.metadata.clone_from(&spec.metadata);
        }
        let keeps_scaled_down = spec.etcd.pvc_delete_policy.when_scaled == crate::spec::Retention::Retain;
        let is_surplus =
            |claim: &str| crate::format::Ordinal::from_claim(claim).is_some_and(|ordinal| ordinal.0 >= spec.members());
        record.to_delete.retain(|_, to_delete| !(keeps_scaled_down && is_surplus(&to_delete.claim)));
    });
    let draft = Draft::new(Purpose::Amend, "Change the plane's recorded settings, and restart nothing", initial_record);
    Ok(Draft { keys: seen.keys().map(Keys::from).unwrap_or_default(), ..draft })
}

pub(super) fn draft(settings: &Settings, context: &Context<'_>) -> Result<Draft, Failure> {
    let (record, seen) = (context.record()?, context.seen);
    let mut draft = context.in_place("Upgrade the plane")?;
    let spec = settings.request.resolve(record.spec())?;
    let current = record.spec().unwrap_or(&spec);
    require_health(record, current, &spec, seen)?;
    (draft.initial_record.target, draft.on_pod_error) = (Some(spec.clone()), OnPodError::Stop);
    draft.scale_down(record.set_size(), settings.request.own_policy(&spec), seen);
    draft.preview.steps = steps(record.applied.as_ref().unwrap_or(current), &spec);
    for component in spec.workloads() {
        let (image, version) = (&spec.components.of(component).image, spec.version(component.release));
        if image.is_some()
            && *image == current.components.of(component).image
            && version != current.version(component.release)
        {
            draft
                .preview
                .warnings
                .push(format!("{} does not move to {version}, because its image is named in full", component.name));
        }
    }
    if draft.initial_record.enters_external_etcd() {
        draft
            .preview
            .notes
            .push("The plane is down while the two are compared. Its claims stay until a deleting deinit.".into());
    }
    Ok(draft)
}

/// A change of how etcd runs may be its repair. Members still restart only while all others are healthy.
fn require_health(record: &Record, from: &Spec, to: &Spec, seen: &Observed) -> Result<(), Failure> {
    let Some(problem) = health::of_etcd(record, seen).into_iter().next() else { return Ok(()) };
    let (changed, shrinks) = (changed_paths(from, to), to.etcd.pvc_size < from.etcd.pvc_size);
    let is_repair = |path: &String| {
        ["components.etcd.", "etcd.quota", "etcd.pvcSize", "images.", "security."]
            .iter()
            .any(|start| path.starts_with(start))
    };
    let is_risky = |path: &String| {
        shrinks
            || ["etcd.version", "kubernetesVersion", "karmada.version", "components.etcd.replicas", "etcd.storageClass"]
                .contains(&path.as_str())
    };
    // The rules on nodes know the ways on for a member whose node is down.
    let has_node_down = seen.has_unreachable_member();
    if record.phase == Phase::Changing
        || has_node_down
        || (changed.iter().any(is_repair) && !changed.iter().any(is_risky))
    {
        return Ok(());
    }
    let hint = problem.remedy.map_or_else(|| seen.scope.see_status(), |remedy| format!("first run: {remedy}"));
    Err(Failure::refused(format!("etcd is not healthy: {}", problem.message)).hint(hint))
}

fn steps(from: &Spec, to: &Spec) -> Vec<String> {
    let (had, has) = (from.members(), to.members());
    let etcd = |spec: &Spec| spec.running_version(Release::Etcd).line;
    let steps = [
        (has == 0 && had > 0, "stop the API servers, compare the two etcds, and switch if they hold the same".into()),
        (has > 0 && etcd(to) < etcd(from), format!("have etcd put its data into the format of {}", etcd(to))),
        (has > 0 && restarts_etcd(from, to), "restart etcd's members one at a time, the leader last".into()),
        (
            to.failure_tolerance > from.failure_tolerance,
            format!("require the spread over {}s, and move the pods that do not meet it", to.failure_tolerance),
        ),
        (has > had, format!("grow etcd from {had} to {has} members, one learner at a time")),
        (
            from.running_version(Release::Kubernetes) != to.running_version(Release::Kubernetes),
            format!("move the API servers to {}, then the controllers", to.running_version(Release::Kubernetes)),
        ),
        (
            from.version(Release::Karmada) != to.version(Release::Karmada),
            format!(
                "move Karmada to {}: its CRDs, webhooks and RBAC, then its components",
                to.version(Release::Karmada)
            ),
        ),
        (has > 0 && has < had, format!("shrink etcd from {had} to {has}, one member at a time")),
        (to.snapshots != from.snapshots && to.snapshots.schedule.is_some(), describe_schedule(to).unwrap_or_default()),
        (from.snapshots.schedule.is_some() && to.snapshots.schedule.is_none(), "stop taking snapshots".into()),
    ];
    let steps = steps.into_iter().filter(|(due, _)| *due).map(|(_, step)| step).chain(describe_options(from, to));
    steps.chain(["roll out what changed, and check that the plane works".into()]).collect()
}

/// It asks for no healthy etcd, because expired certificates are what it mends.
pub(super) fn renew(validity: Option<HumanDuration>, context: &Context<'_>) -> Result<Draft, Failure> {
    let mut draft = Draft { on_pod_error: OnPodError::Stop, ..context.in_place("Renew the plane's certificates")? };
    let Some(spec) = &mut draft.initial_record.target else { return Ok(draft) };
    spec.certificates.validity = validity.unwrap_or(spec.certificates.validity);
    let validity = spec.certificates.validity;
    draft.initial_record.certificate_generation += 1;
    draft.preview.steps = vec![
        format!("issue new certificates for {validity} under the same authorities"),
        "hand them to etcd, which needs no restart".into(),
        "roll the API servers and the controllers".into(),
    ];
    Ok(draft)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        format::{Ordinal, PlaneId},
        spec::{Profile, Version},
    };

    #[test]
    fn no_change_of_version_passes_for_a_repair_of_etcd() {
        let before = Spec::defaults(Profile::Karmada);
        let mut record = Record { target: Some(before.clone()), ..Record::new(PlaneId("model".into())) };
        record.bootstrap(1);
        record.admit(Ordinal(0), None);
        record.settle();
        let is_allowed = |after: &Spec| require_health(&record, &before, after, &Observed::default()).is_ok();
        let mut repair = before.clone();
        repair.etcd.quota = "3Gi".parse().unwrap();
        assert!(is_allowed(&repair));
        let mut smaller = repair.clone();
        smaller.etcd.pvc_size = "4Gi".parse().unwrap();
        assert!(!is_allowed(&smaller));
        for release in [Release::Etcd, Release::Kubernetes, Release::Karmada] {
            let mut moved = repair.clone();
            moved.set_version(release, Version { patch: 99, ..before.version(release) });
            assert!(!is_allowed(&moved), "{release:?}");
        }
    }
}
