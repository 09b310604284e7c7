//! `init`, and the commands that only read.

use serde_json::{Value, json};

use crate::support::{Plane, on_new};

#[test]
fn a_plane_is_locked_down_and_a_second_init_changes_nothing() {
    let plane = Plane::in_namespace(on_new());
    plane.host.kubectl(&format!("label namespace {} pod-security.kubernetes.io/enforce=restricted", plane.namespace));
    plane
        .host
        .kubectl(&format!("annotate namespace {} openshift.io/sa.scc.uid-range=1000660000/10000", plane.namespace));
    let flags = "--port auto --storage-class late-binding --cert-external-dns api.example.com";
    plane.without_writes(&format!("init {flags} --dry-run")).ok().says("etcd-data-etcd-0");
    assert_eq!(plane.ctl(&format!("init {flags} -o json")).ok().json()["status"]["healthy"], true);

    assert_eq!(plane.get("pod etcd-0")["spec"]["securityContext"]["runAsUser"], 1000660000);
    let keys = |secret: &str| {
        plane.get(&format!("secret {secret}"))["data"]
            .as_object()
            .unwrap()
            .keys()
            .filter(|file| file.ends_with(".key"))
            .cloned()
            .collect::<Vec<_>>()
    };
    assert_eq!(keys("etcd-certs"), ["peer.key", "tls.key"]);
    assert_eq!(keys("kube-apiserver-certs"), ["etcd-client.key", "front-proxy-client.key", "sa.key", "tls.key"]);

    assert_eq!(plane.without_writes(&format!("init {flags} -o json")).ok().json()["reason"], "Unchanged");
    assert_eq!(plane.without_writes("upgrade -o json").ok().json()["reason"], "Unchanged");
    plane.without_writes("init --etcd-replicas 3").exits(3).says("upgrade --etcd-replicas 3");

    let direct = |user: &str, line: &str| {
        plane.ctl(&format!("kubeconfig --file k {user}")).ok();
        plane.host.try_kubectl(&format!("--kubeconfig {} {line}", plane.file("k").display()), "")
    };
    let admin = direct("", "auth whoami --tls-server-name api.example.com").unwrap();
    assert!(admin.contains("ctl:admins") && !admin.contains("system:masters"));
    direct("", "get secrets").unwrap();
    assert!(
        direct("--user ci --group a --group b --ttl 1h", "auth whoami").unwrap().contains("[a b system:authenticated]")
    );
    assert!(direct("--user ci", "get secrets").unwrap_err().contains("forbidden"));

    let port = plane.record()["assigned"]["nodePort"].clone();
    let other = Plane::in_namespace(on_new());
    other.foreign_claim("etcd-data-etcd-0", json!({}));
    other.kubectl("create secret generic ctl-keys");
    other.kubectl("create service clusterip etcd --tcp 1");
    let refusal =
        other.without_writes(&format!("init --port {port} --storage-class nonesuch")).exits(3).says("5 checks failed");
    refusal
        .says("nonesuch")
        .says(&format!("node port {port}"))
        .says("claim etcd-data-etcd-0")
        .says("Secret ctl-keys")
        .says("Service etcd");
    other.ctl("status").exits(4).says("there are planes in");

    plane.kubectl("delete deployment kube-controller-manager");
    plane.ctl("status").exits(6).says("Deployment kube-controller-manager is missing");
    plane.ctl("init --yes").ok();
    plane.ctl("status").ok();
}

#[test]
#[ignore = "runs with --all"]
fn a_stall_names_its_cause_and_corrected_settings_finish_the_install() {
    let plane = Plane::in_namespace(on_new());
    let class = json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": plane.namespace}, "provisioner": "example.com/nobody"});
    plane.create(class);
    plane
        .ctl(&format!("init --storage-class {} --timeout 3s", plane.namespace))
        .exits(1)
        .says("etcd-data-etcd-0 is not bound")
        .says("example.com/nobody");
    plane.host.kubectl(&format!("delete storageclass {}", plane.namespace));

    plane.kubectl("create quota none --hard=pods=0");
    plane.ctl("init --storage-class standard --timeout 4s").exits(1).says("quota");
    plane.kubectl("delete quota none");
    plane
        .ctl("init --etcd-version 3.5.99 --etcd-replicas 3 --timeout 12s")
        .exits(1)
        .says("cannot pull the image registry.k8s.io/etcd:v3.5.99");

    plane.write_config("etcd: {version: null}\ncomponents: {apiserver: {extraArgs: {nonesuch: x}}}");
    plane.ctl("init --config plane.yaml --etcd-replicas 1 --timeout 25s").exits(1).says("unknown flag: --nonesuch");
    plane.write_config("components: {apiserver: {extraArgs: null}}");
    plane.ctl("init --config plane.yaml").ok();
    plane.ctl("status").ok();
}

#[test]
#[ignore = "runs with --all"]
fn empty_dir_warns_and_never_restarts_a_lone_member() {
    let plane = Plane::install(on_new(), "--etcd-storage-mode emptyDir");
    assert!(plane.claims().is_empty());
    plane.without_writes("upgrade --etcd-version 3.5.16 --yes").exits(3).says("only member");
    plane.ctl("upgrade --etcd-replicas 3 --yes").ok();
    plane.ctl("upgrade --etcd-version 3.5.16 --yes").ok();
    plane.assert_serves(3);
    plane.ctl("deinit --yes").ok().says("emptyDir");
    assert_eq!(plane.objects(), [] as [String; 0]);
}

/// The testbed has no load balancer, so the test gives the Service its address.
#[test]
#[ignore = "runs with --all"]
fn a_load_balancers_address_is_awaited_and_enters_the_certificate() {
    let plane = Plane::new(on_new());
    plane
        .ctl("init --service-type LoadBalancer --port 443 --timeout 15s")
        .exits(1)
        .says("the load balancer's address")
        .says("--service-type NodePort");
    let assign = |ingress: Value| {
        let status = json!({"status": {"loadBalancer": {"ingress": [ingress]}}});
        plane.kubectl(&format!("patch service kube-apiserver --subresource status --type merge -p '{status}'"));
    };
    let node = plane.host.kubectl("get nodes -o jsonpath={.items[0].status.addresses[0].address}");
    let is_trusted_as = |name: &str| {
        let port = &plane.get("service kube-apiserver")["spec"]["ports"][0]["nodePort"];
        plane.ctl("kubeconfig --file k").ok().says(&format!("https://{name}:443"));
        let through_the_node = format!("--server https://{node}:{port} --tls-server-name {name}");
        plane.host.kubectl(&format!("--kubeconfig {} {through_the_node} get namespaces", plane.file("k").display()));
    };
    assign(json!({"hostname": "plane.example.com"}));
    plane.ctl("init").ok();
    is_trusted_as("plane.example.com");

    assign(json!({"ip": "192.0.2.7"}));
    plane.ctl("upgrade --yes").ok();
    is_trusted_as("192.0.2.7");
}

#[test]
#[ignore = "runs with --all"]
fn five_members_grow_to_seven_and_shrink_to_one() {
    let plane = Plane::install(on_new(), "--etcd-replicas 5 --etcd-pvc-delete-policy Delete");
    for members in [7, 1] {
        plane.ctl(&format!("upgrade --etcd-replicas {members} --yes")).ok();
        plane.assert_serves(members);
        assert_eq!(plane.claims().len(), members);
    }
}
