//! A file as the whole truth for a plane.

use std::{fs, process::Command};

use serde_json::json;

use crate::{
    binary::{self, Ran},
    support::{Plane, eventually, examples::blocks, on_new},
};

const PAGE: &str = "docs/gitops.md";

/// Runs one of the page's scripts, with `ctl` on the path.
fn script(plane: &Plane, index: usize) -> Ran {
    let (mut shell, ctl) = (Command::new("sh"), plane.command("status"));
    shell.env_clear().envs(ctl.get_envs().map(|(name, value)| (name, value.unwrap()))).current_dir(plane.home.path());
    shell.env("PATH", format!("{}:{}", binary::path().parent().unwrap().display(), plane.host.path));
    binary::run(shell.args(["-c", &blocks(PAGE, "sh")[index]]))
}

#[test]
fn the_manuals_pipeline_applies_a_file_and_finds_drift() {
    let plane = Plane::new(on_new());
    let (apply, check) = (|| script(&plane, 0), || script(&plane, 1));
    let file = blocks(PAGE, "yaml")[0].replace("team-a", &plane.namespace);
    fs::create_dir(plane.file("planes")).unwrap();
    let write = |text: &str| fs::write(plane.file("planes/one.yaml"), text).unwrap();
    write(&file);
    check().exits(7);
    apply().ok();
    check().ok();
    assert_eq!(plane.status()["labels"], json!({"env": "dev"}));
    Plane::new(on_new())
        .ctl(&format!("upgrade -f {}", plane.file("planes/one.yaml").display()))
        .exits(2)
        .says("the file is for");

    // A version that the file no longer names stays.
    write(&file.replace("kubernetesVersion: 1.33.4\n", ""));
    assert_ne!(fs::read_to_string(plane.file("planes/one.yaml")).unwrap(), file);
    check().ok();

    let template = || plane.get("deployment kube-controller-manager")["spec"]["template"].take();
    let before = template();
    let own = json!({"name": "kube-controller-manager", "env": [{"name": "ADDED", "value": "1"}], "args": ["--v=3"]});
    let added = json!({"name": "added", "image": "busybox:1.35.0", "command": ["sh", "-c", "trap exit TERM; sleep 999 & wait"]});
    let patch = json!({"spec": {"template": {"spec": {"containers": [own, added]}}}});
    plane.kubectl(&format!("patch deployment kube-controller-manager -p '{patch}'"));
    plane.kubectl("rollout status deployment kube-controller-manager");
    eventually("the new pod to lead", || plane.uids("pods").len() == 3 && plane.ctl("status").code == Some(0));
    check().exits(7).says("containers[added]").says("env[ADDED]").says("containers[kube-controller-manager].args");
    plane.without_writes("upgrade --dry-run --exit-code").exits(7).says("only --reset removes");
    assert_eq!(plane.without_writes("upgrade --yes -o json").ok().says("env[ADDED]").json()["reason"], "Unchanged");
    apply().ok();
    assert_eq!(template(), before);
    check().ok();

    plane.kubectl("rollout pause deployment kube-apiserver");
    plane
        .without_writes("upgrade --audit --yes")
        .exits(3)
        .says("has paused Deployment kube-apiserver")
        .says("kubectl rollout resume");
    check().exits(7).says("spec.paused");
}

#[test]
#[ignore = "runs with --all"]
fn extras_reach_the_pods_and_leave_them_again() {
    let plane = Plane::in_namespace(on_new());
    plane.kubectl(&format!("label namespace {} pod-security.kubernetes.io/enforce=restricted", plane.namespace));
    fs::write(plane.file("plane.yaml"), &blocks("docs/configuration.md", "yaml")[1]).unwrap();
    plane.without_writes("init -f plane.yaml").exits(3).says("ConfigMap notes is to be mounted");
    plane.kubectl("create configmap notes --from-literal motd=hello");
    plane.ctl("install -f plane.yaml").ok();
    plane.mark("marker");
    plane.ctl("logs apiserver -c greeter").ok().says("hello");
    let token = plane.inside("create token default").ok().stdout;
    let claims =
        base64::Engine::decode(&base64::prelude::BASE64_URL_SAFE_NO_PAD, token.split('.').nth(1).unwrap()).unwrap();
    assert_eq!(serde_json::from_slice::<serde_json::Value>(&claims).unwrap()["aud"], json!(["first", "second"]));
    let variables = || plane.kubectl("get pod etcd-0 -o jsonpath={.spec.containers[0].env[*].name}");
    assert_eq!((variables().as_str(), &plane.record()["format"]), ("POD_NAME GOGC", &json!(2)));
    plane.ctl("upgrade --reset -f plane.yaml --dry-run --exit-code").ok();
    plane.ctl("backup plane.tar").ok().says("ConfigMap notes");
    plane.ctl("verify plane.tar").ok();

    plane.kubectl("set env statefulset etcd ADDED=1");
    plane.restart_members(&[0]);
    plane.kubectl("rollout pause deployment kube-apiserver");
    eventually("the plane to serve", || plane.ctl("status").code == Some(0));
    plane.ctl("upgrade --reset --yes").ok().says("env[ADDED]");
    assert_eq!((variables().as_str(), &plane.record()["format"]), ("POD_NAME", &json!(1)));
    assert_eq!(plane.kubectl("get deployment kube-apiserver -o jsonpath={..containers[*].name}"), "kube-apiserver");
    plane.assert_serves(1);
    plane.ctl("uninstall --yes").ok();
}
