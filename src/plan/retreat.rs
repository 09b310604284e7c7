//! After a change has failed: the way back, and what to tell the user.

use std::collections::BTreeSet;

use super::{Goal, Intent, OnTrouble, Serving, data};
use crate::{
    failure::{Failure, Reason},
    pki::Keys,
    spec::{
        Component, ETCD, Spec,
        skew::{self, Ran},
    },
    state::{Observed, Phase, Record},
};

/// Whether this run can still see the plane, and is still the one that may change it.
pub fn is_possible(failed: &Intent, failure: &Failure) -> bool {
    failed.serving().is_some() && !matches!(failure.reason, Reason::HostUnreachable | Reason::LockLost | Reason::Locked)
}

/// There was no way back. Something has changed by now, so this is no refusal any more.
pub fn stranded(failure: Failure, seen: &Observed) -> Failure {
    let reason: Reason = if failure.reason.exit_code() == 1 { failure.reason } else { Reason::Stuck };
    let message: String =
        [Some(failure.message), standing(seen)].into_iter().flatten().collect::<Vec<String>>().join("\n");
    Failure { reason, message, hint: failure.hint }
}

/// `back` is how the way back ended.
pub fn retreated(failure: Failure, back: Result<Observed, Failure>, before: &Observed) -> Failure {
    match back {
        Ok(seen) => Failure {
            reason: if failure.reason == Reason::CheckFailed { Reason::CheckFailed } else { Reason::RolledBack },
            message: format!("{}\nThe plane was put back, and serves {}.", failure.message, versions(&seen)),
            hint: failure.hint,
        },
        Err(second) => {
            Failure::stuck(format!("{}\nPutting the plane back failed too: {}", failure.message, second.message))
                .hint(format!("see where it stands: {}", before.scope.command("status")))
        }
    }
}

/// The versions that have the data now.
fn versions(seen: &Observed) -> String {
    let ran: Ran = seen.record.as_ref().map(|record| data::ran(record, seen)).unwrap_or_default();
    let parts = [
        ran.kubernetes.map(|version| format!("Kubernetes {version}")),
        ran.etcd.map(|version| format!("etcd {version}")),
    ];
    parts.into_iter().flatten().collect::<Vec<String>>().join(" on ")
}

/// Where a change that failed, and was not taken back, has left the plane.
fn standing(seen: &Observed) -> Option<String> {
    let record: &Record = seen.record.as_ref().filter(|record| record.phase == Phase::Changing)?;
    let spec: &Spec = record.spec()?;
    let state = |component: &Component| -> String {
        let ready: BTreeSet<&str> =
            seen.pods_of(component.name).filter(|pod| pod.ready).map(|pod| pod.image.as_str()).collect();
        match ready.into_iter().collect::<Vec<&str>>().join(" and ") {
            none if none.is_empty() => format!("- {} has no ready pod", component.name),
            images => format!("- {} serves from {images}", component.name),
        }
    };
    let ahead: bool = record
        .applied
        .as_ref()
        .is_some_and(|applied| !skew::version_problems(data::ran(record, seen), applied).is_empty());
    let why: &str = if ahead {
        "It was not rolled back, because a newer version has had the data."
    } else {
        "The change is unfinished."
    };
    let lines: Vec<String> =
        spec.profile.components().filter(|component| **component != ETCD || spec.members() > 0).map(state).collect();
    Some(format!("{why} Now:\n{}", lines.join("\n")))
}

/// The last state that served, as far as the data still allows it. `None` where going back is not safe.
pub fn way_back(failed: &Intent, keys_before: Option<Keys>, seen: &Observed) -> Option<Intent> {
    let Goal::Serve(serving) = &failed.goal else { return None };
    let record: &Record = seen.record.as_ref().filter(|record| record.phase == Phase::Changing)?;
    let (mut spec, target): (Spec, &Spec) = (record.applied.clone()?, record.target.as_ref()?);
    let ran: Ran = data::ran(record, seen);
    // Once a removed member's claim is going, the smaller plane is the one that works.
    let is_whole = |uid| seen.claims.iter().any(|claim| claim.uid() == uid && !claim.terminating);
    if !record.doomed.keys().all(is_whole) || !skew::version_problems(Ran { etcd: None, ..ran }, &spec).is_empty() {
        return None;
    }
    if !skew::version_problems(ran, &spec).is_empty() {
        spec.etcd.version = target.etcd.version;
        spec.components.edit(&ETCD).image.clone_from(&target.components.of(&ETCD).image);
    }
    if seen.claims.iter().any(|claim| claim.size == Some(target.etcd.pvc_size)) {
        spec.etcd.pvc_size = target.etcd.pvc_size;
    }
    let keys: Keys = keys_before.filter(|_| spec.storage() == target.storage()).unwrap_or_else(|| serving.keys.clone());
    let unplanted: bool = record.seed().is_some_and(|seed| !seed.planted) && data::require_quorum(record, seen).is_ok();
    let differs: bool =
        record.task.is_none() && serving.on_trouble == OnTrouble::Stop && (spec != *target || keys != serving.keys);
    let opening: Record = Record { target: Some(spec), task: None, doomed: Default::default(), ran, ..record.clone() };
    (differs || unplanted).then(|| Intent {
        goal: Goal::Serve(Serving { keys, on_trouble: OnTrouble::KeepWaiting, ..serving.clone() }),
        opening,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        spec::{Profile, Version},
        state::PlaneId,
    };

    /// A change from etcd 3.5.33 with Kubernetes 1.33.4, to 3.6.11 with 1.34.3, failed after these had the data.
    fn versions_back(etcd: &str, kubernetes: &str) -> Option<[String; 2]> {
        let version = |text: &str| text.parse::<Version>().unwrap();
        let spec = |etcd: &str, kubernetes: &str| {
            let mut spec = Spec::defaults(Profile::Kubernetes);
            (spec.etcd.version, spec.kubernetes_version) = (version(etcd), version(kubernetes));
            Some(spec)
        };
        let record = Record {
            phase: Phase::Changing,
            applied: spec("3.5.33", "1.33.4"),
            target: spec("3.6.11", "1.34.3"),
            ran: Ran { etcd: Some(version(etcd)), kubernetes: Some(version(kubernetes)), karmada: None },
            ..Record::new(PlaneId("model".into()))
        };
        let serving = Serving {
            site: Default::default(),
            keys: Keys::default(),
            overwrite: BTreeSet::new(),
            on_trouble: OnTrouble::Stop,
            take_over: false,
        };
        let failed = Intent { goal: Goal::Serve(serving), opening: record.clone() };
        let back = way_back(&failed, None, &Observed { record: Some(record), ..Observed::default() })?.opening.target?;
        Some([back.etcd.version, back.kubernetes_version].map(|version| version.to_string()))
    }

    #[test]
    fn nothing_goes_back_across_a_minor_that_has_had_the_data() {
        assert_eq!(versions_back("3.5.33", "1.33.4").unwrap(), ["3.5.33", "1.33.4"]);
        assert_eq!(versions_back("3.6.11", "1.33.4").unwrap(), ["3.6.11", "1.33.4"]);
        assert_eq!(versions_back("3.6.11", "1.34.3"), None);
    }
}
