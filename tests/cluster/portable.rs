//! These need nothing of the testbed, so they also run on a cluster of your own.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::support::{Plane, examples, on_any};

#[test]
fn the_main_job() {
    let plane = Plane::new(on_any());
    plane.ctl(&format!("{} --apiserver-replicas 3", examples::first_install())).ok().says("can destroy data too");
    plane.mark("marker");
    plane.assert_serves(3);
    assert_eq!(plane.claims().len(), 3);
    assert_eq!(plane.uids("pdb").len(), 2);
    plane.ctl("connect -- sh -c 'exit 7'").exits(7);
    plane.ctl("list").ok().says(&plane.namespace).never_says("LABELS").says("POLICY\n");
    assert_eq!(plane.ctl("deinit --yes -o json").ok().json()["reason"], "Deleted");
    assert_eq!(plane.objects(), [] as [String; 0]);
    plane.ctl("deinit --yes").exits(4);
    plane.ctl("deinit --yes --ignore-not-found").ok();
    plane.ctl("connect -- true").exits(125);
}

#[test]
fn retain_keeps_the_data_and_old_credentials_work_again() {
    let plane = Plane::install(on_any(), "--port auto");
    plane.ctl("kubeconfig --file admin.kubeconfig").ok();
    assert_eq!(fs::metadata(plane.file("admin.kubeconfig")).unwrap().permissions().mode() & 0o777, 0o600);
    let token = plane.inside("create token default").ok().stdout;
    let (claims, address) = (plane.claims(), plane.status()["address"].clone());

    plane.ctl("deinit --yes").ok().says("etcd-data-etcd-0").says("--etcd-pvc-delete-policy=Delete");
    assert_eq!(plane.objects(), ["configmap/ctl-record", "secret/ctl-keys", "persistentvolumeclaim/etcd-data-etcd-0"]);
    plane.ctl("status").exits(6).says("retained");
    assert_eq!(plane.ctl("deinit --yes -o json").ok().json()["reason"], "Unchanged");
    plane.ctl("init").exits(3).says("--reuse-data");
    plane.ctl("init --reuse-data").ok();

    assert_eq!((plane.claims(), plane.status()["address"].clone()), (claims, address));
    let old = "connect -- sh -c 'kubectl --kubeconfig admin.kubeconfig --server $(kubectl config view -o jsonpath={..server}) get configmap marker'";
    plane.ctl(old).ok();
    let review = format!(
        r#"{{"apiVersion":"authentication.k8s.io/v1","kind":"TokenReview","spec":{{"token":"{}"}}}}"#,
        token.trim()
    );
    fs::write(plane.file("review.json"), review).unwrap();
    assert_eq!(plane.inside("create -f review.json -o jsonpath={.status.authenticated}").ok().stdout, "true");
}
