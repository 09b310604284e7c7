//! Narrow permissions. The roles are read from the manual, so that it cannot say less than is needed.

use std::fs;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    binary::{self, Ran},
    support::{Plane, on_new},
    volumes::lose_the_namespace,
};

fn documented(name: &str) -> Value {
    let blocks = include_str!("../../docs/permissions.md")
        .split("```yaml\n")
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap());
    let mut roles =
        blocks.flat_map(serde_yaml::Deserializer::from_str).map(|document| Value::deserialize(document).unwrap());
    roles.find(|role| role["metadata"]["name"] == name).unwrap()
}

/// A user who is named after the namespace and the roles, and has exactly those.
fn user(plane: &Plane, roles: &[&str]) -> String {
    let name = format!("{}-{}", plane.namespace, roles.join("-"));
    for role in roles {
        let binding = format!("{name}-{role} --clusterrole {role} --user {name}");
        if role.starts_with("ctl-") {
            plane.host.try_kubectl("apply --server-side -f -", &documented(role).to_string()).unwrap();
        }
        match *role {
            "ctl-volumes" | "ctl-list" => plane.host.kubectl(&format!("create clusterrolebinding {binding}")),
            _ => plane.kubectl(&format!("create rolebinding {binding}")),
        };
    }
    let mut config: Value = serde_yaml::from_slice(&fs::read(&plane.host.kubeconfig).unwrap()).unwrap();
    config["users"][0]["user"]["as"] = json!(name);
    fs::write(plane.file(&name), config.to_string()).unwrap();
    name
}

fn run_as(plane: &Plane, user: &str, line: &str) -> Ran {
    let ran = binary::run(plane.command(&format!("-v {line}")).env("KUBECONFIG", plane.file(user)));
    ran.never_says("PRIVATE KEY").never_says("LS0tLS1CRUdJTi")
}

#[test]
#[ignore = "runs with --all"]
fn the_documented_roles_are_enough() {
    let plane = Plane::in_namespace(on_new());
    let [reader, connector, changer, mender, remover] = [
        &["ctl-read"][..],
        &["ctl-read", "ctl-tunnel"],
        &["ctl-read", "ctl-tunnel", "ctl-remove", "ctl-change"],
        &["ctl-read", "ctl-tunnel", "ctl-remove", "ctl-change", "ctl-helper"],
        &["ctl-read", "ctl-remove"],
    ]
    .map(|roles| user(&plane, roles));
    run_as(&plane, &reader, "init").exits(3).says("you may not create or patch statefulsets").says("pods/portforward");
    assert_eq!(plane.writes(), [] as [String; 0]);

    run_as(&plane, &changer, "init --etcd-pvc-delete-policy Delete").ok().says("skipped check: the storage class");
    for line in ["certs list", "config show", "list", "volumes list", "kubeconfig --file k"] {
        run_as(&plane, &reader, line).ok();
    }
    for line in ["status", "connect -- kubectl create configmap marker", "backup plane.tar"] {
        run_as(&plane, &connector, line).ok();
    }
    run_as(&plane, &changer, "upgrade --etcd-version 3.5.16 --yes").ok();
    run_as(&plane, &changer, "restore plane.tar --yes").exits(3).says("pods/exec");
    run_as(&plane, &mender, "restore plane.tar --yes").ok();
    run_as(&plane, &reader, "deinit --yes").exits(3).says("you may not delete");
    run_as(&plane, &remover, "deinit --yes").ok().says("you may not read volumes");
    assert_eq!(plane.objects(), [] as [String; 0]);
}

#[test]
#[ignore = "runs with --all"]
fn the_admin_of_one_namespace_can_do_the_main_job() {
    let plane = Plane::in_namespace(on_new());
    let admin = user(&plane, &["admin"]);
    for line in [
        "init --port auto",
        "upgrade --etcd-replicas 3 --yes",
        "status",
        "deinit --yes",
        "init --yes",
        "deinit --yes --etcd-pvc-delete-policy Delete",
    ] {
        run_as(&plane, &admin, line).ok();
    }
    assert_eq!(plane.objects(), [] as [String; 0]);
}

#[test]
#[ignore = "runs with --all"]
fn the_documented_roles_reach_volumes() {
    let plane = Plane::install(on_new(), "--storage-class retained");
    run_as(&plane, &user(&plane, &["ctl-list"]), "volumes list -A").ok().says(&plane.namespace);
    lose_the_namespace(&plane);
    plane.host.kubectl(&format!("create namespace {}", plane.namespace));
    let keeper = user(&plane, &["ctl-read", "ctl-remove", "ctl-change", "ctl-volumes"]);
    run_as(&plane, &keeper, "volumes recover --yes").ok();
    run_as(&plane, &keeper, "volumes prune --yes").ok().says("outlives its claim");
    run_as(&plane, &keeper, "volumes prune --yes").ok().says("Pruned 1 volume");
}

#[test]
#[ignore = "runs with --all"]
fn the_documented_roles_reach_snapshots() {
    let plane = Plane::in_namespace(on_new());
    let store = crate::support::Store::of(&plane);
    let roles = ["ctl-read", "ctl-tunnel", "ctl-remove", "ctl-change", "ctl-helper", "ctl-snapshots"];
    let (without, with) = (user(&plane, &roles[..5]), user(&plane, &roles));
    let init = format!("init --snapshot-schedule @yearly {}", store.flags());
    run_as(&plane, &without, &init).exits(3).says("cronjobs");
    for line in
        [&init, "snapshots create", "verify --snapshot latest", "restore --snapshot latest --yes", "deinit --yes"]
    {
        run_as(&plane, &with, line).ok();
    }
}
