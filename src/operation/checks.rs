//! What must hold on the host before the first write.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    deinit,
    draft::{Draft, PriorBackup, Purpose},
    preflight,
};
use crate::{
    failure::{Failure, Reason},
    format::{Ordinal, Phase, names},
    observed::{HostFacts, HostQuery, Kind, Observed, Permission, StorageClass},
    reconcile::health,
    render::{RenderContext, Renderer},
    spec::{Minor, Repository, RepositoryUrl, ServiceType, Spec, Storage},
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
    let applied =
        [Kind::Deployment, Kind::StatefulSet, Kind::Service, Kind::PodDisruptionBudget, Kind::ConfigMap, Kind::Secret];
    let mut needed: Vec<_> =
        applied.into_iter().flat_map(|kind| Permission::on(kind, None, &["create", "patch"])).collect();
    needed.extend(to_hold_the_lock());
    needed.extend(Permission::on(Kind::Pod, None, &["patch", "delete"]));
    needed.extend(Permission::on(Kind::Pod, Some("portforward"), &["get", "create"]));
    needed.extend(Permission::on(Kind::Claim, None, &["create", "patch"]));
    if seen.namespace_is_absent {
        needed.extend(Permission::on(Kind::Namespace, None, &["create"]));
    }
    if !draft.initial_record.to_delete.is_empty() {
        needed.extend(Permission::on(Kind::Claim, None, &["delete"]));
    }
    if draft.new_repository().is_some() || draft.backup == Some(PriorBackup::Snapshot) {
        needed.extend(Permission::on(Kind::Pod, None, &["get", "create"]));
    }
    for kind in draft.initial_record.optional_kinds.iter().flat_map(|kind| Kind::of_optional(*kind).first()) {
        needed.extend(Permission::on(*kind, None, &["create", "patch"]));
    }
    let rewrites = draft.initial_record.encryption.as_ref().is_some_and(|state| !state.verified);
    let is_external = draft.target().is_some_and(|spec| spec.storage() == Storage::External);
    if draft.initial_record.restore().is_some() || (rewrites && is_external) || preflight::checks_external_etcd(draft) {
        needed.extend(
            [
                Permission::on(Kind::Pod, None, &["get", "create"]),
                Permission::on(Kind::Pod, Some("exec"), &["get", "create"]),
            ]
            .concat(),
        );
    }
    needed
}

/// To read a repository, or for a drill.
pub fn to_run_a_job() -> Vec<Permission> {
    [
        Permission::on(Kind::Job, None, &["create", "patch", "delete"]),
        Permission::on(Kind::Pod, None, &["get", "list", "create"]),
        Permission::on(Kind::Pod, Some("exec"), &["get", "create"]),
    ]
    .concat()
}

pub fn to_bind_volumes() -> Vec<Permission> {
    [Permission::on(Kind::Volume, None, &["get", "patch"]), Permission::on(Kind::Claim, None, &["create", "patch"])]
        .concat()
}

fn permissions(draft: &Draft, seen: &Observed) -> Vec<Permission> {
    let own = match &draft.purpose {
        Purpose::Serve | Purpose::Amend | Purpose::Defragment => to_serve(draft, seen),
        Purpose::Remove(removal) if removal.purge_namespace => {
            [to_remove(), Permission::on(Kind::Namespace, None, &["delete"])].concat()
        }
        Purpose::Remove(_) | Purpose::Prune => to_remove(),
        Purpose::Pause => [to_remove(), Permission::on(Kind::Service, None, &["patch"])].concat(),
        Purpose::Snapshot => [
            to_hold_the_lock(),
            Permission::on(Kind::Pod, None, &["create", "delete"]),
            Permission::on(Kind::Service, None, &["patch"]),
        ]
        .concat(),
        Purpose::Inside(_) => to_hold_the_lock(),
        Purpose::Nothing | Purpose::DeleteVolumes(_) | Purpose::Vanish => Vec::new(),
    };
    let moves = draft.target().is_some() || matches!(draft.purpose, Purpose::Remove(_) | Purpose::Pause);
    let binding =
        ((moves && draft.initial_record.moves().next().is_some()) || !draft.rebind.is_empty()).then(to_bind_volumes);
    let removing = (draft.purge.is_some() || (moves && !draft.initial_record.volume_moves.is_empty())).then(to_remove);
    let optional = draft.initial_record.optional_kinds.iter().flat_map(|kind| Kind::of_optional(*kind));
    let optional = moves.then(|| optional.flat_map(|kind| Permission::on(*kind, None, &["list", "delete"])).collect());
    [Some(own), binding, removing, optional].into_iter().flatten().flatten().collect()
}

pub fn query(draft: &Draft, seen: &Observed) -> anyhow::Result<HostQuery> {
    let mut query = HostQuery { permissions: permissions(draft, seen), ..HostQuery::default() };
    query.context = matches!(
        draft.purpose,
        Purpose::Serve | Purpose::Amend | Purpose::Defragment | Purpose::Snapshot | Purpose::Remove(_)
    );
    if let Purpose::Remove(removal) = &draft.purpose {
        query.foreign_objects = if removal.purge_namespace { &deinit::WORKLOADS_AND_DATA } else { &[] };
        query.karmada = seen.spec().is_some_and(|spec| spec.profile.member_clusters().is_some());
        query.unused.extend(seen.stored_record().is_none().then(|| (Kind::ConfigMap, names::RECORD.to_owned())));
    }
    let Some(spec) = draft.target() else { return Ok(query) };

    let context = RenderContext { namespace: seen.scope.namespace.clone(), ..RenderContext::default() };
    let renderer = Renderer { spec, record: &draft.initial_record, context: &context };
    let manifests = renderer.everything(|_| String::new())?;
    let mut wanted: Vec<_> = manifests.into_iter().map(|manifest| (manifest.kind, manifest.name)).collect();
    wanted.extend(
        renderer.with_credentials().map(|component| (Kind::Secret, names::certificates_secret(component.name))),
    );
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
    Ok(HostQuery {
        unused: wanted,
        required: secrets.chain(config_maps).chain(draft.new_repository().iter().flat_map(needs)).collect(),
        node_port: draft.initial_record.node_port().filter(|port| !holds(port)),
        node_address: spec.service.kind == ServiceType::NodePort,
        classes: spec.storage() == Storage::Claims,
        ..query
    })
}

/// The user's own objects that a repository is opened with.
pub fn needs(repository: &Repository) -> Vec<(Kind, String)> {
    let claim = match &repository.url {
        RepositoryUrl::Claim(name) => Some((Kind::Claim, name.clone())),
        RepositoryUrl::Store(_) => None,
    };
    [(Kind::Secret, repository.secret.clone())].into_iter().chain(claim).collect()
}

/// What stands in the way of a Job. It needs no lock, and so comes through no draft.
pub fn the_host_allows_a_job(host_facts: &HostFacts) -> Result<(), Failure> {
    Failure::all_of(Reason::CheckFailed, needed_denials(host_facts).into_iter().chain(missing(host_facts)).collect())
}

fn needed_denials(host_facts: &HostFacts) -> Vec<String> {
    let asks_create = host_facts.version >= Some(Minor::WEBSOCKETS_CREATE);
    let is_needed = |denied: &Permission| asks_create || denied.subresource.is_none() || denied.verb != "create";
    denials(&host_facts.denied.iter().copied().filter(is_needed).collect())
}

fn missing(host_facts: &HostFacts) -> impl Iterator<Item = String> {
    host_facts
        .missing
        .iter()
        .map(|(kind, name)| format!("{kind} {name} is to be mounted, and does not exist; create it first"))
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

pub fn the_host_allows_it(draft: &mut Draft, seen: &Observed, host_facts: &HostFacts) -> Result<(), Failure> {
    let mut found = needed_denials(host_facts);
    found.extend(host_facts.foreign_objects.iter().map(|foreign| {
        format!("--purge-namespace would take {foreign} with it, which is not the plane's; move or delete that first")
    }));
    if matches!(&draft.purpose, Purpose::Remove(removal) if removal.purge_namespace) && draft.purging().is_none() {
        found.push("--purge-namespace would take the retained data with it; add --etcd-pvc-delete-policy=Delete, or leave the namespace".into());
    }
    found.extend(draft.target().into_iter().flat_map(|spec| obstacles(draft, spec, seen, host_facts)));
    found.extend(host_facts.foreign.iter().map(in_the_way));
    Failure::all_of(Reason::CheckFailed, found)?;
    if let Some((port, why)) = draft.initial_record.assigned.node_port.zip(host_facts.port_refusal.as_ref()) {
        draft
            .preview
            .warnings
            .push(format!("the plane gets a new node port, because {port} cannot be had again ({why})"));
        draft.initial_record.assigned.node_port = None;
    }
    Ok(())
}

fn in_the_way(other: &crate::observed::ObjectRef) -> String {
    format!("{other} is in the way, and is not this plane's; remove it, or choose another namespace with -n")
}

fn obstacles(draft: &Draft, spec: &Spec, seen: &Observed, host_facts: &HostFacts) -> Vec<String> {
    let mut found = Vec::new();
    if let Some(version) = host_facts.version.filter(|version| *version < Minor::OLDEST_HOST) {
        found.push(format!("the host runs Kubernetes {version}; use one with {} or later", Minor::OLDEST_HOST));
    }
    let wait =
        |going: String| going.replacen(" deleted", " deleted; wait until it is gone, or choose another with -n", 1);
    found.extend(health::terminating_namespace(seen).map(wait));
    if let Some(classes) = &host_facts.classes {
        found.extend(storage(draft, spec, seen, classes));
    }
    if let Some((port, why)) = spec.service.port.number().zip(host_facts.port_refusal.as_ref()) {
        found.push(format!("node port {port} cannot be had ({why}); choose another with --port, or --port auto"));
    }
    let members =
        if spec.storage() == Storage::Claims { spec.members().max(draft.initial_record.set_size()) } else { 0 };
    let claims = seen.foreign_claims.iter().filter(|claim| claim.ordinal.is_some_and(|ordinal| ordinal.0 < members));
    let claims = claims
        .filter(|claim| !draft.inherited(seen).any(|object| object.uid() == *claim.uid()))
        .map(|claim| &claim.object_ref);
    found.extend(claims.map(in_the_way));
    found.extend(missing(host_facts));
    found
}

fn storage(draft: &Draft, spec: &Spec, seen: &Observed, classes: &[StorageClass]) -> Vec<String> {
    let named = |name: &str| -> Option<&StorageClass> { classes.iter().find(|class| class.name == name) };
    let offer = match classes.iter().map(|class| class.name.as_str()).collect::<Vec<&str>>().join(", ") {
        none if none.is_empty() => "the host has none, so create one".into(),
        names => format!("choose one with --storage-class: {names}"),
    };
    let needs_claims = draft.purge.is_some()
        || Ordinal::first(spec.members()).any(|ordinal| seen.claim(ordinal).is_none_or(|claim| draft.replaces(claim)));
    let mut found = Vec::new();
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
        let keep = if draft.initial_record.phase == Phase::Changing {
            "keep the size, or move to another class with --storage-class"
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
