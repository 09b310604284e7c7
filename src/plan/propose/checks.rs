//! What must hold on the host before the first write.

use std::collections::{BTreeMap, BTreeSet};

use super::{Draft, draft::Aim};
use crate::{
    render::{Renderer, Site},
    spec::{Minor, Spec, Storage},
    state::{Kind, Manifest, Observed, Ordinal, Permission, Phase, Questions, StorageClass, Survey, Task, names},
};

fn to_hold_the_lock() -> Vec<Permission> {
    [
        Permission::on(Kind::Lease, None, &["get", "create", "update", "delete"]),
        Permission::on(Kind::ConfigMap, None, &["get", "create", "update"]),
    ]
    .concat()
}

pub fn to_read() -> Vec<Permission> {
    Kind::OF_A_PLANE.into_iter().flat_map(|kind| Permission::on(kind, None, &["get", "list"])).collect()
}

pub fn to_remove() -> Vec<Permission> {
    let deleting = Kind::OF_A_PLANE.into_iter().flat_map(|kind| Permission::on(kind, None, &["delete"]));
    // Those can be left to the garbage collector.
    let deleting = deleting.filter(|needed| needed.kind != Kind::ControllerRevision);
    to_hold_the_lock().into_iter().chain(deleting).chain(Permission::on(Kind::Claim, None, &["patch"])).collect()
}

fn to_serve(draft: &Draft, seen: &Observed) -> Vec<Permission> {
    let applied: [Kind; 6] =
        [Kind::Deployment, Kind::StatefulSet, Kind::Service, Kind::PodDisruptionBudget, Kind::ConfigMap, Kind::Secret];
    let mut needed: Vec<Permission> =
        applied.into_iter().flat_map(|kind| Permission::on(kind, None, &["create", "patch"])).collect();
    needed.extend(to_hold_the_lock());
    needed.extend(Permission::on(Kind::Pod, None, &["patch", "delete"]));
    needed.extend(Permission::on(Kind::Pod, Some("portforward"), &["get"]));
    needed.extend(Permission::on(Kind::Claim, None, &["create", "patch"]));
    if seen.namespace_is_absent {
        needed.extend(Permission::on(Kind::Namespace, None, &["create"]));
    }
    if !draft.opening.doomed.is_empty() {
        needed.extend(Permission::on(Kind::Claim, None, &["delete"]));
    }
    if draft.opening.seed().is_some() || draft.opening.enters_external_etcd() {
        needed.extend(
            [Permission::on(Kind::Pod, None, &["get", "create"]), Permission::on(Kind::Pod, Some("exec"), &["get"])]
                .concat(),
        );
    }
    if matches!(draft.opening.task, Some(Task::Replace { aside: Some(_), .. })) {
        needed.extend(Permission::on(Kind::Volume, None, &["get", "patch"]));
    }
    needed
}

pub fn questions(draft: &Draft, seen: &Observed) -> anyhow::Result<Questions> {
    let spec: &Spec = &draft.spec;
    let site: Site = Site { namespace: seen.scope.namespace.clone(), ..Site::default() };
    let renderer: Renderer<'_> = Renderer { spec, record: &draft.opening, site: &site };
    let manifests: Vec<Manifest> = renderer.everything(|_| String::new())?;
    let mut wanted: Vec<(Kind, String)> =
        manifests.into_iter().map(|manifest| (manifest.kind, manifest.name)).collect();
    wanted.extend(renderer.running().map(|component| (Kind::Secret, names::certificates_secret(component.name))));
    wanted.extend([(Kind::Secret, names::KEYS.to_owned()), (Kind::ConfigMap, names::RECORD.to_owned())]);
    wanted.extend(Ordinal::first(spec.members()).map(|ordinal| (Kind::Pod, ordinal.name())));
    let is_own = |kind: Kind, name: &str| {
        seen.find(kind, name).is_some() || draft.inherited(seen).any(|object| object.is(kind, name))
    };
    wanted.retain(|(kind, name)| !is_own(*kind, name) && !seen.namespace_is_absent);
    let mounts = spec.components.0.values().flat_map(|settings| &settings.extra_mounts);
    let mounted = mounts.filter_map(|mount| {
        mount
            .secret
            .clone()
            .map(|name| (Kind::Secret, name))
            .or(mount.config_map.clone().map(|name| (Kind::ConfigMap, name)))
    });
    let holds =
        |port: &u16| seen.of(Kind::Service).any(|service| service.count("/spec/ports/0/nodePort") == u32::from(*port));
    Ok(Questions {
        permissions: to_serve(draft, seen),
        unused: wanted,
        required: mounted.collect(),
        node_port: draft.opening.node_port().filter(|port| !holds(port)),
        node_address: spec.service.kind == crate::spec::ServiceType::NodePort,
        classes: spec.storage() == Storage::Claims,
    })
}

pub fn denials(denied: &BTreeSet<Permission>) -> Vec<String> {
    let mut verbs: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for permission in denied {
        verbs.entry(permission.resource()).or_default().push(permission.verb);
    }
    verbs
        .into_iter()
        .map(|(resource, verbs)| format!("you may not {} {resource}; ask for that permission", verbs.join(" or ")))
        .collect()
}

pub fn problems(draft: &Draft, seen: &Observed, survey: &Survey) -> Vec<String> {
    let mut found: Vec<String> = Vec::new();
    if let Some(version) = survey.version.filter(|version| *version < Minor::OLDEST_HOST) {
        found.push(format!("the host runs Kubernetes {version}; use one with {} or later", Minor::OLDEST_HOST));
    }
    if seen.namespace.as_ref().is_some_and(|namespace| namespace.is_terminating()) {
        found.push(format!(
            "namespace {} is being deleted; wait until it is gone, or choose another with -n",
            seen.scope.namespace
        ));
    }
    found.extend(denials(&survey.denied));
    if draft.aim != Aim::Serve {
        return found;
    }
    if let Some(classes) = &survey.classes {
        found.extend(storage(draft, seen, classes));
    }
    if let Some((port, why)) = draft.spec.service.port.number().zip(survey.port_refusal.as_ref()) {
        found.push(format!("node port {port} cannot be had ({why}); choose another with --port, or --port auto"));
    }
    let members: u32 =
        if draft.spec.storage() == Storage::Claims { draft.spec.members().max(draft.opening.set_size()) } else { 0 };
    let claims = seen.lookalikes.iter().filter(|claim| claim.ordinal.is_some_and(|ordinal| ordinal.0 < members));
    let claims = claims
        .filter(|claim| !draft.inherited(seen).any(|object| object.uid() == *claim.uid()))
        .map(|claim| &claim.handle);
    found.extend(survey.foreign.iter().chain(claims).map(|other| {
        format!("{other} is in the way, and is not this plane's; remove it, or choose another namespace with -n")
    }));
    found.extend(
        survey
            .missing
            .iter()
            .map(|(kind, name)| format!("{kind} {name} is to be mounted, and does not exist; create it first")),
    );
    found
}

fn storage(draft: &Draft, seen: &Observed, classes: &[StorageClass]) -> Vec<String> {
    let spec: &Spec = &draft.spec;
    let named = |name: &str| -> Option<&StorageClass> { classes.iter().find(|class| class.name == name) };
    let offer: String = match classes.iter().map(|class| class.name.as_str()).collect::<Vec<&str>>().join(", ") {
        none if none.is_empty() => "the host has none, so create one".into(),
        names => format!("choose one with --storage-class: {names}"),
    };
    let needs_claims: bool = draft.purge.is_some()
        || Ordinal::first(spec.members())
            .any(|ordinal| seen.claim(ordinal).is_none_or(|claim| draft.opening.dooms(claim)));
    let mut found: Vec<String> = Vec::new();
    match &spec.etcd.storage_class {
        Some(name) if needs_claims && named(name).is_none() => {
            found.push(format!("there is no storage class {name}; {offer}"))
        }
        None if needs_claims && !classes.iter().any(|class| class.default) => {
            found.push(format!("the host has no default storage class; {offer}"))
        }
        _ => {}
    }
    let fixed =
        draft.growing(seen).filter(|claim| !claim.class.as_deref().and_then(named).is_some_and(|class| class.grows));
    let fixed: BTreeSet<&str> = fixed.map(|claim| claim.class.as_deref().unwrap_or_default()).collect();
    found.extend(fixed.into_iter().map(|class| {
        let keep: &str = if draft.opening.phase == Phase::Changing {
            "keep the size, or move the plane with backup and init --from-backup"
        } else {
            "keep the size"
        };
        format!(
            "the storage class {class} does not allow volume expansion, so the claims cannot grow to {}; {keep}",
            spec.etcd.pvc_size
        )
    }));
    found
}
