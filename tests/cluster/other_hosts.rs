//! Hosts with meshes, quotas, throttling and other IP families.

use std::{
    sync::mpsc,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{
    binary,
    support::{
        Plane, on_new,
        proxy::{Proxy, Treatment},
    },
};

fn add_sidecar(pod: &mut Value) {
    let mut sidecar = pod["spec"]["containers"][0].clone();
    (sidecar["name"], sidecar["image"]) = (json!("mesh"), json!("busybox:1.35.0"));
    (sidecar["command"], sidecar["volumeMounts"]) = (json!(["sleep", "3600"]), json!([]));
    pod["spec"]["containers"].as_array_mut().unwrap().insert(0, sidecar);
}

#[test]
#[ignore = "runs with --all"]
fn helpers_fit_wherever_etcds_pods_fit() {
    let plane = Plane::in_namespace(on_new());
    let limits = json!([{"type": "Container", "min": {"cpu": "50m"}}]);
    plane.create(
        json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "least"}, "spec": {"limits": limits}}),
    );
    plane.write_config("components: {etcd: {labels: {team: red}, annotations: {example.com/mesh: 'off'}}}");
    plane.ctl("init --config plane.yaml").ok();
    plane.mark("marker");
    plane.ctl("backup plane.tar").ok();

    let (sender, helpers) = mpsc::channel();
    let mesh =
        Proxy::start(&plane, move |request| match request.method == "POST" && request.body.contains("ctl-helper") {
            true => sender.send(request.body.clone()).map_or(Treatment::Pass, |()| Treatment::Mutate(add_sidecar)),
            false => Treatment::Pass,
        });
    binary::run(&mut mesh.command(&plane, "restore plane.tar --yes --timeout 90s")).ok().never_says("skipped");
    let helpers = Vec::from_iter(helpers.try_iter());
    assert!(
        helpers.len() >= 3
            && helpers.iter().all(|pod| pod.contains(r#""team":"red""#) && pod.contains("example.com/mesh"))
    );

    // With room for the plane and no more, the checks are left out, and the work is done.
    plane.kubectl("create quota exact --hard pods=3");
    plane.mark("later");
    plane.ctl("restore plane.tar --yes").ok().says("skipped checking");
    plane.assert_serves(1);
    assert!(!plane.has("later"));
}

#[test]
fn a_host_that_throttles_is_given_the_time_that_it_asks_for() {
    let (plane, (sender, times)) = (Plane::in_namespace(on_new()), mpsc::channel());
    let mut refusals = 0..1;
    let proxy = Proxy::start(&plane, move |_| {
        sender.send(Instant::now()).unwrap();
        refusals.next().map_or(Treatment::Pass, |_| Treatment::Throttle(2))
    });
    binary::run(&mut proxy.command(&plane, "list")).ok();
    let (refused, repeated) = (times.recv().unwrap(), times.recv().unwrap());
    assert!(repeated - refused >= Duration::from_secs(2));
}

#[test]
fn a_service_range_that_the_host_uses_too_gets_a_warning() {
    let plane = Plane::new(on_new());
    plane.without_writes("init --dry-run").ok().says("the host's Services are in 10.96.0.0/12").says("drain");
    plane.without_writes("init --dry-run --service-cidr 10.128.0.0/16").ok().never_says("the host's Services");
}

fn families(plane: &Plane, policy: &str) -> Value {
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "both"}, "spec": {"ipFamilyPolicy": policy, "ports": [{"port": 80}]}});
    std::fs::write(plane.file("service.json"), service.to_string()).unwrap();
    serde_json::from_str::<Value>(&plane.inside("create -f service.json -o json").ok().stdout).unwrap()["spec"]["ipFamilies"].take()
}

#[test]
#[ignore = "runs with --all"]
fn a_plane_can_be_dual_stack() {
    let plane = Plane::install(on_new(), "--service-cidr 10.128.0.0/16,fd00:1::/112");
    assert_eq!(families(&plane, "RequireDualStack"), json!(["IPv4", "IPv6"]));
    plane.ctl("backup plane.tar").ok();
    plane.ctl("restore plane.tar --yes").ok();
    plane.ctl("deinit --yes").ok();
    plane.kubectl("delete configmap ctl-record");
    plane.ctl("init --reuse-data").ok();
    plane.ctl("config show").ok().says("10.128.0.0/16,fd00:1::/112");
}

#[test]
#[ignore = "runs with --all"]
fn a_large_range_of_the_other_family_works() {
    let plane = Plane::new(on_new());
    plane
        .without_writes("init --service-cidr fd00:1::/64 --kubernetes-version 1.33.4")
        .exits(2)
        .says("needs Kubernetes 1.34");
    plane.ctl("init --service-cidr fd00:1::/64").ok().says("another IP family");
    assert_eq!(families(&plane, "SingleStack"), json!(["IPv6"]));
}
