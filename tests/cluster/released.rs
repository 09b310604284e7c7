//! Today's binary on a plane that the first release made. `CTL_TEST_RELEASED` names that release's binary.

use std::{collections::BTreeMap, env, fs, process::Command};

use serde_json::{Value, json};

use crate::{
    binary::{self, Ran},
    support::{Plane, on_new},
};

const SETTINGS: &str = "etcd: {pvcDeletePolicy: 'whenDeleted=Retain,whenScaled=Delete', quota: 1Gi}
service: {type: NodePort, port: auto}
certificates: {externalDns: [api.example.com], validity: 90d}
components:
  etcd: {replicas: 3, extraArgs: {snapshot-count: 5000}}
  apiserver: {extraArgs: {event-ttl: 2h}, labels: {team: a}}";

/// As `Plane::ctl`, with the released binary.
fn released(plane: &Plane, line: &str) -> Ran {
    let path = env::var_os("CTL_TEST_RELEASED")
        .expect("set CTL_TEST_RELEASED to the binary of the first release, as scripts/test --all does");
    let path = fs::canonicalize(&path).unwrap_or_else(|error| panic!("CTL_TEST_RELEASED={}: {error}", path.display()));
    let (today, mut command) = (plane.command(line), Command::new(path));
    command.env_clear().envs(today.get_envs().filter_map(|(name, value)| Some((name, value?))));
    println!("by the released binary:");
    binary::run(command.args(today.get_args()).current_dir(plane.home.path()))
}

/// Each pod's UID and restart counts, by name.
fn pods(plane: &Plane) -> BTreeMap<String, Value> {
    let describe = |pod: &Value| {
        let containers = pod["status"]["containerStatuses"].as_array().unwrap();
        let restarts = containers.iter().map(|container| &container["restartCount"]).collect::<Vec<_>>();
        (pod["metadata"]["name"].as_str().unwrap().to_owned(), json!([pod["metadata"]["uid"], restarts]))
    };
    plane.get("pods -l ctl.internal/plane-id")["items"].as_array().unwrap().iter().map(describe).collect()
}

#[test]
#[ignore = "runs with --all"]
fn its_plane_is_taken_over_without_a_restart() {
    let plane = Plane::new(on_new());
    let reason = |line: &str| plane.ctl(&format!("{line} -o json")).ok().json()["reason"].take();
    plane.write_config(SETTINGS);
    released(&plane, "init --config plane.yaml").ok();
    released(&plane, "connect -- kubectl create configmap marker").ok();
    released(&plane, "backup plane.tar").ok();
    let (before, claims, keys) = (pods(&plane), plane.claims(), plane.get("secret ctl-keys")["data"].take());
    assert_eq!(before.len(), 5);

    assert_eq!(reason("status"), "Healthy");
    for line in ["init", "init --config plane.yaml", "upgrade --yes"] {
        assert_eq!(reason(line), "Unchanged", "{line}");
    }
    for (flag, protect) in [("--protect", true), ("--no-protect", false)] {
        assert_eq!(reason(&format!("upgrade {flag} --yes")), "Upgraded");
        let record = plane.record();
        assert_eq!((&record["format"], &record["applied"]["protect"]), (&json!(1), &json!(protect)));
        // It takes a record that it cannot read for a missing one, so the exit code alone would prove little.
        assert_eq!(released(&plane, "status -o json").ok().json()["phase"], "ready");
        assert_eq!(released(&plane, "config show -o json").ok().json()["config"]["protect"], protect);
    }
    plane.assert_serves(3);
    assert_eq!(pods(&plane), before);

    assert_eq!(released(&plane, "deinit --yes -o json").ok().json()["reason"], "Retained");
    plane.ctl("init --reuse-data").ok();
    plane.assert_serves(3);

    plane.mark("later");
    assert_eq!(reason("restore plane.tar --yes"), "Restored");
    plane.assert_serves(3);
    assert!(!plane.has("later"));
    assert_eq!(plane.claims(), claims);
    assert!(plane.get("secret ctl-keys")["data"] == keys, "the keys have changed");
}
