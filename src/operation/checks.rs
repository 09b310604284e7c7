//! What must hold on the host before the first write.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    deinit,
    draft::{Aim, Draft},
    preflight,
};
use crate::{
    failure::{Failure, Reason},
    format::{Ordinal, Phase, names},
    observed::{Kind, Observed, Permission, Questions, StorageClass, Survey},
    render::{Renderer, Site},
    spec::{Minor, ServiceType, Spec, Storage},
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
    if draft.opening.seed().is_some() || preflight::checks_external_etcd(draft) {
        needed.extend(
            [Permission::on(Kind::Pod, None, &["get", "create"]), Permission::on(Kind::Pod, Some("exec"), &["get"])]
                .concat(),
        );
    }
    needed
}

pub fn to_bind_volumes() -> Vec<Permission> {
    [Permission::on(Kind::Volume, None, &["get", "patch"]), Permission::on(Kind::Claim, None, &["create", "patch"])]
        .concat()
}

fn permissions(draft: &Draft, seen: &Observed) -> Vec<Permission> {
    let own = match &draft.aim {
        Aim::Serve | Aim::Amend | Aim::Defragment => to_serve(draft, seen),
        Aim::Remove(removal) if removal.purge_namespace => {
            [to_remove(), Permission::on(Kind::Namespace, None, &["delete"])].concat()
        }
        Aim::Remove(_) | Aim::Prune => to_remove(),
        Aim::Nothing | Aim::DeleteVolumes(_) | Aim::Vanish => Vec::new(),
    };
    let moves = draft.target().is_some() || matches!(draft.aim, Aim::Remove(_));
    let binding = ((moves && draft.opening.moves().next().is_some()) || !draft.rebind.is_empty()).then(to_bind_volumes);
    let removing = (draft.purge.is_some() || (moves && !draft.opening.volume_moves.is_empty())).then(to_remove);
    [Some(own), binding, removing].into_iter().flatten().flatten().collect()
}

pub fn questions(draft: &Draft, seen: &Observed) -> anyhow::Result<Questions> {
    let mut questions = Questions { permissions: permissions(draft, seen), ..Questions::default() };
    questions.site = matches!(draft.aim, Aim::Serve | Aim::Amend | Aim::Defragment | Aim::Remove(_));
    if let Aim::Remove(removal) = &draft.aim {
        questions.strangers = if removal.purge_namespace { &deinit::VALUABLE } else { &[] };
        questions.karmada = seen.spec().is_some_and(|spec| spec.profile.member_clusters().is_some());
        questions.unused.extend(seen.stored_record().is_none().then(|| (Kind::ConfigMap, names::RECORD.to_owned())));
    }
    let Some(spec) = draft.target() else { return Ok(questions) };

    let site = Site { namespace: seen.scope.namespace.clone(), ..Site::default() };
    let renderer = Renderer { spec, record: &draft.opening, site: &site };
    let manifests = renderer.everything(|_| String::new())?;
    let mut wanted: Vec<_> = manifests.into_iter().map(|manifest| (manifest.kind, manifest.name)).collect();
    wanted.extend(renderer.running().map(|component| (Kind::Secret, names::certificates_secret(component.name))));
    wanted.extend([(Kind::Secret, names::KEYS.to_owned()), (Kind::ConfigMap, names::RECORD.to_owned())]);
    wanted.extend(Ordinal::first(spec.members()).map(|ordinal| (Kind::Pod, ordinal.name())));
    let is_own = |kind: Kind, name: &str| {
        seen.find(kind, name).is_some() || draft.inherited(seen).any(|object| object.is(kind, name))
    };
    wanted.retain(|(kind, name)| !is_own(*kind, name) && !seen.namespace_is_absent);
    let secrets = spec.mounts().filter_map(|mount| Some((Kind::Secret, mount.secret.clone()?)));
    let config_maps = spec.mounts().filter_map(|mount| Some((Kind::ConfigMap, mount.config_map.clone()?)));
    let holds =
        |port: &u16| seen.of(Kind::Service).any(|service| service.count("/spec/ports/0/nodePort") == u32::from(*port));
    Ok(Questions {
        unused: wanted,
        required: secrets.chain(config_maps).collect(),
        node_port: draft.opening.node_port().filter(|port| !holds(port)),
        node_address: spec.service.kind == ServiceType::NodePort,
        classes: spec.storage() == Storage::Claims,
        ..questions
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

pub fn the_host_allows_it(draft: &mut Draft, seen: &Observed, survey: &Survey) -> Result<(), Failure> {
    let mut found = denials(&survey.denied);
    found.extend(survey.strangers.iter().map(|stranger| {
        format!("--purge-namespace would take {stranger} with it, which is not the plane's; move or delete that first")
    }));
    if matches!(&draft.aim, Aim::Remove(removal) if removal.purge_namespace) && draft.purging().is_none() {
        found.push("--purge-namespace would take the retained data with it; add --etcd-pvc-delete-policy=Delete, or leave the namespace".into());
    }
    found.extend(draft.target().into_iter().flat_map(|spec| obstacles(draft, spec, seen, survey)));
    found.extend(survey.foreign.iter().map(in_the_way));
    Failure::all_of(Reason::CheckFailed, found)?;
    if let Some((port, why)) = draft.opening.assigned.node_port.zip(survey.port_refusal.as_ref()) {
        draft
            .preview
            .warnings
            .push(format!("the plane gets a new node port, because {port} cannot be had again ({why})"));
        draft.opening.assigned.node_port = None;
    }
    Ok(())
}

fn in_the_way(other: &crate::observed::Handle) -> String {
    format!("{other} is in the way, and is not this plane's; remove it, or choose another namespace with -n")
}

fn obstacles(draft: &Draft, spec: &Spec, seen: &Observed, survey: &Survey) -> Vec<String> {
    let mut found = Vec::new();
    if let Some(version) = survey.version.filter(|version| *version < Minor::OLDEST_HOST) {
        found.push(format!("the host runs Kubernetes {version}; use one with {} or later", Minor::OLDEST_HOST));
    }
    if seen.namespace.as_ref().is_some_and(|namespace| namespace.is_terminating()) {
        found.push(format!(
            "namespace {} is being deleted; wait until it is gone, or choose another with -n",
            seen.scope.namespace
        ));
    }

    if let Some(classes) = &survey.classes {
        found.extend(storage(draft, spec, seen, classes));
    }
    if let Some((port, why)) = spec.service.port.number().zip(survey.port_refusal.as_ref()) {
        found.push(format!("node port {port} cannot be had ({why}); choose another with --port, or --port auto"));
    }
    let members: u32 = if spec.storage() == Storage::Claims { spec.members().max(draft.opening.set_size()) } else { 0 };
    let claims = seen.lookalikes.iter().filter(|claim| claim.ordinal.is_some_and(|ordinal| ordinal.0 < members));
    let claims = claims
        .filter(|claim| !draft.inherited(seen).any(|object| object.uid() == *claim.uid()))
        .map(|claim| &claim.handle);
    found.extend(claims.map(in_the_way));
    found.extend(
        survey
            .missing
            .iter()
            .map(|(kind, name)| format!("{kind} {name} is to be mounted, and does not exist; create it first")),
    );
    found
}

fn storage(draft: &Draft, spec: &Spec, seen: &Observed, classes: &[StorageClass]) -> Vec<String> {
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
