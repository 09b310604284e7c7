//! karmadactl's command line and config file, and the archive of CRDs.

use serde_json::json;

use crate::{Home, binary::crds, find};

#[test]
fn a_reported_command_line_works_as_it_is() {
    let manifests = Home::new().render(
        "--profile karmada --kube-image-registry=m.example --storage-classes-name=fast --etcd-pvc-size='30Gi' --etcd-storage-mode='PVC' \
         --wait-component-ready-timeout=360 --etcd-replicas 3 --karmada-apiserver-replicas 3",
    );
    let (etcd, server) =
        (&find(&manifests, "StatefulSet", "etcd")["spec"], find(&manifests, "Deployment", "karmada-apiserver"));
    let claim = &etcd["volumeClaimTemplates"][0]["spec"];
    assert_eq!(
        json!([etcd["replicas"], claim["storageClassName"], claim["resources"]["requests"]["storage"]]),
        json!([3, "fast", "30Gi"])
    );
    assert_eq!(json!([server["metadata"]["namespace"], server["spec"]["replicas"]]), json!(["karmada-system", 3]));
    assert_eq!(server["spec"]["template"]["spec"]["containers"][0]["image"], "m.example/kube-apiserver:v1.34.3");
    assert_eq!(find(&manifests, "Service", "karmada-apiserver")["spec"]["ports"][0]["nodePort"], 32443);
    assert!(
        find(&manifests, "Deployment", "karmada-webhook")
            .to_string()
            .contains("docker.io/karmada/karmada-webhook:v1.18.2")
    );
}

#[test]
fn each_flag_takes_effect_or_says_why_not() {
    let mut effects = vec![
        ("--private-image-registry m.example".to_owned(), "m.example/karmada-webhook"),
        ("--kube-image-mirror-country cn".into(), "aliyuncs.com/google_containers/etcd"),
        ("--kube-image-tag v1.33.4".into(), "kube-apiserver:v1.33.4"),
        ("--host-cluster-domain corp.local".into(), "issuer=https://kubernetes.default.svc.corp.local"),
        ("-p 31000".into(), "nodePort: 31000"),
        ("--etcd-node-selector-labels disk=ssd,zone=a".into(), "disk: ssd"),
        ("--etcd-image m.example/etcd:3.6.6-0".into(), "CompactHashCheck"),
        (
            "--etcd-extra-args=--snapshot-count=77,--quota-backend-bytes=4294967296".into(),
            "quota-backend-bytes: 4294967296",
        ),
        ("--etcd-priority-class high".into(), "priorityClassName: high"),
        ("-d /etc/karmada".into(), "--karmada-data has no meaning here"),
        ("--karmada-pki /pki".into(), "--karmada-pki has no meaning here"),
        ("--etcd-data /data".into(), "--etcd-data has no meaning here"),
        ("--etcd-init-image alpine".into(), "--etcd-init-image has no meaning here"),
    ];
    for name in
        ["apiserver", "kube-controller-manager", "controller-manager", "scheduler", "webhook", "aggregated-apiserver"]
    {
        effects.extend([
            (format!("--karmada-{name}-image own/image:latest"), "image: own/image:latest"),
            (format!("--karmada-{name}-replicas 4"), "replicas: 4"),
            (format!("--karmada-{name}-priority-class high"), "priorityClassName: high"),
            (format!("--karmada-{name}-extra-args --a=x,y,--b"), "- --a=x,y\n        - --b\n"),
        ]);
    }
    for (flags, effect) in effects {
        Home::new().ctl(&format!("render --profile karmada {flags}")).ok().says(effect);
    }
    Home::new().ctl("render --karmada-scheduler-replicas 2").exits(2).says("has no component karmada-scheduler");
}

#[test]
fn its_config_file_is_read() {
    let config = "apiVersion: config.karmada.io/v1alpha1
kind: KarmadaInitConfig
spec:
  karmadaDataPath: /etc/karmada
  waitComponentReadyTimeout: 120
  certificates: {externalDNS: [api.example.com], validityPeriod: 8760h}
  etcd:
    local: {repository: m.example/etcd, tag: 3.5.16-0, replicas: 3, storageMode: PVC, storageClassesName: fast, pvcSize: ''}
  components:
    karmadaAPIServer:
      networking: {namespace: mine, port: 31000}
      extraArgs: [{name: event-ttl, value: 2h}]
    karmadaScheduler:
      replicas: 0
      resources: {limits: {cpu: 2}}
";
    let home = Home::with("f", config);
    let ran = home.ctl("render --config f").ok().says("karmadaDataPath has no meaning here");
    ran.says("m.example/etcd:3.5.16-0")
        .says("namespace: mine")
        .says("nodePort: 31000")
        .says("--event-ttl=2h")
        .says("cpu: '2'")
        .says("storageClassName: fast");
    let twice = "{name: runtime-config, value: a}, {name: runtime-config, value: b}";
    home.write(
        "f",
        config.replace("karmadaDataPath", "karmadaPkiPath").replace("{name: event-ttl, value: 2h}", twice)
            + "  karmadaCrds: missing.tar.gz\n",
    );
    home.ctl("render --config f -v 6")
        .exits(2)
        .says("karmadaPKIPath has no meaning")
        .says("--crds missing.tar.gz cannot be read");
    home.write("f", config.replace("{name: event-ttl, value: 2h}", twice));
    let in_order = "- --runtime-config=a\n        - --runtime-config=b\n";
    home.ctl("render --config f -v6").ok().says(in_order);
    home.ctl(
        "render --karmada-apiserver-extra-args=--runtime-config=a --karmada-apiserver-extra-args=--runtime-config=b",
    )
    .ok()
    .says(in_order);
    home.write("f", config.replace("pvcSize", "pvcSzie"));
    home.ctl("render --config f").exits(2).says("did you mean pvcSize?");
}

#[test]
fn an_archive_with_more_than_crds_is_refused() {
    let check = |archive: Vec<u8>| Home::with("a", archive).ctl("images --profile karmada --crds a");
    check(crds::archive(&[])).ok();
    for (path, kind, content, why) in [
        ("crds/../../etc/passwd", tar::EntryType::Regular, Vec::new(), "outside crds/"),
        ("/crds/bases/a.yaml", tar::EntryType::Regular, Vec::new(), "outside crds/"),
        ("other/a.yaml", tar::EntryType::Regular, Vec::new(), "outside crds/"),
        ("crds/bases/b.yaml", tar::EntryType::Symlink, Vec::new(), "is a link"),
        ("crds/bases/b.yaml", tar::EntryType::Link, Vec::new(), "is a link"),
        ("crds/padding", tar::EntryType::Regular, vec![0; 20 << 20], "unpacks to more than"),
        (
            "crds/bases/b.yaml",
            tar::EntryType::Regular,
            b"kind: ClusterRoleBinding".to_vec(),
            "not a CustomResourceDefinition",
        ),
    ] {
        check(crds::archive(&[(path, kind, content)])).exits(2).says(why);
    }
    check(b"<html>".to_vec()).exits(2).says("not a tar.gz");
    Home::with("a", crds::archive(&[]))
        .ctl("images --profile karmada --crds a --crds-sha256 00")
        .exits(2)
        .says("SHA-256");
}

#[test]
fn an_authority_of_ones_own_may_have_any_usual_key() {
    let home = Home::new();
    let openssl = |line: &str| crate::binary::openssl(home.0.path(), line);
    for (name, make) in [
        ("pkcs1", "genrsa -traditional -out pkcs1 2048"),
        ("sec1", "ecparam -genkey -name prime256v1 -out sec1"),
        ("pkcs8", "genrsa -out pkcs8 2048"),
    ] {
        openssl(make);
        openssl(&format!(
            "req -x509 -key {name} -subj /CN=mine -addext basicConstraints=critical,CA:TRUE -out {name}.crt"
        ));
        home.ctl(&format!("images --ca-cert-file {name}.crt --ca-key-file {name}")).ok();
    }
    home.ctl("images --ca-cert-file pkcs1.crt --ca-key-file pkcs8").exits(2).says("its own");
    openssl("req -x509 -key pkcs8 -subj /CN=mine -addext keyUsage=digitalSignature -out mute.crt");
    home.ctl("images --ca-cert-file mute.crt --ca-key-file pkcs8").exits(2).says("an authority's certificate");
    openssl("x509 -in pkcs8.crt -signkey pkcs8 -days 0 -out ended.crt");
    home.ctl("images --ca-cert-file ended.crt --ca-key-file pkcs8").exits(2).says("expired at");
    home.ctl("images --ca-cert-file pkcs1.crt").exits(2).says("--ca-key-file");
}
