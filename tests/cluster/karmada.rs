//! The karmada profile. `CTL_TEST_KARMADA_DIR` names a folder with Karmada 1.18.2's binaries and `crds.tar.gz`.

use std::{
    fs,
    path::PathBuf,
    process::Command,
    sync::{LazyLock, PoisonError, RwLock, RwLockReadGuard},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use crate::{
    binary::{self, Ran, words},
    network_policy, oidc, security,
    support::{Plane, Store, eventually, examples, on_new, testbed},
};

pub static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| load("CTL_TEST_KARMADA_DIR", &["1.18.2", "1.18.3"]));

/// Makes an image of each component in the folder that `variable` names. A second version stands in for another release.
pub fn load(variable: &str, versions: &[&str]) -> PathBuf {
    let folder = PathBuf::from(std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set")));
    let names = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    for name in names.filter(|name| name.starts_with("karmada-")) {
        let tags =
            Vec::from_iter(versions.iter().map(|version| format!("docker.io/karmada/{name}:v{version}"))).join(",");
        testbed(&["load", &on_new().name, &tags, &format!("/bin/{name}={}", folder.join(&name).display())]);
    }
    folder
}

pub fn crds() -> String {
    format!("--crds {}", FOLDER.join("crds.tar.gz").display())
}

pub fn karmadactl(plane: &Plane, line: &str) -> Ran {
    let mut command = Command::new(FOLDER.join("karmadactl"));
    command
        .env_clear()
        .env("HOME", plane.home.path())
        .env("KUBECONFIG", &plane.host.kubeconfig)
        .current_dir(plane.home.path());
    // It asks an outside site for its address. This proxy is a closed port.
    command.env("HTTPS_PROXY", "http://127.0.0.1:1").env("NO_PROXY", "10.0.0.0/8");
    binary::run(command.args(words(line)))
}

fn karmadactl_init(plane: &Plane, flags: &str) -> String {
    format!(
        "init -n {} {} --karmada-data data --karmada-pki pki --kube-image-tag v1.34.3 \
         --etcd-image registry.k8s.io/etcd:v{} --wait-component-ready-timeout 300 {flags}",
        plane.namespace,
        crds(),
        plane.host.etcd_version.as_ref().unwrap()
    )
}

/// Every plane's member is the host. Each Karmada points the member's one `karmada-impersonator` binding at its own
/// account, so its proxy to the member works only while no other Karmada is joined.
static MEMBER: RwLock<()> = RwLock::new(());

/// Hold this for as long as a plane runs with the host as its member.
pub fn share_member() -> RwLockReadGuard<'static, ()> {
    MEMBER.read().unwrap_or_else(PoisonError::into_inner)
}

/// Joins the host itself, under the name of the plane's namespace. The caller holds `MEMBER`.
pub fn join(plane: &Plane, kubeconfig: &str) {
    let name = &plane.namespace;
    karmadactl(
        plane,
        &format!(
            "--kubeconfig {kubeconfig} join {name} --cluster-namespace {name}-join --cluster-kubeconfig {}",
            plane.host.kubeconfig.display()
        ),
    )
    .ok();
    plane.inside(&format!("wait --for=condition=Ready cluster/{name} --timeout=120s")).ok();
    plane.inside(&format!("create namespace {name}-work")).ok();
}

fn propagate(plane: &Plane, name: &str) {
    let policy = json!({"apiVersion": "policy.karmada.io/v1alpha1", "kind": "PropagationPolicy", "metadata": {"name": name}, "spec": {
        "resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment", "name": name}],
        "placement": {"clusterAffinity": {"clusterNames": [plane.namespace]}},
    }});
    fs::write(plane.file("policy.json"), policy.to_string()).unwrap();
    plane.inside(&format!("-n {}-work create -f policy.json", plane.namespace)).ok();
    plane
        .inside(&format!("-n {}-work create deployment {name} --image busybox:1.35.0 -- sleep 3600", plane.namespace))
        .ok();
}

fn runs_on_the_host(plane: &Plane, name: &str) -> bool {
    let ready = plane.host.try_kubectl(
        &format!("-n {}-work get deployment {name} -o jsonpath={{.status.readyReplicas}}", plane.namespace),
        "",
    );
    ready.is_ok_and(|ready| ready == "1")
}

pub fn assert_propagates(plane: &Plane, name: &str) {
    propagate(plane, name);
    eventually("the Deployment to run on the host", || runs_on_the_host(plane, name));
}

#[test]
#[cfg_attr(not(karmada_binaries), ignore = "needs CTL_TEST_KARMADA_DIR")]
fn it_propagates_across_deinit_upgrade_and_restore() {
    let plane = Plane::new(on_new());
    let reported = "--kube-image-registry=registry.k8s.io --storage-classes-name=standard --etcd-pvc-size='30Gi' --etcd-storage-mode='PVC' \
                    --wait-component-ready-timeout=360 --karmada-apiserver-replicas 3";
    plane.ctl(&format!("{} {reported} {}", examples::install_karmada(), crds())).ok().says(":32443");
    plane.ctl(&examples::karmada_kubeconfig()).ok();
    let alone = MEMBER.write().unwrap_or_else(PoisonError::into_inner);
    join(&plane, "karmada.config");
    assert_propagates(&plane, "first");
    karmadactl(&plane, "--kubeconfig karmada.config token create --print-register-command").ok().says("register");
    karmadactl(&plane, "--kubeconfig karmada.config get deployments -A").ok().says("first");
    // A member cluster decides for itself what a user may do, and knows only this group.
    plane.ctl(&format!("{} --file masters", examples::masters_kubeconfig())).ok();
    eventually("get to reach the member", || {
        karmadactl(
            &plane,
            &format!("--kubeconfig masters get pods --operation-scope members -n {}-work", plane.namespace),
        )
        .stdout
        .contains("first-")
    });
    drop(alone);
    let _member = share_member();
    plane.inside("get resourcebindings.v1alpha1.work.karmada.io -A").ok().says("first-deployment");

    plane.ctl("deinit --yes").ok().says("member clusters are still joined");
    plane.ctl("init --yes --etcd-replicas 1 --apiserver-replicas 1").ok();
    assert_propagates(&plane, "second");

    plane.ctl(&format!("upgrade --karmada-version 1.18.3 {} --yes", crds())).ok().says("before-upgrade");
    assert_eq!(plane.status()["karmadaVersion"], "1.18.3");
    plane.ctl("backup plane.tar").ok();
    let store = Store::of(&plane);
    plane.ctl(&format!("upgrade {} --yes", store.flags())).ok();
    plane.ctl("snapshots create").ok();
    let objects = plane.ctl("verify --snapshot latest -o json").ok().json()["objects"].clone();
    assert_eq!(
        (&objects["clusters.cluster.karmada.io"], &objects["propagationpolicies.policy.karmada.io"]),
        (&json!(1), &json!(2))
    );
    plane.ctl("restore --snapshot latest --yes").ok().says("--resume-controllers");
    drop(store);
    assert!(
        plane
            .uids("pods -l 'app.kubernetes.io/component in (karmada-controller-manager,karmada-scheduler)'")
            .is_empty()
    );
    propagate(&plane, "third");
    plane.ctl("certs renew --yes").ok();
    assert!(!runs_on_the_host(&plane, "third"));
    plane.ctl(&format!("{} --yes", examples::resume_controllers())).ok();
    eventually("the Deployment to run on the host", || runs_on_the_host(&plane, "third"));

    let drill = Plane::new(on_new());
    drill
        .ctl(&format!("init --from-backup {} --port auto --new-keys", plane.file("plane.tar").display()))
        .ok()
        .says("--resume-controllers");
    drill.inside("get resourcebindings.v1alpha1.work.karmada.io -A").ok().says("second-deployment");
    drop(drill);

    let name = &plane.namespace;
    karmadactl(
        &plane,
        &format!(
            "--kubeconfig karmada.config unjoin {name} --cluster-namespace {name}-join --cluster-context test-new --cluster-kubeconfig {}",
            plane.host.kubeconfig.display()
        ),
    )
    .ok();
    plane.ctl("deinit --etcd-pvc-delete-policy Delete --force").ok().never_says("still joined");
    assert_eq!(plane.objects(), [] as [String; 0]);
    plane.host.kubectl(&format!("delete namespace {name}-work --ignore-not-found --wait=false"));
}

#[test]
#[cfg_attr(not(karmada_binaries), ignore = "needs CTL_TEST_KARMADA_DIR")]
fn an_install_of_karmadactl_moves_under_ctl() {
    let plane = Plane::new(on_new());
    let name = &plane.namespace;
    let install = karmadactl_init(&plane, "--port 32444 --etcd-storage-mode PVC --storage-classes-name standard");
    karmadactl(&plane, &install).ok();
    let old = "data/karmada-apiserver.config";
    let _member = share_member();
    join(&plane, old);
    assert_propagates(&plane, "before");
    let with_old = |line: &str| plane.host.kubectl(&format!("--kubeconfig {} {line}", plane.file(old).display()));
    with_old("create serviceaccount robot");
    let token = with_old("create token robot");

    plane.ctl("status").ok().says("karmadactl").says("1.18.2");
    plane.ctl("kubeconfig --file issued").ok().never_says("no outside address");
    assert!(
        plane.host.kubectl(&format!("--kubeconfig {} get clusters", plane.file("issued").display())).contains(name)
    );
    plane.without_writes("upgrade --etcd-replicas 3 --yes").exits(3).says("deinit --backup");
    let (claims, database) = (plane.uids("pvc"), plane.disk(0).join("member/snap/db"));
    plane.ctl(&format!("{} --yes", examples::stop_karmadactl_install())).ok();
    assert!(plane.uids("pods,deploy,sts,svc").is_empty() && plane.uids("secrets").contains_key("karmada-cert"));
    let left = fs::read(&database).unwrap();

    plane.ctl(&examples::move_karmadactl_install()).ok().says(":32444");
    assert!(plane.uids("pvc") == claims && fs::read(&database).unwrap() == left);
    assert!(with_old("get clusters").contains(name));
    fs::write(
        plane.file("review.json"),
        json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token.trim()}})
            .to_string(),
    )
    .unwrap();
    assert_eq!(plane.inside("create -f review.json -o jsonpath={.status.authenticated}").ok().stdout, "true");
    assert_propagates(&plane, "after");

    // The way back.
    plane.ctl("deinit --yes").ok();
    for file in ["ca.crt", "ca.key"] {
        let encoded = plane.get("secret karmada-cert")["data"][file].as_str().unwrap().to_owned();
        fs::write(plane.file(file), BASE64_STANDARD.decode(encoded).unwrap()).unwrap();
    }
    karmadactl(&plane, &format!("{install} --ca-cert-file ca.crt --ca-key-file ca.key")).ok();
    assert_eq!(with_old(&format!("-n {name}-work get deployments -o name")).trim(), "deployment.apps/before");
    plane.without_writes("deinit --etcd-pvc-delete-policy Delete --yes").exits(3).says("another install's etcd");
    plane.without_writes("init --yes").exits(3).says("StatefulSet etcd is in the way");
    plane.without_writes("volumes prune --yes").ok();

    karmadactl(&plane, &format!("deinit -n {name} --force")).ok();
    eventually("its pods to go", || plane.uids("pods").is_empty());
    plane.ctl("deinit --etcd-pvc-delete-policy Delete --yes --purge-namespace").ok();
    plane.host.kubectl(&format!("delete namespace {name}-work --wait=false"));
}

#[test]
#[cfg_attr(not(karmada_binaries), ignore = "needs CTL_TEST_KARMADA_DIR")]
fn an_install_of_karmadactl_on_a_nodes_folder_moves_to_claims() {
    let plane = Plane::new(on_new());
    let folder = plane.file("etcd").display().to_string();
    karmadactl(&plane, &karmadactl_init(&plane, &format!("--port 32445 --etcd-data {folder}"))).ok();
    plane.mark("marker");
    let stays = format!("etcd's data is in {folder} on its node");
    plane.without_writes("deinit --dry-run --etcd-pvc-delete-policy Delete").ok().says(&stays).never_says("DESTROY");
    let backup = plane.file("karmada.tar").display().to_string();
    let next = format!("init --from-backup {backup}");
    plane.ctl("deinit --backup karmada.tar --yes").ok().says(&stays).says(&next).never_says("keep the claims");
    plane.ctl(&format!("{next} {}", crds())).ok().never_says("stays on the claims");
    plane.assert_serves(1);
    assert_eq!(plane.claims().len(), 1);
}

/// Objects shaped like those of karmadactl 1.12, whose pods only sleep.
fn imitate_karmadactl(plane: &Plane) {
    let marked = |name: &str, value: &str| json!({"name": name, "labels": {"karmada.io/bootstrapping": value}});
    let workload = |kind: &str, name: &str, image: &str| {
        let pod = json!({"terminationGracePeriodSeconds": 1, "containers": [{"name": name, "image": image, "command": ["sleep", "3600"]}]});
        let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": {"metadata": {"labels": {"app": name}}, "spec": pod}});
        json!({"apiVersion": "apps/v1", "kind": kind, "metadata": marked(name, "app-defaults"), "spec": spec})
    };
    let mut etcd = workload("StatefulSet", "etcd", "busybox:1.35.0");
    let storage = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "5Gi"}}});
    etcd["spec"]["volumeClaimTemplates"] = json!([{"metadata": marked("etcd-data", "pvc-defaults"), "spec": storage}]);
    plane.create(etcd);
    plane.create(workload("Deployment", "karmada-apiserver", "registry.k8s.io/kube-apiserver:v1.31.3"));
    plane.create(workload("Deployment", "karmada-scheduler", "docker.io/karmada/karmada-scheduler:v1.12.10"));
    for secret in ["karmada-cert", "kubeconfig"] {
        plane.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": marked(secret, "secret-defaults")}));
    }
    plane.kubectl("create deployment karmada-search --image busybox:1.35.0 --replicas 0");
    eventually("its pods", || plane.uids("pods").len() == 3);
}

#[test]
fn an_install_of_karmadactl_is_known_by_its_labels() {
    let plane = Plane::in_namespace(on_new());
    plane.foreign_claim("etcd-data-etcd-1", json!({"app": "etcd"}));
    plane.ctl("deinit --force --etcd-pvc-delete-policy Delete").exits(4);
    let helms = plane.uids("pvc");

    imitate_karmadactl(&plane);
    let claims = plane.uids("pvc");
    plane.ctl("list").ok().says("karmadactl").says("1.12.10");
    plane.without_writes("init --profile karmada").exits(3).says("karmadactl made");
    plane.without_writes("deinit --backup plane.tar --force").exits(3).says("1.16 or later");
    plane.without_writes("deinit --purge-namespace=true --force").exits(3).says("Delete");
    plane.ctl("deinit --force -v=2").ok().says("karmada-search stays behind");
    assert_eq!(
        plane.uids("pods,deploy,sts,secrets").into_keys().collect::<Vec<_>>(),
        ["karmada-cert", "karmada-search"]
    );
    assert_eq!(plane.uids("pvc"), claims);
    plane.ctl("volumes list").ok().says("retained").never_says("etcd-data-etcd-1");

    assert_eq!(plane.ctl("deinit --force --etcd-pvc-delete-policy Delete -o json").ok().json()["reason"], "Deleted");
    assert_eq!(plane.uids("pvc,secrets"), helms);
}

#[test]
fn crds_are_downloaded_with_retries_through_a_proxy_and_then_cached() {
    use std::io::{BufRead, BufReader, Write};
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (proxy, archive) = (format!("http://{}", listener.local_addr().unwrap()), binary::crds::archive(&[]));
    let sum = hex::encode(ring::digest::digest(&ring::digest::SHA256, &archive));
    // It plays both the proxy and the site behind it, and is gone after two requests.
    let server = std::thread::spawn(move || {
        for (status, client) in ["503 Busy", "200 OK"].into_iter().zip(listener.incoming()) {
            let mut client = client.unwrap();
            let head = |client: &std::net::TcpStream| {
                BufReader::new(client)
                    .lines()
                    .map(Result::unwrap)
                    .take_while(|line| !line.is_empty())
                    .collect::<Vec<_>>()
            };
            assert!(head(&client)[0].starts_with("CONNECT releases.invalid:80"));
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            assert!(head(&client)[0].starts_with("GET /crds.tar.gz"));
            let _ = client.write_all(
                &[format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n", archive.len()).as_bytes(), &archive]
                    .concat(),
            );
        }
    });
    let plane = Plane::new(on_new());
    let plan = |sum: &str| {
        let line = format!(
            "init --profile karmada --port auto --dry-run --crds http://releases.invalid/crds.tar.gz?token=hunter2 --crds-sha256 {sum}"
        );
        binary::run(plane.command(&line).env("HTTP_PROXY", &proxy)).never_says("hunter2")
    };
    plan(&sum).ok().says("downloading");
    server.join().unwrap();
    plan(&sum).ok().never_says("downloading");
    plan("00").exits(1).says("cannot be downloaded");
}

#[test]
#[cfg_attr(not(karmada_binaries), ignore = "needs CTL_TEST_KARMADA_DIR")]
fn it_passes_a_security_review() {
    let plane = Plane::in_namespace(on_new());
    let name = &plane.namespace;
    let _member = share_member();
    let connections = network_policy::assert_policies_allow(&plane, || {
        plane.ctl(&format!("init --profile karmada --port auto --network-policy {}", crds())).ok();
        plane.ctl("kubeconfig --file old").ok();
        join(&plane, "old");
        assert_propagates(&plane, "first");
    });
    assert!(
        connections.contains("karmada-apiserver karmada-webhook 8443")
            && connections.contains("karmada-aggregated-apiserver etcd 2379")
    );
    let policy = json!({"apiVersion": "policy.karmada.io/v1alpha1", "kind": "PropagationPolicy", "metadata": {"name": "hidden"}, "spec": {
        "resourceSelectors": [{"apiVersion": "v1", "kind": "Secret", "name": "hidden"}], "placement": {"clusterAffinity": {"clusterNames": [name]}},
    }});
    fs::write(plane.file("policy.json"), policy.to_string()).unwrap();
    plane.inside(&format!("-n {name}-work create -f policy.json")).ok();
    plane.inside(&format!("-n {name}-work create secret generic hidden --from-literal password=open-sesame")).ok();
    eventually("the Secret to arrive", || {
        plane.host.try_kubectl(&format!("-n {name}-work get secret hidden"), "").is_ok()
    });
    // A Work has it in base64.
    let in_a_work = BASE64_STANDARD.encode("open-sesame");
    assert!(security::is_in_backup(&plane, &in_a_work));
    plane.ctl("upgrade --encrypt-secrets --yes").ok();
    assert!(!security::is_in_backup(&plane, &in_a_work) && !security::is_in_backup(&plane, "open-sesame"));

    plane.ctl("rotate start --yes").ok();
    security::with(&plane, "old", "get clusters").unwrap();
    plane.ctl("access grant ci --role cluster-admin --file new").ok();
    plane.ctl("rotate finish --yes").ok();
    security::with(&plane, "old", "--insecure-skip-tls-verify get clusters").unwrap_err();
    let aggregated = plane.kubectl("get service karmada-aggregated-apiserver -o jsonpath={.spec.clusterIP}");
    let kubectl = plane.host.kubeconfig.with_file_name("bin/kubectl");
    let directly = |file: &str| {
        let line = format!(
            "--kubeconfig {} --server https://{aggregated} --insecure-skip-tls-verify get --raw /apis/cluster.karmada.io/v1alpha1/clusters",
            plane.file(file).display()
        );
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/testbed/testbed"));
        command.args(["exec", &plane.host.name]).arg(&kubectl).args(words(&line)).output().unwrap().status.success()
    };
    assert!(directly("new") && !directly("old"));
    assert_propagates(&plane, "second");
    plane.ctl("access revoke ci --yes").ok();
    eventually("a 401", || {
        security::with(&plane, "new", "get clusters").is_err_and(|error| error.contains("logged in"))
    });
    oidc::log_in_and_be_audited(&plane);
    plane.ctl("deinit --etcd-pvc-delete-policy Delete --yes").ok();
    plane.host.kubectl(&format!("delete namespace {name}-work {name}-join --wait=false"));
}
