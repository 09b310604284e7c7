//! `upgrade` and `certs renew`.

use super::{Draft, busy, draft::Aim, recorded, require_idle};
use crate::{
    failure::{Failure, Reason},
    pki::{self, Authority, Keys},
    plan::health,
    spec::{
        ETCD, Release, Span, Spec, Storage,
        layer::{Request, differences},
        skew,
    },
    state::{Observed, Phase, Record},
};

pub fn draft(request: &Request, supplied: &Keys, seen: &Observed) -> Result<Draft, Failure> {
    let record: &Record = recorded(seen)?;
    let current: Spec = record.spec().cloned().ok_or_else(|| busy(record, seen))?;
    let spec: Spec = request.resolve(Some(&current))?;
    let changed: Vec<String> = differences(&current, &spec).into_iter().map(|change| change.path).collect();
    let amends: bool = AMENDABLE.iter().any(|path| request.names(path))
        && changed.iter().all(|path| AMENDABLE.contains(&path.as_str()));
    if amends
        && record.phase != Phase::Purging
        && !health::problems(seen).is_empty()
        && record.target.as_ref().is_none_or(|_| record.phase != Phase::Changing || !changed.is_empty())
    {
        return Ok(amend(record, spec, seen));
    }
    require_idle(record, seen)?;
    Failure::all_of(Reason::CheckFailed, problems(record, &spec))?;
    require_health(record, &changed, seen)?;
    let keys: Keys = with_supplied(Draft::in_place(String::new(), record, seen)?.keys, supplied, &spec, Some(seen))?;
    let mut draft: Draft = Draft::new("Upgrade the plane".into(), record, spec, keys);
    draft.respect_hand(request, seen);
    draft.scale_down(request.own_policy(&draft.spec), seen);
    draft.preview.steps = steps(record.applied.as_ref().unwrap_or(&current), &draft.spec);
    for component in draft.spec.profile.components() {
        let (image, version) = (&draft.spec.components.of(component).image, draft.spec.version(component.release));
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
    if draft.opening.enters_external_etcd() {
        draft
            .preview
            .notes
            .push("The plane is down while the two are compared. Its claims stay until a deleting deinit.".into());
    }
    Ok(draft)
}

/// No pod restarts for these, and a plane that is down may need them changed before it can be mended.
const AMENDABLE: [&str; 3] = ["protect", "etcd.pvcDeletePolicy", "images.helper"];

fn amend(record: &Record, spec: Spec, seen: &Observed) -> Draft {
    let mut draft: Draft = Draft::new(
        "Change the plane's recorded settings, and restart nothing".into(),
        record,
        spec.clone(),
        seen.keys().map(Keys::from).unwrap_or_default(),
    );

    draft.opening = record.with(|record| {
        for recorded in record.applied.iter_mut().chain(&mut record.target) {
            (recorded.protect, recorded.etcd.pvc_delete_policy) = (spec.protect, spec.etcd.pvc_delete_policy);
            recorded.images.helper.clone_from(&spec.images.helper);
        }
        record.doomed.retain(|_, _| record.task.is_some());
    });
    Draft { aim: Aim::Amend, ..draft }
}

/// Why the data that `record` describes cannot move to `spec`.
pub(super) fn problems(record: &Record, spec: &Spec) -> Vec<String> {
    let Some(current) = record.present_spec() else { return Vec::new() };
    let mut found: Vec<String> =
        [skew::fixed_problems(current, spec), skew::version_problems(record.ran, spec)].concat();
    let lone: bool = spec.storage() == Storage::EmptyDir && record.members.len() == 1 && record.applied.is_some();
    if lone && restarts_etcd(current, spec) {
        found.push(
            "etcd's only member keeps its data in its pod, which this change restarts; grow to --etcd-replicas 3 first"
                .into(),
        );
    }
    found
}

fn restarts_etcd(from: &Spec, to: &Spec) -> bool {
    let pods = |spec: &Spec| {
        let settings = crate::spec::Settings { replicas: 1, ..spec.components.of(&ETCD).clone() };
        (
            crate::render::images::of(&ETCD, spec),
            settings,
            spec.etcd.quota,
            spec.images.pull_policy,
            spec.images.pull_secrets.clone(),
            spec.security.clone(),
        )
    };
    pods(from) != pods(to)
}

/// A change of how etcd runs may be its repair. Members still restart only while all others are healthy.
fn require_health(record: &Record, changed: &[String], seen: &Observed) -> Result<(), Failure> {
    let Some(problem) = health::of_etcd(record, seen).into_iter().next() else { return Ok(()) };
    let is_repair = |path: &String| {
        ["components.etcd.", "etcd.quota", "etcd.pvcSize", "images.", "security."]
            .iter()
            .any(|start| path.starts_with(start))
    };
    let is_risky = |path: &String| {
        ["etcd.version", "kubernetesVersion", "karmada.version", "components.etcd.replicas"].contains(&path.as_str())
    };
    if record.phase == Phase::Changing || (changed.iter().any(is_repair) && !changed.iter().any(is_risky)) {
        return Ok(());
    }
    let hint: String = problem.remedy.map_or_else(|| seen.scope.see_status(), |remedy| format!("first run: {remedy}"));
    Err(Failure::refused(format!("etcd is not healthy: {}", problem.message)).hint(hint))
}

fn steps(from: &Spec, to: &Spec) -> Vec<String> {
    let (had, has): (u32, u32) = (from.members(), to.members());
    let steps: [(bool, String); 7] = [
        (has == 0 && had > 0, "stop the API servers, compare the two etcds, and switch if they hold the same".into()),
        (has > 0 && restarts_etcd(from, to), "restart etcd's members one at a time, the leader last".into()),
        (has > had, format!("grow etcd from {had} to {has} members, one learner at a time")),
        (
            from.kubernetes_version != to.kubernetes_version,
            format!("move the API servers to {}, then the controllers", to.kubernetes_version),
        ),
        (
            from.karmada != to.karmada,
            format!(
                "move Karmada to {}: its CRDs, webhooks and RBAC, then its components",
                to.version(Release::Karmada)
            ),
        ),
        (has > 0 && has < had, format!("shrink etcd from {had} to {has}, one member at a time")),
        (true, "roll out what changed, and check that the plane works".into()),
    ];
    steps.into_iter().filter(|(due, _)| *due).map(|(_, step)| step).collect()
}

/// `served` is a plane whose keys are in use, and whose authority must therefore stay.
pub(super) fn with_supplied(
    mut keys: Keys,
    supplied: &Keys,
    spec: &Spec,
    served: Option<&Observed>,
) -> Result<Keys, Failure> {
    let authority = |keys: &Keys| keys.trust(Authority::Plane).map(pki::certificates).ok();
    if served.is_some_and(|seen| seen.keys().is_some())
        && authority(supplied).is_some_and(|given| Some(given) != authority(&keys))
    {
        return Err(Failure::refused(
            "the plane has another authority than --ca-cert-file, and it is fixed at install",
        )
        .hint("leave that flag out"));
    }
    keys.0.extend(supplied.0.clone());
    let needed = [
        (Keys::EXTERNAL_TRUST, "ca-cert"),
        (Keys::EXTERNAL_CERTIFICATE, "client-cert"),
        (Keys::EXTERNAL_KEY, "client-key"),
    ];
    let lacking =
        needed.into_iter().filter(|(file, _)| spec.storage() == Storage::External && !keys.0.contains_key(*file));
    Failure::all_of(
        Reason::InvalidInput,
        lacking.map(|(_, flag)| format!("an external etcd needs --external-etcd-{flag}-path")).collect(),
    )
    .map(|()| keys)
}

/// It asks for no healthy etcd, because expired certificates are what it mends.
pub fn renew(validity: Option<Span>, seen: &Observed) -> Result<Draft, Failure> {
    let record: &Record = recorded(seen)?;
    require_idle(record, seen)?;
    let mut draft: Draft = Draft::in_place("Renew the plane's certificates".into(), record, seen)?;
    draft.spec.certificates.validity = validity.unwrap_or(draft.spec.certificates.validity);
    draft.opening.target = Some(draft.spec.clone());
    draft.opening.certificate_generation += 1;
    draft.preview.steps = vec![
        format!("issue new certificates for {} under the same authorities", draft.spec.certificates.validity),
        "hand them to etcd, which needs no restart".into(),
        "roll the API servers and the controllers".into(),
    ];
    Ok(draft)
}

/// Whether data is about to meet other versions than those that wrote it.
pub fn needs_backup(draft: &Draft, seen: &Observed) -> bool {
    let versions =
        |spec: &Spec| [Release::Etcd, Release::Kubernetes, Release::Karmada].map(|release| spec.version(release));
    seen.spec().is_some_and(|current| current.members() > 0 && versions(current) != versions(&draft.spec))
        && !seen.etcd.reports.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        spec::{Profile, Version},
        state::{Ordinal, PlaneId},
    };

    #[test]
    fn no_change_of_version_passes_for_a_repair_of_etcd() {
        let before = Spec::defaults(Profile::Karmada);
        let mut record = Record { target: Some(before.clone()), ..Record::new(PlaneId("model".into())) };
        record.found(1);
        record.admit(Ordinal(0), None);
        record.settle();
        let is_allowed = |after: &Spec| {
            let changed: Vec<_> = differences(&before, after).into_iter().map(|change| change.path).collect();
            require_health(&record, &changed, &Observed::default()).is_ok()
        };
        let mut repair = before.clone();
        repair.etcd.quota = "3Gi".parse().unwrap();
        assert!(is_allowed(&repair));
        for release in [Release::Etcd, Release::Kubernetes, Release::Karmada] {
            let mut moved = repair.clone();
            moved.set_version(release, Version { patch: 99, ..before.version(release) });
            assert!(!is_allowed(&moved), "{release:?}");
        }
    }
}
