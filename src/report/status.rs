//! One plane in a line, and in full.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::Serialize;

use super::VolumeReport;
use crate::{
    format::{Installer, KeyKind, LastSnapshot, MemberState, Phase, PlaneId, Rotation},
    observed::{Alarm, Observed},
    pki,
    reconcile::{
        fate,
        health::{self, Problem},
        spread,
    },
    render::images,
    spec::{FailureTolerance, Policy, Profile, Schedule, Size, Spec, Storage, Version},
};

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub namespace: String,
    pub id: Option<PlaneId>,
    #[serde(rename = "maker")]
    pub installer: Installer,
    pub profile: Option<Profile>,
    /// `None` without a record.
    pub phase: Option<Phase>,
    pub kubernetes_version: Option<Version>,
    pub karmada_version: Option<Version>,
    pub etcd_version: Option<Version>,
    pub etcd_replicas: Option<u32>,
    pub storage: Option<Storage>,
    pub policy: Option<Policy>,
    pub protected: bool,
    pub claim_count: usize,
    pub labels: std::collections::BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    #[serde(flatten)]
    pub summary: Summary,
    pub healthy: bool,
    pub problems: Vec<Problem>,
    pub survives: Survives,
    pub controllers_held: bool,
    pub address: Option<String>,
    pub quota: Option<Size>,
    pub alarms: BTreeSet<Alarm>,
    pub members: Vec<MemberStatus>,
    pub components: Vec<ComponentStatus>,
    pub certificates_expire: Option<Timestamp>,
    /// The resources that etcd was seen to hold encrypted.
    pub encrypted: BTreeSet<String>,
    pub rotation: Option<RotationStatus>,
    pub snapshot_schedule: Option<Schedule>,
    pub last_snapshot: Option<LastSnapshot>,
    pub claims: Vec<VolumeReport>,
    pub skipped_checks: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct RotationStatus {
    pub keys: BTreeSet<KeyKind>,
    pub since: Timestamp,
    /// What to do before `rotate finish`.
    pub remaining: Vec<String>,
    pub finish: String,
}

impl RotationStatus {
    fn of(rotation: &Rotation, seen: &Observed) -> Self {
        let remaining = rotation.keys.iter().filter_map(|kind| match kind {
            KeyKind::Authorities => Some("hand out new kubeconfigs, from kubeconfig and access grant"),
            KeyKind::TokenKey => Some("replace the service account tokens that are in use, those of access grant too"),
            KeyKind::EncryptionKey => None,
        });
        let has_nodes =
            seen.spec().is_some_and(|spec| spec.workers.is_some()) && rotation.keys.contains(&KeyKind::Authorities);
        let rejoin = has_nodes.then(|| {
            format!(
                "run on each node what {} prints, and restart the pods that use the API",
                seen.scope.command("token create --rejoin")
            )
        });
        Self {
            keys: rotation.keys.clone(),
            since: rotation.since,
            remaining: remaining.map(str::to_owned).chain(rejoin).collect(),
            finish: seen.scope.command("rotate finish"),
        }
    }
}

/// The most that the plane can lose and go on serving.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Survives {
    Nothing,
    Node,
    Zone,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MemberStatus {
    pub name: String,
    pub node: Option<String>,
    pub zone: Option<String>,
    pub state: MemberState,
    pub healthy: bool,
    pub leader: bool,
    pub version: Option<Version>,
    pub size_bytes: Option<u64>,
    pub size_in_use_bytes: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ComponentStatus {
    pub name: &'static str,
    pub ready: usize,
    pub replicas: u32,
    pub image: String,
}

impl Summary {
    pub fn of(seen: &Observed) -> Self {
        let record = seen.record.as_ref();
        let spec = record.and_then(|record| record.present_spec());
        let own = spec.filter(|spec| spec.members() > 0);
        Self {
            namespace: seen.scope.namespace.clone(),
            id: seen.id.clone(),
            installer: seen.installer(),
            profile: spec
                .map(|spec| spec.profile)
                .or((seen.installer() == Installer::Karmadactl).then_some(Profile::Karmada)),
            karmada_version: spec.and_then(|spec| Some(spec.karmada.as_ref()?.version)),
            phase: record.map(|record| if seen.is_scaled_to_zero() { Phase::Paused } else { record.phase }),
            labels: record.map(crate::format::Record::labels).unwrap_or_default(),
            kubernetes_version: record
                .and_then(|record| record.last_run.kubernetes)
                .or(spec.map(|spec| spec.kubernetes_version)),
            etcd_version: own.map(|spec| record.and_then(|record| record.last_run.etcd).unwrap_or(spec.etcd.version)),
            etcd_replicas: spec.map(Spec::members),
            storage: spec.map(Spec::storage),
            policy: spec.map(|spec| spec.etcd.pvc_delete_policy),
            protected: fate::is_protected(seen),
            claim_count: seen.claims.len(),
        }
    }
}

impl Status {
    pub fn of(seen: &Observed) -> Self {
        let problems = health::problems(seen);
        let running = seen.record.as_ref().filter(|record| !matches!(record.phase, Phase::Retained | Phase::Paused));
        let member = |(ordinal, member): (&crate::format::Ordinal, &crate::format::Member)| {
            let (report, pod) = (seen.etcd.reports.get(ordinal), seen.member_pod(*ordinal));
            MemberStatus {
                name: ordinal.name(),
                node: pod.and_then(|pod| pod.node.clone()),
                zone: pod.and_then(|pod| seen.node_of(pod)?.zone()).map(str::to_owned),
                state: member.state,
                healthy: seen.etcd.is_healthy(*ordinal),
                leader: seen.etcd.leader() == Some(*ordinal),
                version: report.and_then(|report| report.version),
                size_bytes: report.map(|report| report.size),
                size_in_use_bytes: report.map(|report| report.size_in_use),
            }
        };
        let components = running.zip(seen.spec()).into_iter().flat_map(|(record, spec)| {
            spec.deployments().map(|component| ComponentStatus {
                name: component.name,
                ready: seen.pods_of(component.name).filter(|pod| pod.ready).count(),
                replicas: record.replicas(spec, component),
                image: images::of(component, spec),
            })
        });
        Self {
            summary: Summary::of(seen),
            healthy: problems.is_empty(),
            problems,
            survives: match spread::survives(seen) {
                FailureTolerance::None => Survives::Nothing,
                FailureTolerance::Node => Survives::Node,
                FailureTolerance::Zone => Survives::Zone,
            },
            controllers_held: running.is_some_and(|record| record.controllers_paused),
            address: seen.address(),
            quota: seen.spec().filter(|spec| spec.members() > 0).map(|spec| spec.etcd.quota),
            alarms: seen.etcd.alarms(),
            members: running.into_iter().flat_map(|record| &record.members).map(member).collect(),
            components: components.collect(),
            certificates_expire: pki::expiries(seen).first().map(|soonest| soonest.expires),
            encrypted: seen
                .record
                .as_ref()
                .and_then(|record| record.encryption.clone())
                .filter(|state| state.verified)
                .and_then(|state| state.writer)
                .map(|writer| writer.resources)
                .unwrap_or_default(),
            rotation: seen.record.as_ref().and_then(|record| Some(RotationStatus::of(record.rotation.as_ref()?, seen))),
            snapshot_schedule: seen.spec().and_then(|spec| spec.snapshots.schedule.clone()),
            last_snapshot: seen.last_snapshot(),
            claims: VolumeReport::of_plane(seen),
            skipped_checks: [
                (seen.volumes.is_none(), "the volumes' reclaim policy, because you may not read volumes"),
                (seen.nodes.is_none(), "the nodes and their zones, because you may not read nodes"),
            ]
            .into_iter()
            .filter(|(is_skipped, _)| *is_skipped)
            .map(|(_, what)| what.to_owned())
            .collect(),
        }
    }
}
