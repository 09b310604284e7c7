//! What can be said about a plane's data from the record and one look.

use crate::{
    failure::Failure,
    render::images,
    spec::{Component, Release, Spec, Version, skew::Ran},
    state::{MemberState, Observed, Ordinal, Record, is_quorum},
};

/// The versions that have had the data by now.
pub fn ran(record: &Record, seen: &Observed) -> Ran {
    let versions: Option<Vec<Version>> =
        record.in_state(MemberState::Voting).map(|ordinal| seen.etcd.reports.get(&ordinal)?.version).collect();
    let runs = |spec: &Spec, component: &Component| {
        seen.pods_of(component.name).any(|pod| pod.ready && pod.image == images::of(component, spec))
    };
    let served: Option<&Spec> = record.spec().filter(|spec| runs(spec, spec.profile.api_server()));
    let whole: Option<&Spec> = record.spec().filter(|spec| {
        spec.profile
            .components()
            .filter(|component| component.release == Release::Karmada && record.replicas(spec, component) > 0)
            .all(|component| runs(spec, component))
    });
    Ran {
        etcd: versions.and_then(|versions| versions.into_iter().min()).or(record.ran.etcd),
        kubernetes: served.map(|spec| spec.kubernetes_version).or(record.ran.kubernetes),
        karmada: whole.and_then(|spec| Some(spec.karmada.as_ref()?.version)).or(record.ran.karmada),
    }
}

/// Without a quorum of the recorded data, starting etcd would give an empty plane or none.
pub fn require_quorum(record: &Record, seen: &Observed) -> Result<(), Failure> {
    let lost: Vec<Ordinal> = seen.lost_members(record);
    let voters: Vec<Ordinal> = record.in_state(MemberState::Voting).collect();
    if lost.is_empty() || is_quorum(voters.len() - lost.len(), voters.len()) {
        return Ok(());
    }
    let describe = |ordinal: &Ordinal| -> String {
        match seen.claim(*ordinal).is_some() || seen.lookalikes.iter().any(|claim| claim.ordinal == Some(*ordinal)) {
            true => format!("claim {} is not the recorded one", ordinal.claim()),
            false => format!("the data of {ordinal} is missing"),
        }
    };
    let lost_ones: Vec<String> = lost.iter().map(describe).collect();
    let way_back: String = match voters.iter().find(|ordinal| !lost.contains(ordinal)) {
        Some(survivor) => format!(
            "rebuild from what is left: {}",
            seen.scope.command(&format!("etcd recover --from-member {}", survivor.0))
        ),
        None => format!("look for released volumes: {}", seen.scope.command("volumes recover")),
    };
    Err(Failure::refused(format!(
        "too little of etcd's data is left for a quorum, and no empty plane is started in its place: {}",
        lost_ones.join(", ")
    ))
    .hint(format!(
        "{way_back}\nor use a backup: {}\nor give the data up: {}",
        seen.scope.command("restore FILE"),
        seen.scope.purge_command()
    )))
}
