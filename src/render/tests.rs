use proptest::prelude::*;

use super::*;
use crate::{
    format::{MemberState, PlaneId},
    observed::Kind,
    spec::{Policy, Profile, Retention},
};

fn context(native_retention: bool) -> RenderContext {
    RenderContext { namespace: "plane".into(), native_retention, ..RenderContext::default() }
}

fn record(spec: &Spec) -> Record {
    let mut record = Record { target: Some(spec.clone()), ..Record::new(PlaneId("id".into())) };
    record.bootstrap(spec.members());
    record
}

fn rendered(spec: &Spec, native: bool) -> Vec<Manifest> {
    Renderer { spec, record: &record(spec), context: &context(native) }.everything(|_| String::new()).unwrap()
}

fn with_text_everywhere(text: &str) -> Vec<Value> {
    let mut spec = Spec::defaults(Profile::Karmada);
    (spec.token_issuer, spec.etcd.key_prefix, spec.etcd.storage_class) = (text.into(), text.into(), Some(text.into()));
    (spec.images.registry, spec.images.pull_secrets) = (Some(text.into()), vec![text.into()]);
    spec.service.annotations.insert("note".into(), text.into());
    for settings in spec.components.0.values_mut() {
        settings.annotations.insert("note".into(), text.into());
        settings.extra_args.insert("log-level".into(), text.into());
    }
    rendered(&spec, true).into_iter().map(|manifest| manifest.body).collect()
}

fn outline(value: &Value) -> Value {
    match value {
        Value::Object(fields) => fields.iter().map(|(key, value)| (key.clone(), outline(value))).collect(),
        Value::Array(items) => items.iter().map(outline).collect(),
        Value::String(_) => json!("text"),
        other => other.clone(),
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn no_value_adds_a_field(text in r#"(\PC|[\x00-\x1f\x7f-\x9f\u{2028}\u{feff}]|\n *hostNetwork: true|\n---\n|\{\{ id \}\}|["'#:&*!|>%@`\\]|yes|~){1,12}"#) {
        let manifests = with_text_everywhere(&text);
        prop_assert_eq!(outline(&json!(manifests)), outline(&json!(with_text_everywhere("plain"))));
        prop_assert_eq!(&manifests[0]["metadata"]["annotations"]["note"], &json!(text));
        for manifest in manifests {
            prop_assert_eq!(serde_yaml::from_str::<Value>(&yaml(&manifest)).unwrap(), manifest);
        }
    }
}

#[test]
fn control_characters_survive_beside_the_mark() {
    let value = json!({"note": "\u{1}\u{7f}\u{85}\u{2028}"});
    assert_eq!(serde_yaml::from_str::<Value>(&yaml(&value)).unwrap(), value);
}

#[test]
fn the_policy_is_on_the_set_only_where_the_host_takes_it_and_never_against_protection() {
    let mut spec = Spec::defaults(Profile::Kubernetes);
    spec.etcd.pvc_delete_policy = Policy { when_deleted: Retention::Delete, when_scaled: Retention::Retain };
    let field = |spec: &Spec, native| {
        rendered(spec, native).into_iter().find(|set| set.kind == Kind::StatefulSet).unwrap().body["spec"]["persistentVolumeClaimRetentionPolicy"].take()
    };
    assert_eq!(field(&spec, true), json!({"whenDeleted": "Delete", "whenScaled": "Retain"}));
    assert_eq!(field(&spec, false), Value::Null);
    spec.protect = true;
    assert_eq!(field(&spec, true), json!({"whenDeleted": "Retain", "whenScaled": "Retain"}));
}

#[test]
fn a_member_that_has_served_never_founds_a_cluster_and_its_file_suits_its_version() {
    for (version, experimental) in [("3.5.33", true), ("3.6.14", false), ("3.7.1", false)] {
        let mut spec = Spec::defaults(Profile::Kubernetes);
        spec.etcd.version = version.parse().unwrap();
        let record = record(&spec).with(|record| record.set_state(Ordinal(0), MemberState::Voting));
        let config = Renderer { spec: &spec, record: &record, context: &context(true) }.etcd_config().unwrap();
        let file = config.body["data"]["etcd-0"].as_str().unwrap();
        assert!(file.contains("initial-cluster-state: existing"));
        assert_eq!(file.contains("experimental-"), experimental, "{version}");
    }
}

#[test]
fn karmada_gets_each_of_its_hooks_at_its_path() {
    let spec = Spec::defaults(Profile::Karmada);
    let setup = Renderer { spec: &spec, record: &record(&spec), context: &context(true) }
        .setup(&crate::format::Keys::generate(jiff::Timestamp::UNIX_EPOCH).unwrap())
        .unwrap();
    let hooks = |kind: &str| {
        let all = setup
            .iter()
            .filter(|object| object["kind"] == kind)
            .flat_map(|object| object["webhooks"].as_array().unwrap());
        all.map(|hook| {
            let url = hook["clientConfig"]["url"].as_str().unwrap();
            (hook["name"].as_str().unwrap(), url.strip_prefix("https://karmada-webhook.plane.svc:443/").expect(url))
        })
        .collect::<Vec<_>>()
    };
    assert_eq!(
        hooks("MutatingWebhookConfiguration"),
        [
            ("propagationpolicy.karmada.io", "mutate-propagationpolicy"),
            ("clusterpropagationpolicy.karmada.io", "mutate-clusterpropagationpolicy"),
            ("overridepolicy.karmada.io", "mutate-overridepolicy"),
            ("resourcebinding.karmada.io", "mutate-resourcebinding"),
            ("clusterresourcebinding.karmada.io", "mutate-clusterresourcebinding"),
            ("work.karmada.io", "mutate-work"),
            ("autoscaling.karmada.io", "mutate-federatedhpa"),
            ("multiclusterservice.karmada.io", "mutate-multiclusterservice"),
        ]
    );
    assert_eq!(
        hooks("ValidatingWebhookConfiguration"),
        [
            ("propagationpolicy.karmada.io", "validate-propagationpolicy"),
            ("clusterpropagationpolicy.karmada.io", "validate-clusterpropagationpolicy"),
            ("overridepolicy.karmada.io", "validate-overridepolicy"),
            ("clusteroverridepolicy.karmada.io", "validate-clusteroverridepolicy"),
            ("clustertaintpolicy.karmada.io", "validate-clustertaintpolicy"),
            ("federatedresourcequota.karmada.io", "validate-federatedresourcequota"),
            ("config.karmada.io", "validate-resourceinterpreterwebhookconfiguration"),
            ("resourceinterpretercustomization.karmada.io", "validate-resourceinterpretercustomization"),
            ("multiclusteringress.karmada.io", "validate-multiclusteringress"),
            ("multiclusterservice.karmada.io", "validate-multiclusterservice"),
            ("federatedhpa.karmada.io", "validate-federatedhpa"),
            ("cronfederatedhpa.karmada.io", "validate-cronfederatedhpa"),
            ("resourcebinding.karmada.io", "validate-resourcebinding"),
            ("resourcedeletionprotection.karmada.io", "validate-resourcedeletionprotection"),
        ]
    );
}

#[test]
fn pods_on_openshift_name_no_user_and_no_group() {
    for profile in Profile::ALL {
        let spec = Spec::defaults(profile);
        let pods = |ids| {
            let context = RenderContext { ids, ..context(true) };
            let all = Renderer { spec: &spec, record: &record(&spec), context: &context }.everything(|_| String::new());
            let workloads = all.unwrap().into_iter().filter(|manifest| manifest.pod_revision().is_some());
            workloads.map(|workload| workload.body["spec"]["template"]["spec"].clone()).collect::<Vec<_>>()
        };
        let (elsewhere, on_openshift) = (pods(Some((1000, 2000))), pods(None));
        assert_eq!(on_openshift.len(), profile.components().count());
        assert!(elsewhere.iter().all(|pod| pod["securityContext"]["runAsUser"] == 1000));
        for pod in on_openshift {
            assert_eq!(pod["securityContext"]["runAsNonRoot"], true);
            for field in ["\"runAsUser\"", "\"runAsGroup\"", "\"fsGroup\""] {
                assert!(!pod.to_string().contains(field), "{field} in {pod}");
            }
        }
    }
}
