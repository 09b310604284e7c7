//! An external etcd. Another plane's etcd plays that part.

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use crate::support::{Plane, examples, on_new};

/// Puts the client's files into `tenant`'s home, and gives the flags that name them.
pub fn lease(landlord: &Plane, tenant: &Plane) -> String {
    let secret = landlord.get("secret kube-apiserver-certs");
    for file in ["ca.crt", "client.crt", "client.key"] {
        let encoded = secret["data"][format!("etcd-{file}")].as_str().unwrap();
        fs::write(tenant.file(file), BASE64_STANDARD.decode(encoded).unwrap()).unwrap();
    }
    format!(
        "--external-etcd-servers https://etcd-0.{}.svc:2379 --external-etcd-ca-cert-path ca.crt --external-etcd-client-cert-path client.crt --external-etcd-client-key-path client.key",
        landlord.namespace
    )
}

#[test]
#[ignore = "runs with --all"]
fn a_prefix_has_one_plane_and_deinit_leaves_the_data() {
    let (landlord, first, second) = (Plane::install(on_new(), ""), Plane::new(on_new()), Plane::new(on_new()));
    let external = lease(&landlord, &first);
    lease(&landlord, &second);
    first.ctl(&format!("init {external}")).exits(3).says("already has keys under /registry/");
    first.ctl(&format!("init {}", external.replace("etcd-0.", "nowhere."))).exits(3).says("cannot be reached");
    let line = examples::install_on_external_etcd();
    first.ctl(&line.replace("etcd.example.com", &format!("etcd-0.{}.svc", landlord.namespace))).ok();
    first.mark("marker");
    first.assert_serves(0);
    for prefix in ["/team-a", "/team-a/within"] {
        second.ctl(&format!("init {external} --external-etcd-key-prefix {prefix}")).exits(3).says("is used by plane");
    }
    first.ctl("deinit --etcd-pvc-delete-policy Delete --yes").ok().says("external etcd was not touched");
    second.ctl(&format!("init {external} --external-etcd-key-prefix /team-a --external-etcd-take-over")).ok();
    second.assert_serves(0);
}

#[test]
#[ignore = "runs with --all"]
fn a_plane_moves_only_to_an_etcd_with_the_same_data() {
    let (landlord, plane) = (
        Plane::install(on_new(), ""),
        Plane::install(on_new(), "--external-etcd-key-prefix /moved --etcd-pvc-delete-policy Delete"),
    );
    let (external, claims) = (lease(&landlord, &plane), plane.claims());
    plane.ctl(&format!("upgrade {external} --yes")).exits(3).says("does not hold the same data");
    plane.assert_serves(1);

    let files = ["ca.crt", "client.crt", "client.key"]
        .map(|file| format!("--from-file etcd-{file}={}", plane.file(file).display()));
    plane.kubectl(&format!("create secret generic to {}", files.join(" ")));
    let command = format!(
        "etcdctl make-mirror --prefix /moved --endpoints https://etcd-0.{}.svc:2379 --cacert /from/etcd-ca.crt --cert /from/etcd-client.crt --key /from/etcd-client.key \
         --dest-cacert /to/etcd-ca.crt --dest-cert /to/etcd-client.crt --dest-key /to/etcd-client.key https://etcd-0.{}.svc:2379",
        plane.namespace, landlord.namespace
    );
    let mounts = json!([{"name": "from", "mountPath": "/from"}, {"name": "to", "mountPath": "/to"}]);
    let container = json!({"name": "mirror", "image": "registry.k8s.io/etcd:3.5.16-0", "command": command.split_whitespace().collect::<Vec<_>>(), "volumeMounts": mounts});
    let volumes = json!([{"name": "from", "secret": {"secretName": "kube-apiserver-certs"}}, {"name": "to", "secret": {"secretName": "to"}}]);
    plane.create(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "mirror"}, "spec": {"containers": [container], "volumes": volumes}}));
    plane.kubectl("wait --for=condition=Ready pod/mirror --timeout=120s");

    plane.ctl(&format!("upgrade {external} --yes")).ok();
    plane.assert_serves(0);
    assert_eq!(plane.claims(), claims);
    assert!(plane.uids("sts").is_empty());
    plane.ctl("deinit --yes").ok();
    assert_eq!(plane.objects(), [] as [String; 0]);
}
