use std::{fs, net::TcpListener, process::Command};

use serde_json::json;

use crate::{Home, binary, find};

#[test]
fn bad_input_names_the_value_and_the_fix_before_any_host_is_needed() {
    for (flags, value, fix) in [
        ("--etcd-pvc-delete-policy Purge", "Purge", "use Delete, Retain"),
        ("--etcd-pvc-size '5 gigs'", "5 gigs", "5Gi"),
        ("--etcd-replicas 2", "2 is not", "1, 3, 5 or 7"),
        ("--etcd-storage-mode hostPath", "hostPath", "local storage class"),
        ("--kubernetes-version 1.30", "1.30", "1.30.0"),
        ("--kubernetes-version 1.25.3", "1.25.3", "1.26 or a later"),
        ("--etcd-version 3.6.1", "3.6.1", "3.6.5"),
        ("--profile karmada --karmada-version 1.15.0", "1.15.0", "1.16 to 1.19"),
        ("--port 70000", "70000", "auto"),
        ("--cert-external-ip example.com", "example.com", "--cert-external-dns"),
        ("--cert-validity-period soon", "soon", "90d"),
        ("--image-registry https://mirror", "https://mirror", "without a scheme"),
        ("-n ''", "--namespace", "lower-case"),
        ("--context ''", "--context", "required"),
        ("--label team", "team", "team=shop"),
        ("--label ctl.internal/plane-id=x", "ctl.internal/plane-id", "example.com/team"),
        ("--exit-code", "--dry-run", "required"),
        ("--etcd-replica 3", "--etcd-replica", "--etcd-replicas"),
    ] {
        Home::new().ctl(&format!("init {flags}")).exits(2).says(value).says(fix);
        assert_eq!(Home::new().ctl(&format!("init {flags} -o json")).json()["reason"], "InvalidInput");
    }
    Home::new().ctl("render --etcd-storage-mode emptyDir --etcd-pvc-delete-policy Delete").exits(2).says("no claims");
    for (line, why) in [
        ("pause -l ''", "use -A"),
        ("pause --keep-going", "--selector"),
        ("pause -A --max-parallel 0", "--max-parallel"),
        ("upgrade -A --install", "cannot be used with"),
        ("deinit -A", "unexpected argument"),
        ("list -o prometheus", "only status"),
        ("logs -f -o json", "never ends"),
    ] {
        Home::new().ctl(line).exits(2).says(why);
    }
    Home::new().ctl("-n x etcd replace 9").exits(2).says("0 to 6").says("ctl etcd replace --help");
    Home::new().ctl("connect kubectl get pods").exits(2).says("put -- before");
    Home::new().ctl("init --storage-class '\u{1b}[2J'").exits(2).never_says("\u{1b}");
}

#[test]
fn a_kubeconfig_that_leads_nowhere_gets_one_message() {
    Home::new().ctl("status").exits(2).says(".kube/config");
    Home::new().ctl("status --kubeconfig missing").exits(2).says("missing");
    Home::with("k", "users: [{user: {token: hunter2}\n  oops")
        .ctl("status --kubeconfig k")
        .exits(2)
        .says("not a kubeconfig")
        .never_says("hunter2");
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let config = json!({"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}], "clusters": [{"name": "c", "cluster": {"server": format!("http://{closed}")}}]});
    let home = Home::with("k", config.to_string());
    assert_eq!(
        home.ctl("init --kubeconfig k -o json").exits(1).says(&closed.to_string()).json()["reason"],
        "HostUnreachable"
    );
    home.ctl("init --kubeconfig k --context other").exits(2).says("it has c");
    home.ctl("connect --kubeconfig k -- true").exits(125);
}

#[test]
fn render_follows_the_hosts_version_in_both_spellings_of_the_policy() {
    let field = |flags: &str| {
        find(&Home::new().render(flags), "StatefulSet", "etcd")["spec"]["persistentVolumeClaimRetentionPolicy"].clone()
    };
    assert_eq!(
        field("--etcd-pvc-delete-policy=delete --host-version v1.27.0-eks-1"),
        json!({"whenDeleted": "Delete", "whenScaled": "Delete"})
    );
    assert_eq!(
        field("--etcd-sts-pvc-delete-policy whenScaled=Delete"),
        json!({"whenDeleted": "Retain", "whenScaled": "Delete"})
    );
    assert_eq!(field("--etcd-pvc-delete-policy Delete --host-version v1.26.9+k3s1"), json!(null));
    Home::new().ctl("render").ok().never_says("kind: Secret").never_says("ctl-record");
}

#[test]
fn images_follow_the_environment_and_flags_win() {
    let home = Home::new();
    let images = |flags: &str| {
        binary::run(
            home.command(&format!("images {flags}"))
                .env("CTL_ETCD_VERSION", "3.5.16")
                .env("CTL_IMAGE_REGISTRY", "m.example/x"),
        )
        .ok()
        .stdout
    };
    assert_eq!(
        images(""),
        "m.example/x/etcd:3.5.16-0\nm.example/x/kube-apiserver:v1.34.3\nm.example/x/kube-controller-manager:v1.34.3\nm.example/x/busybox:1.35.0\n"
    );
    assert!(images("--etcd-version v3.6.14 --helper-image other/sh:1").starts_with("m.example/x/etcd:v3.6.14\n"));
    for (version, tag) in [("3.5.17", "3.5.17-0"), ("3.5.18", "v3.5.18"), ("3.5.21", "3.5.21-0"), ("3.5.22", "v3.5.22")]
    {
        assert!(images(&format!("--etcd-version {version}")).starts_with(&format!("m.example/x/etcd:{tag}\n")));
    }
    Home::new().ctl("images").ok().says("\ndocker.io/library/busybox:1.35.0\n");
    Home::new().ctl("render --failure-tolerance zone --etcd-replicas 1").exits(3).says("--etcd-replicas 3");
    Home::new().ctl("render --kubernetes-version 1.38.0").ok().says("newer than this ctl knows");
    assert!(images("--helper-image other/sh:1").ends_with("\nother/sh:1\n"));
}

#[test]
fn help_fits_a_screen_and_shows_examples() {
    for command in [
        "",
        "init",
        "upgrade",
        "deinit",
        "status",
        "list",
        "logs",
        "pause",
        "resume",
        "etcd connect",
        "connect",
        "kubeconfig",
        "backup",
        "restore",
        "volumes",
        "volumes prune",
        "etcd replace",
        "certs list",
        "render",
    ] {
        let help = binary::run(Home::new().command(&format!("{command} --help")).env("COLUMNS", "80"))
            .ok()
            .says("Examples:")
            .never_says("--karmada-data")
            .stdout;
        assert!(help.lines().count() <= 36 && help.lines().all(|line| line.len() <= 80), "{help}");
    }
    assert_eq!(Home::new().ctl("version").ok().stdout, Home::new().ctl("--version").ok().stdout);
    Home::new().ctl("init --help-all").ok().says("--karmada-data");
    Home::new().ctl("upgrade --help").ok().says("--etcd-replicas").never_says("[default");
}

#[test]
fn completions_man_pages_and_the_kubectl_plugin() {
    let home = Home::new();
    for shell in ["bash", "zsh", "fish"] {
        home.ctl(&format!("completion {shell}")).ok().says("etcd-pvc-delete-policy");
    }
    let complete = r#"source <("$0" completion bash); COMP_WORDS=(ctl deinit --etcd-pvc-delete-policy R); COMP_CWORD=3
                      _ctl ctl R --etcd-pvc-delete-policy; echo "${COMPREPLY[@]}""#;
    assert_eq!(binary::run(Command::new("bash").args(["-c", complete]).arg(binary::path())).ok().stdout, "Retain\n");
    home.ctl("man pages").ok();
    assert!(fs::read_to_string(home.0.path().join("pages/ctl-deinit.1")).unwrap().contains("How long each wait"));
    assert!(fs::read_to_string(home.0.path().join("pages/ctl-volumes-prune.1")).unwrap().contains(r"\-\-older\-than"));
    let link = home.0.path().join("kubectl-ctl");
    std::os::unix::fs::symlink(binary::path(), &link).unwrap();
    binary::run(Command::new(link).args(["deinit", "--help"])).ok().says("Usage: kubectl ctl deinit");
}

#[test]
fn a_closed_pipe_is_no_failure_and_a_full_disk_is() {
    let (home, (reader, writer)) = (Home::new(), std::io::pipe().unwrap());
    drop(reader);
    assert_eq!(binary::run(home.command("render").stdout(writer)).ok().stderr, "");
    if let Ok(full) = fs::OpenOptions::new().write(true).open("/dev/full") {
        binary::run(home.command("render").stdout(full)).exits(1).says("cannot be written");
    }
}
