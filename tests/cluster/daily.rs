//! Looking into a plane: its logs, its etcd and its metrics.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::Command,
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::{
    binary::{self, Ran},
    support::{Plane, examples, on_new, testbed},
};

fn promtool(plane: &Plane, line: &str, input: &str) -> Ran {
    fs::write(plane.file("input"), input).unwrap();
    let mut command = Command::new(testbed(&["tool", "promtool"]).trim());
    binary::run(
        command
            .args(line.split(' '))
            .current_dir(env!("CARGO_MANIFEST_DIR"))
            .stdin(fs::File::open(plane.file("input")).unwrap()),
    )
}

fn logs_are_merged_by_time(plane: &Plane) {
    let lines = plane.ctl("logs --tail 30 -o json").ok().json()["lines"].take();
    let (lines, text) =
        (lines.as_array().unwrap(), |line: &Value, field: &str| line[field].as_str().unwrap().to_owned());
    assert!(lines.iter().map(|line| text(line, "time").parse::<jiff::Timestamp>().unwrap()).is_sorted());
    for pod in plane.uids("pods").keys() {
        assert_eq!(lines.iter().filter(|line| line["pod"] == **pod).count(), 30, "{pod}");
    }
    let of_one = plane.ctl(&examples::read_logs()).ok().stdout;
    assert!(!of_one.is_empty() && of_one.lines().all(|line| line.starts_with("kube-apiserver-")));
    assert_eq!(plane.ctl("logs etcd-0").ok().stdout.lines().next(), plane.kubectl("logs etcd-0").lines().next());
    plane.ctl("logs controller-manager --previous").exits(4).says("previous terminated container");
    plane.ctl("logs scheduler").exits(4).says("it has etcd, apiserver and kube-controller-manager");
}

fn following_goes_on_with_a_new_pod(plane: &Plane) {
    let mut following = plane.command("logs controller-manager -f --tail 1").spawn().unwrap();
    let mut lines = BufReader::new(following.stdout.take().unwrap()).lines().map(Result::unwrap);
    let first = lines.next().unwrap();
    let old = first.split(' ').next().unwrap();
    plane.kubectl(&format!("delete pod {old} --wait=false"));
    assert!(lines.by_ref().inspect(|line| assert_ne!(*line, first)).any(|line| !line.starts_with(old)));
    kill_process(Pid::from_child(&following), Signal::INT).unwrap();
    lines.for_each(drop);
    Ran::from(following.wait_with_output().unwrap()).exits(130).never_says("error");
}

fn etcdctl_reaches_the_member(plane: &Plane) {
    let etcdctl = testbed(&["tool", "etcdctl"]);
    let path = format!("{}:{}", Path::new(etcdctl.trim()).parent().unwrap().display(), plane.host.path);
    let run = |line: &str| binary::run(plane.command(line).env("PATH", &path));
    run(&examples::run_etcdctl()).ok().says("IS LEADER");
    run("etcd connect --member 0 -- etcdctl get /registry/configmaps/default/marker --keys-only")
        .ok()
        .says("default/marker");
    run("etcd connect --member 1 -- true").exits(125).says("etcd-1 does not run");
    let key = run("etcd connect -- sh -c 'echo $ETCDCTL_KEY; exit 9'").exits(9).stdout;
    assert!(key.starts_with('/') && !Path::new(key.trim()).exists());
}

fn promtool_takes_the_metrics_and_the_alerts(plane: &Plane) {
    let metrics = plane.ctl(&examples::write_metrics().replace(" -A", "")).ok().stdout;
    promtool(plane, "check metrics", &metrics).ok();
    promtool(plane, "test rules tests/fixtures/alerts-test.yaml", "").ok();
    assert!(
        metrics.contains(&format!("ctl_etcd_member_leader{{namespace=\"{}\",member=\"etcd-0\"}} 1\n", plane.namespace))
    );
    let names = include_str!("../../docs/alerts.yaml").split(|c: char| !c.is_alphanumeric() && c != '_');
    for name in names.filter(|word| word.starts_with("ctl_")) {
        assert!(metrics.contains(&format!("# TYPE {name} gauge")), "{name}");
    }
}

fn ctl_says_which_cluster_and_namespace_it_means(plane: &Plane) {
    let ctl = binary::path().display().to_string();
    plane.ctl(&format!("connect -- {ctl} init --yes")).exits(2).says("inside ctl connect");
    let host = plane.host.kubeconfig.display();
    plane.ctl(&format!("connect -- {ctl} certs list --kubeconfig {host} -n {}", plane.namespace)).ok();

    let mut config: Value = serde_yaml::from_slice(&fs::read(&plane.host.kubeconfig).unwrap()).unwrap();
    config["contexts"][0]["context"]["namespace"] = json!(plane.namespace);
    fs::write(plane.file("config"), config.to_string()).unwrap();
    for line in ["status", "init --dry-run"] {
        let ran = binary::run(
            binary::ctl(plane.home.path()).env("KUBECONFIG", plane.file("config")).args(binary::words(line)),
        );
        ran.says("this is about namespace ctl-system").says(&format!("add -n {}", plane.namespace));
    }
}

/// One plane serves all of these.
#[test]
fn the_daily_tools_work() {
    let plane = Plane::install(on_new(), "");
    logs_are_merged_by_time(&plane);
    etcdctl_reaches_the_member(&plane);
    promtool_takes_the_metrics_and_the_alerts(&plane);
    ctl_says_which_cluster_and_namespace_it_means(&plane);
    following_goes_on_with_a_new_pod(&plane);
}
