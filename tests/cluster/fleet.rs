//! `-A` and `-l`. The hosts are shared, so each test selects by a label of its own.

use serde_json::{Value, json};

use crate::{
    binary::{self, Ran},
    support::{
        Plane, answer, examples, kill_after, on_new,
        proxy::{Proxy, Treatment},
    },
};

/// In the order of their namespaces, and with the label that selects them.
fn fleet<const N: usize>(flags: &str) -> ([Plane; N], String) {
    let mut planes = [(); N].map(|()| Plane::new(on_new()));
    planes.sort_by(|one, other| one.namespace.cmp(&other.namespace));
    let label = format!("env={}", planes[0].namespace);
    std::thread::scope(|scope| {
        for plane in &planes {
            // With the usual requests, half-started fleets fill the node and wait for each other.
            let small = json!({"resources": {"requests": {"cpu": "10m"}}});
            let components = json!({"etcd": small, "apiserver": small, "kube-controller-manager": small});
            plane.write_config(&format!("components: {components}"));
            scope.spawn(|| plane.ctl(&format!("init -f plane.yaml --label {label} {flags}")).ok());
        }
    });
    (planes, label)
}

fn each(ran: &Ran, field: &str) -> Value {
    ran.json()["planes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|plane| plane.pointer(field).cloned().unwrap_or_default())
        .collect()
}

#[test]
fn many_planes_have_one_plan_and_one_question() {
    let ([first, second], label) = fleet("");
    let run = |line: String| first.ctl(&line.replace("env=dev", &label));
    let names = format!("{} and {}", first.namespace, second.namespace);
    assert_eq!(
        each(&run("list -l env=dev -o json".into()).ok(), "/namespace"),
        json!([first.namespace, second.namespace])
    );
    run("list -l env=dev".into()).ok().says("LABELS").says(&label);
    run(examples::fleet_status()).ok().says(&first.namespace).says(&second.namespace);
    assert_eq!(
        each(&run("certs list -l env=dev --expires-within 999d -o json".into()).exits(6), "/reason"),
        json!(["Expiring", "Expiring"])
    );
    run("pause -l env=dev,nothing --yes".into()).exits(4).says("no plane");
    run("pause -l 'env in (' --yes".into()).exits(2).says("not a selector");

    let drifted = first.without_writes(&format!("upgrade -l {label} --protect --dry-run --exit-code -o json")).exits(7);
    assert_eq!(each(&drifted, "/plan/settings/0/path"), json!(["protect", "protect"]));
    first
        .without_writes(&format!("upgrade -l {label} --protect"))
        .exits(3)
        .says(&format!("Upgrade the plane in each of {names}"));
    let shown = answer(&first, &format!("upgrade -l {label} --protect"), &[("Go ahead?", "y\n")], 0);
    assert!(!shown.contains("Go ahead?") && shown.contains(&format!("Upgraded: {names}")), "{shown}");
    run("upgrade -l env=dev --protect --dry-run --exit-code".into()).ok().says("Unchanged");

    run(format!("{} --yes", examples::pause_fleet()))
        .ok()
        .says(&format!("{}: paused", second.namespace))
        .never_says("waiting for");
    assert_eq!(each(&run("status -l env=dev -o json".into()).ok(), "/phase"), json!(["paused", "paused"]));
    assert_eq!(
        each(&run("certs renew -l env=dev --yes -o json".into()).ok(), "/reason"),
        json!(["Skipped", "Skipped"])
    );
    second.ctl(&examples::label_plane()).exits(3);
    second.ctl(&format!("{} --yes", examples::label_plane())).ok();
    assert_eq!(each(&run(format!("{} -o json", examples::resume_fleet())).ok(), "/status/healthy"), json!([true]));
    assert!(second.uids("pods").is_empty());
}

#[test]
#[ignore = "runs with --all"]
fn each_plane_is_rolled_back_alone_and_the_same_command_finishes_the_rest() {
    let (planes, label) = fleet::<3>("--kubernetes-version 1.33.4");
    let upgrade = format!("{} --yes -o json", examples::upgrade_fleet().replace("env=dev", &label));
    let reasons = |line: &str, code: i32| each(&planes[0].ctl(line).exits(code), "/reason");
    let missing = format!("upgrade -l {label} --kubernetes-version 1.33.99 --skip-backup --yes -o json");
    assert_eq!(reasons(&missing, 1), json!(["RolledBack", "Skipped", "Skipped"]));
    assert_eq!(
        reasons(&format!("{missing} --keep-going --max-parallel 3"), 1),
        json!(["RolledBack", "RolledBack", "RolledBack"])
    );

    let second: &str = format!("/namespaces/{}/deployments/kube-apiserver", planes[1].namespace).leak();
    kill_after(&planes[1], &upgrade.replace("--max-parallel 2", ""), vec![second].leak());
    assert_eq!(reasons(&upgrade, 0), json!(["Unchanged", "Upgraded", "Upgraded"]));
    let status = planes[0].ctl(&format!("status -l {label} -o json")).ok();
    assert_eq!(each(&status, "/kubernetesVersion"), json!(["1.34.3", "1.34.3", "1.34.3"]));
}

#[test]
#[ignore = "runs with --all"]
fn a_plane_that_is_unreadable_locked_or_forbidden_does_not_hide_the_others() {
    let ([unreadable, locked, forbidden, sound], label) = fleet("");
    let record = unreadable.record().to_string().replace(r#""format":2"#, r#""format":9"#);
    unreadable.kubectl(&format!(
        "patch configmap ctl-record -p {}",
        shlex::try_quote(&json!({"data": {"record.json": record}}).to_string()).unwrap()
    ));
    // It waits for a place that no node has.
    locked.write_config("components: {kube-controller-manager: {nodeSelector: {no: node}}}");
    let mut holder = locked.command("upgrade -f plane.yaml --yes").spawn().unwrap();
    crate::support::eventually("the lock", || !locked.uids("leases").is_empty());
    let path = format!("/namespaces/{}/", forbidden.namespace);
    let proxy =
        Proxy::start(
            &sound,
            move |request| if request.path.contains(&path) { Treatment::Answer(403) } else { Treatment::Pass },
        );

    let ran = binary::run(&mut proxy.command(&sound, &format!("pause -l {label} --yes -o json"))).exits(3);
    assert_eq!(each(&ran, "/reason"), json!(["NewerFormat", "Locked", "Failed", "Paused"]));
    assert_eq!(each(&ran, "/exitCode"), json!([3, 5, 1, 0]));
    let metrics = binary::run(&mut proxy.command(&sound, &format!("status -l {label} -o prometheus"))).exits(3);
    let readable =
        |plane: &Plane, value: u8| format!("ctl_plane_readable{{namespace=\"{}\"}} {value}", plane.namespace);
    metrics
        .says(&readable(&unreadable, 0))
        .says(&readable(&forbidden, 0))
        .says(&readable(&sound, 1))
        .says("2 of 4 planes failed");
    holder.kill().and_then(|()| holder.wait()).unwrap();
}

#[test]
#[ignore = "runs with --all"]
fn a_plane_that_has_changed_since_the_plan_is_not_given_what_nobody_saw() {
    let ([first, second], label) = fleet("");
    let line = format!("upgrade -l {label} --label tier=gold --etcd-quota 2Gi --yes -o json");
    let (mut meanwhile, path) =
        (Some(second.command("upgrade --etcd-quota 3Gi --yes")), format!("/namespaces/{}/leases", first.namespace));
    let proxy = Proxy::start(&first, move |request| {
        if let Some(mut other) = meanwhile.take_if(|_| request.is_write() && request.path.contains(&path)) {
            binary::run(&mut other).ok();
        }
        Treatment::Pass
    });
    let ran = binary::run(&mut proxy.command(&first, &line)).exits(3).says("has changed since the plan");
    assert_eq!(each(&ran, "/reason"), json!(["Upgraded", "CheckFailed"]));
    assert_eq!(second.status()["quota"], "3Gi");
}
