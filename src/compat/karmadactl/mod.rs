//! Installs that `karmadactl init` made. They are known by its labels, and are shown to the rest of
//! `ctl` as a plane: with its labels, and a record of what the workloads say.

mod settings;

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::{
    failure::Failure,
    format::{Installer, Member, MemberState, Ordinal, Phase, PlaneId, Record, Scope, names},
    observed::{Kind, Object, Observed},
    spec::{ETCD, Profile, Release, skew::LastRunVersions},
};

pub const LABEL: &str = "karmada.io/bootstrapping";

pub const KINDS: [Kind; 5] = [Kind::Deployment, Kind::StatefulSet, Kind::Service, Kind::Secret, Kind::Claim];
/// These lack the label, and are known by their owners.
pub const OWNED_KINDS: [Kind; 3] = [Kind::ReplicaSet, Kind::ControllerRevision, Kind::Pod];
/// Helm's chart and the operator use the same names, and not this label.
fn is_marked(object: &Object) -> bool {
    let value = match object.kind {
        Kind::Deployment | Kind::StatefulSet => "app-defaults",
        Kind::Service => "service-defaults",
        Kind::Secret => "secret-defaults",
        Kind::Claim => "pvc-defaults",
        _ => return false,
    };
    object.label(LABEL) == Some(value)
}

/// Those of `found` that are an install's and no plane's yet, with a plane's labels. Owners come before what they own.
pub fn adopt(found: Vec<Object>) -> Vec<Object> {
    let mut components = BTreeMap::new();
    let mut adopted = Vec::new();
    for mut object in found {
        let own =
            is_marked(&object).then(|| if object.kind == Kind::Claim { ETCD.name } else { object.name() }.to_owned());
        let Some(component) =
            own.or_else(|| object.owners().iter().find_map(|owner| components.get(&owner.uid).cloned()))
        else {
            continue;
        };
        components.insert(object.uid().0, component.clone());
        if object.plane().is_none() {
            let labels = [
                (names::PLANE_ID, PlaneId::karmadactl().0),
                (names::COMPONENT, component),
                (names::UNLABELLED, String::new()),
            ];
            object.meta.labels.get_or_insert_default().extend(labels.map(|(key, value)| (key.to_owned(), value)));
            adopted.push(object);
        }
    }
    adopted
}

/// As `Observed::new`. An install that has no record is given one, from what its workloads say.
pub fn observe(scope: Scope, now: Timestamp, id: Option<PlaneId>, objects: Vec<Object>) -> Result<Observed, Failure> {
    let mut seen = Observed::new(scope, now, id, objects)?;
    if seen.record.is_none() && seen.id == Some(PlaneId::karmadactl()) && !seen.objects.is_empty() {
        seen.record = Some(record(&seen));
    }
    Ok(seen)
}

fn record(seen: &Observed) -> Record {
    let spec =
        seen.find(Kind::Deployment, Profile::Karmada.api_server().name).map(|server| settings::spec(server, seen));
    let member = |ordinal: Ordinal| {
        (
            ordinal,
            Member {
                state: MemberState::Voting,
                generation: Default::default(),
                storage_uid: seen.claim(ordinal).map(|claim| claim.uid().clone()),
            },
        )
    };
    Record {
        installer: Installer::Karmadactl,
        phase: if seen.is_running() { Phase::Ready } else { Phase::Retained },
        last_run: spec.as_ref().map_or_else(LastRunVersions::default, |spec| LastRunVersions {
            etcd: None,
            kubernetes: Some(spec.kubernetes_version),
            karmada: Some(spec.version(Release::Karmada)),
        }),
        assigned: spec.as_ref().map(settings::assigned).unwrap_or_default(),
        applied: spec,
        members: Ordinal::first(seen.set().map_or(0, |set| set.count("/spec/replicas"))).map(member).collect(),
        ..Record::new(PlaneId::karmadactl())
    }
}
