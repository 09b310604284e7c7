//! Karmada's add-ons, pull mode, and the move to 1.19, whose binaries are in `CTL_TEST_KARMADA_NEXT_DIR`.

use std::fs;

use serde_json::json;

use crate::{
    karmada::{assert_propagates, crds, join, karmadactl, load, share_member},
    support::{Plane, eventually, examples, on_new},
};

fn clean_up(plane: &Plane) {
    let name = &plane.namespace;
    plane.ctl("deinit --etcd-pvc-delete-policy Delete --yes").ok();
    assert_eq!(plane.objects(), [] as [String; 0]);
    plane.host.kubectl(&format!("delete namespace {name}-work {name}-join --ignore-not-found --wait=false"));
}

#[test]
#[cfg_attr(not(karmada_binaries), ignore = "needs CTL_TEST_KARMADA_DIR")]
fn add_ons_serve_are_restored_and_leave_nothing() {
    let plane = Plane::new(on_new());
    let name = &plane.namespace;
    plane.ctl(&format!("init --profile karmada --port auto {}", crds())).ok();
    plane.ctl("kubeconfig --file config").ok();
    let _member = share_member();
    join(&plane, "config");
    fs::write(plane.file("member"), plane.host.kubectl("config view --raw --flatten")).unwrap();
    plane.kubectl(&format!("create secret generic member --from-file kubeconfig={}", plane.file("member").display()));
    plane.write_config(&format!("karmada: {{estimators: [{{cluster: {name}, secret: member}}]}}"));
    plane.ctl(&format!("{} --config plane.yaml --yes", examples::enable_add_ons())).ok();
    assert_eq!(plane.ctl("status -o json").ok().json()["components"].as_array().unwrap().len(), 10);
    assert_propagates(&plane, "first");
    for client in ["scheduler", "descheduler"] {
        eventually("the estimator to be reached", || {
            plane.kubectl(&format!("logs deployment/karmada-{client}")).contains("has been established")
        });
    }
    let registry = json!({"apiVersion": "search.karmada.io/v1alpha1", "kind": "ResourceRegistry", "metadata": {"name": "all"},
        "spec": {"targetCluster": {"clusterNames": [name]}, "resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment"}]}});
    fs::write(plane.file("registry.json"), registry.to_string()).unwrap();
    plane.inside("create -f registry.json").ok();
    let finds = || {
        plane
            .inside("get --raw /apis/search.karmada.io/v1alpha1/search/cache/apis/apps/v1/deployments")
            .stdout
            .contains("\"first\"")
    };
    eventually("the search to find it", finds);
    plane.inside("get --raw /apis/metrics.k8s.io/v1beta1").ok().says("PodMetrics");

    plane.ctl("backup plane.tar").ok();
    plane.inside("delete resourceregistry all").ok();
    plane.ctl("restore plane.tar --yes").ok();
    assert!(plane.uids("pods -l app.kubernetes.io/component=karmada-descheduler").is_empty());
    eventually("the search to find it again", finds);

    plane.write_config("karmada: {estimators: []}");
    plane.ctl("upgrade --no-addons --config plane.yaml --resume-controllers --yes").ok();
    plane.inside("get apiservices").ok().never_says("search").never_says("metrics");
    assert!(
        ["search", "metrics", "descheduler", "estimator"].iter().all(|word| !plane.objects().concat().contains(word))
    );
    assert_eq!(plane.record()["format"], 1);
    clean_up(&plane);
}

#[test]
#[cfg_attr(not(karmada_binaries), ignore = "needs CTL_TEST_KARMADA_DIR")]
fn the_printed_line_registers_a_member() {
    let plane = Plane::new(on_new());
    let name = &plane.namespace;
    plane.ctl(&format!("init --profile karmada --port auto {}", crds())).ok();
    let line = plane.ctl(&examples::create_karmada_token()).ok().stdout;
    let flags = format!("--cluster-name {name} --kubeconfig {}", plane.host.kubeconfig.display());
    let _member = share_member();
    karmadactl(&plane, &format!("{} {flags}", line.trim().strip_prefix("karmadactl ").unwrap())).ok();
    eventually("its Cluster", || plane.inside("get clusters").stdout.contains("Pull"));
    plane.inside(&format!("wait --for=condition=Ready cluster/{name} --timeout=120s")).ok();
    plane.inside(&format!("create namespace {name}-work")).ok();
    assert_propagates(&plane, "first");
    clean_up(&plane);
}

#[test]
#[ignore = "needs CTL_TEST_KARMADA_NEXT_DIR"]
fn old_purge_modes_hold_up_the_next_release() {
    let (plane, next) = (Plane::new(on_new()), load("CTL_TEST_KARMADA_NEXT_DIR", &["1.19.0"]));
    plane.ctl(&format!("init --profile karmada --port auto {}", crds())).ok();
    plane.ctl("kubeconfig --file config").ok();
    let _member = share_member();
    join(&plane, "config");
    assert_propagates(&plane, "first");
    let set_mode = |mode: &str| {
        let failover = json!({"application": {"decisionConditions": {"tolerationSeconds": 60}, "purgeMode": mode, "gracePeriodSeconds": 60}});
        let patch = json!({"spec": {"propagateDeps": true, "failover": failover}});
        plane.inside(&format!("-n {}-work patch propagationpolicy first --type merge -p '{patch}'", plane.namespace))
    };
    let is_bound_with = |mode: &str| plane.inside("get resourcebindings -A -o yaml").stdout.contains(mode);
    set_mode("Graciously").ok();
    eventually("its binding to follow", || is_bound_with("Graciously"));
    let upgrade = format!("upgrade --karmada-version 1.19.0 --crds {} --yes", next.join("crds.tar.gz").display());
    plane
        .without_writes(&upgrade)
        .exits(3)
        .says("propagationpolicies/first in")
        .says("resourcebindings/first-deployment in");
    set_mode("Gracefully").ok();
    eventually("its binding to follow", || is_bound_with("Gracefully"));
    plane.ctl(&upgrade).ok();
    assert!(plane.status()["karmadaVersion"] == "1.19.0" && plane.record()["format"] == 2);
    set_mode("Graciously").exits(1).says("Unsupported value");
    assert_propagates(&plane, "second");
    clean_up(&plane);
}
