//! Which versions have had the data.
//!
//! A pod's version is the one that its workload was applied with, which the pod's revision ties it to. The
//! image's tag counts only where it says more, as after `kubectl set image`.

use crate::{
    format::{Installer, MemberState, Ordinal, Phase, Record, names},
    observed::{Kind, Object, Observed, Pod},
    spec::{Component, ETCD, Release, Version, skew::LastRunVersions},
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Evidence {
    /// A program of that version has run.
    Started,
    /// Or can start at any moment, with nobody watching.
    Applied,
}

/// The versions that have had the data by now.
pub fn last_run(record: &Record, seen: &Observed) -> LastRunVersions {
    find(record, seen, Evidence::Started)
}

/// Also those that a run which was cut off has applied, and that nothing keeps from starting.
pub fn may_have_run(record: &Record, seen: &Observed) -> LastRunVersions {
    find(record, seen, if record.has_served() { Evidence::Applied } else { Evidence::Started })
}

fn find(record: &Record, seen: &Observed, evidence: Evidence) -> LastRunVersions {
    let Some(spec) = record.spec().filter(|_| !record.needs_restart) else { return record.last_run };
    let before = recorded(record);
    let of = |component: &Component| of_deployment(component, record, seen, evidence);
    let karmada = spec.workloads().filter(|component| component.release == Release::Karmada);
    let karmada = karmada.filter(|component| record.replicas(spec, component) > 0).map(of);
    let members = record.in_state(MemberState::Voting).map(|ordinal| of_member(ordinal, seen, evidence));
    // `None` is the least, so one that is not known leaves the recorded version.
    LastRunVersions {
        etcd: never_back(before.etcd, members.min().flatten().filter(|_| !record.is_downgrading_etcd())),
        kubernetes: never_back(before.kubernetes, of(spec.profile.api_server())),
        karmada: never_back(before.karmada, karmada.min().flatten()),
    }
}

fn never_back(recorded: Option<Version>, seen: Option<Version>) -> Option<Version> {
    seen.filter(|seen| recorded.is_none_or(|recorded| recorded.line <= seen.line)).or(recorded)
}

/// The first release noted the setting, whatever image ran, and nothing where the host rewrote the image's name.
fn recorded(record: &Record) -> LastRunVersions {
    let served = record.applied.as_ref().filter(|_| record.target.is_none() && record.installer == Installer::Ctl);
    let Some(served) = served else { return record.last_run };
    let correct = |release: Release| match record.last_run.of(release) {
        Some(last_run)
            if last_run != served.version(release) && last_run.line >= served.running_version(release).line =>
        {
            Some(last_run)
        }
        _ => served.profile.runs(release).then(|| served.running_version(release)),
    };
    LastRunVersions { kubernetes: correct(Release::Kubernetes), karmada: correct(Release::Karmada), ..record.last_run }
}

fn of_workload(workload: &Object) -> Option<Version> {
    applied_with(workload).max(workload.named_version("/spec/template/spec"))
}

fn applied_with(workload: &Object) -> Option<Version> {
    workload.annotation(names::VERSION)?.parse().ok()
}

fn of_pod(pod: &Pod, workload: Option<&Object>) -> Option<Version> {
    let revision = |workload: &&Object| {
        workload.body["spec"]["template"]["metadata"]["annotations"][names::REVISION].as_str()
            == pod.revision.as_deref()
    };
    workload.filter(revision).and_then(applied_with).max(pod.version)
}

fn is_kept_from_starting(pod: &Pod) -> bool {
    !pod.has_started() && pod.error.is_some()
}

fn of_deployment(component: &Component, record: &Record, seen: &Observed, evidence: Evidence) -> Option<Version> {
    let deployment = seen.find(Kind::Deployment, component.name);
    // Until a first API server is ready, there is no data for it to have had.
    let counts = |pod: &&Pod| if record.has_served() { pod.has_started() } else { pod.ready };
    let started = seen.pods_of(component.name).filter(counts).filter_map(|pod| of_pod(pod, deployment)).max();
    if evidence == Evidence::Started {
        return started;
    }
    let applied = match deployment.and_then(|deployment| Some((deployment, of_workload(deployment)?))) {
        Some((deployment, version)) => {
            let pods = || seen.pods_of(component.name).filter(|pod| of_pod(pod, Some(deployment)) == Some(version));
            let is_blocked = match pods().next() {
                Some(_) => pods().all(is_kept_from_starting),
                None => !deployment.replica_failures().is_empty(),
            };
            (!is_blocked).then_some(version)
        }
        // Nothing tells how far the upgrade had got, so it counts as done.
        None => {
            let upgrading = record.phase == Phase::Changing && record.task.is_none();
            record.target.as_ref().filter(|_| upgrading).map(|target| target.version_of(component))
        }
    };
    started.max(applied)
}

fn of_member(ordinal: Ordinal, seen: &Observed, evidence: Evidence) -> Option<Version> {
    let set = seen.find(Kind::StatefulSet, ETCD.name);
    let reported = seen.etcd.reports.get(&ordinal).and_then(|report| report.version);
    match (seen.member_pod(ordinal), evidence) {
        (Some(pod), Evidence::Applied) if pod.terminating => reported.max(set.and_then(of_workload)),
        (Some(pod), Evidence::Applied) if !is_kept_from_starting(pod) => reported.or(of_pod(pod, set)),
        (Some(pod), _) => reported.or(of_pod(pod, set).filter(|_| pod.has_started())),
        (None, Evidence::Applied) => set.and_then(of_workload),
        (None, Evidence::Started) => None,
    }
}
