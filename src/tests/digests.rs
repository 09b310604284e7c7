//! The digests that running planes carry. Where one changes, the next `upgrade` writes that object anew on every
//! plane, and for a pod's or a Secret's it restarts the pods. Names of types and fields go into them too.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{
    format::{Keys, PlaneId, Record, names},
    pki::Credentials,
    render::{self, RenderContext, Renderer},
    spec::{Component, Profile, Spec},
};

const PINNED: &str = include_str!("../../tests/fixtures/format-1/digests.json");
const MANY_SETTINGS: &str = include_str!("../../tests/fixtures/format-1/record-installing.json");

/// The digests take in the text of the keys, and never parse it.
fn keys() -> Keys {
    let files = [
        "ca.crt",
        "ca.key",
        "etcd-ca.crt",
        "etcd-ca.key",
        "front-proxy-ca.crt",
        "front-proxy-ca.key",
        "sa.key",
        "sa.pub",
        "external-etcd-ca.crt",
        "external-etcd-client.crt",
        "external-etcd-client.key",
    ];
    let mut keys = Keys(files.into_iter().map(|file| (file.to_owned(), format!("the text of {file}"))).collect());
    keys.0.insert("crds-1.18.2.tar.gz.base64".into(), "Q1JEcw==".into());
    keys
}

/// The versions are named, since a newer default leaves the planes that exist as they are.
fn spec(profile: Profile, changes: &[&Value]) -> Spec {
    let mut spec = json!(Spec::defaults(profile));
    json_patch::merge(&mut spec, &json!({"kubernetesVersion": "1.34.3", "etcd": {"version": "3.5.33"}}));
    changes.iter().for_each(|change| json_patch::merge(&mut spec, change));
    spec["profile"] = json!(profile);
    if profile == Profile::Karmada {
        spec["karmada"]["version"] = json!("1.18.2");
    }
    serde_json::from_value(spec).unwrap()
}

fn digests(spec: &Spec, context: &RenderContext) -> BTreeMap<String, String> {
    let mut record = Record { target: Some(spec.clone()), ..Record::new(PlaneId("0123456789ab".into())) };
    record.bootstrap(spec.members());
    record.members.clone().into_keys().for_each(|ordinal| record.admit(ordinal, None));
    record.assigned =
        serde_json::from_value(json!({"nodePort": 31000, "address": "192.0.2.1", "clusterIp": "10.96.0.9"})).unwrap();
    let (renderer, keys) = (Renderer { spec, record: &record, context }, keys());
    let credentials = |component: &'static Component| {
        Credentials::new(component, spec, &record, &context.namespace, &keys).revision().to_owned()
    };

    let mut all = BTreeMap::new();
    for component in renderer.running() {
        all.insert(format!("credentials of {}", component.name), credentials(component));
    }
    for manifest in renderer.everything(credentials).unwrap() {
        let revision = manifest.body["metadata"]["annotations"][names::REVISION].as_str().unwrap();
        all.insert(format!("{} {}", manifest.body["kind"].as_str().unwrap(), manifest.name), revision.to_owned());
        all.extend(manifest.pod_revision().map(|revision| (format!("pods of {}", manifest.name), revision.to_owned())));
    }

    let objects = renderer.setup(&keys).unwrap();
    let crds = spec.karmada.as_ref().map(|karmada| keys.crds(karmada.version).unwrap());
    all.insert("set-up".into(), render::setup_digest(&objects, crds.as_deref()));
    all
}

#[test]
fn the_planes_of_the_first_release_keep_their_digests() {
    let many = serde_json::from_str::<Value>(MANY_SETTINGS).unwrap()["target"].take();
    let empty_dir = json!({"etcd": {"storageMode": "emptyDir", "storageClass": null}});
    let external = json!({
        "etcd": {"external": {"servers": ["https://a.example.com:2379", "https://b.example.com:2379"]}},
        "components": {"apiserver": {"replicas": 2}},
    });
    let new_host = RenderContext {
        namespace: "plane".into(),
        native_retention: true,
        ids: Some(RenderContext::DEFAULT_IDS),
        ..RenderContext::default()
    };
    let old_openshift = RenderContext { namespace: "plane".into(), ..RenderContext::default() };

    let mut found = BTreeMap::new();
    for profile in [Profile::Kubernetes, Profile::Karmada] {
        for (case, changes, context) in [
            ("defaults", &[][..], &new_host),
            ("defaults on an old OpenShift", &[], &old_openshift),
            ("many settings", &[&many], &new_host),
            ("many settings and emptyDir", &[&many, &empty_dir], &new_host),
            ("many settings and an external etcd", &[&many, &external], &new_host),
        ] {
            found.insert(format!("{profile}, {case}"), digests(&spec(profile, changes), context));
        }
    }
    let pinned = serde_json::from_str::<Value>(PINNED).unwrap();
    let changes = similar::TextDiff::from_lines(format!("{pinned:#}\n"), format!("{:#}\n", json!(found)));
    assert!(pinned == json!(found), "digests have changed:\n{}", changes.unified_diff());
}

/// Several of these print through `Debug` or serialize by their names, so a rename would change them unseen.
mod words {
    use serde_json::json;

    use crate::{
        format::{MemberState, Phase, Reclaim},
        observed::Kind,
        report::SuccessReason,
    };

    #[test]
    fn of_phases() {
        for (phase, word) in [
            (Phase::Installing, "installing"),
            (Phase::Ready, "ready"),
            (Phase::Changing, "changing"),
            (Phase::Retaining, "retaining"),
            (Phase::Retained, "retained"),
            (Phase::Purging, "purging"),
        ] {
            assert_eq!((phase.to_string(), json!(phase)), (word.to_owned(), json!(word)));
        }
    }

    #[test]
    fn of_kinds() {
        for (kind, word) in [
            (Kind::Deployment, "Deployment"),
            (Kind::ReplicaSet, "ReplicaSet"),
            (Kind::StatefulSet, "StatefulSet"),
            (Kind::ControllerRevision, "ControllerRevision"),
            (Kind::Pod, "Pod"),
            (Kind::Service, "Service"),
            (Kind::PodDisruptionBudget, "PodDisruptionBudget"),
            (Kind::ConfigMap, "ConfigMap"),
            (Kind::Secret, "Secret"),
            (Kind::Namespace, "Namespace"),
            (Kind::Lease, "Lease"),
            (Kind::Event, "Event"),
            (Kind::Node, "Node"),
            (Kind::StorageClass, "StorageClass"),
            (Kind::DaemonSet, "DaemonSet"),
            (Kind::Job, "Job"),
            (Kind::CronJob, "CronJob"),
            (Kind::ReplicationController, "ReplicationController"),
        ] {
            assert_eq!((kind.to_string(), json!(kind)), (word.to_owned(), json!(word)));
        }
        for (kind, printed, serialized) in
            [(Kind::Claim, "claim", "PersistentVolumeClaim"), (Kind::Volume, "volume", "PersistentVolume")]
        {
            assert_eq!((kind.to_string(), json!(kind)), (printed.to_owned(), json!(serialized)));
        }
    }

    #[test]
    fn of_reclaim_policies() {
        for (reclaim, word) in [(Reclaim::Delete, "Delete"), (Reclaim::Retain, "Retain")] {
            assert_eq!((reclaim.to_string(), json!(reclaim)), (word.to_owned(), json!(word)));
        }
    }

    #[test]
    fn of_member_states() {
        for (state, word) in [
            (MemberState::Bootstrapping, "founding"),
            (MemberState::Joining, "joining"),
            (MemberState::Voting, "voting"),
            (MemberState::Leaving, "leaving"),
            (MemberState::Vacant, "vacant"),
        ] {
            assert_eq!(json!(state), word);
        }
    }

    #[test]
    fn of_verdicts() {
        for (reason, word) in [
            (SuccessReason::Planned, "Planned"),
            (SuccessReason::Unchanged, "Unchanged"),
            (SuccessReason::Installed, "Installed"),
            (SuccessReason::Upgraded, "Upgraded"),
            (SuccessReason::Deleted, "Deleted"),
            (SuccessReason::Retained, "Retained"),
            (SuccessReason::Replaced, "Replaced"),
            (SuccessReason::Defragmented, "Defragmented"),
            (SuccessReason::Recovered, "Recovered"),
            (SuccessReason::Restored, "Restored"),
            (SuccessReason::Renewed, "Renewed"),
            (SuccessReason::BackedUp, "BackedUp"),
            (SuccessReason::Pruned, "Pruned"),
            (SuccessReason::Rebound, "Rebound"),
            (SuccessReason::Healthy, "Healthy"),
            (SuccessReason::Unhealthy, "Unhealthy"),
            (SuccessReason::Expiring, "Expiring"),
            (SuccessReason::Listed, "Listed"),
            (SuccessReason::Rendered, "Rendered"),
            (SuccessReason::Issued, "Issued"),
        ] {
            assert_eq!(json!(reason), word);
        }
    }
}
