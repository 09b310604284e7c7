//! The commands of the manual's `console` blocks, for the tests of their subjects to run.

use std::fs;

pub fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = fs::read_to_string(format!("{}/{page}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    text.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}

/// What follows each `$ ctl`, without `-n NAME`: each test has a namespace of its own.
pub fn lines(page: &str) -> Vec<String> {
    let without_namespace = |line: &str| {
        let mut words = line.split_whitespace().collect::<Vec<_>>();
        if let Some(at) = words.iter().position(|word| *word == "-n") {
            words.drain(at..at + 2);
        }
        words.join(" ")
    };
    let session = blocks(page, "console").concat().replace("\\\n", " ");
    session.lines().filter_map(|line| line.strip_prefix("$ ctl ")).map(without_namespace).collect()
}

/// The shortest of a page's lines that begin with `start`.
pub fn line(page: &str, start: &str) -> String {
    let shortest = lines(page).into_iter().filter(|line| line.starts_with(start)).min_by_key(String::len);
    shortest.unwrap_or_else(|| panic!("{page} has no console line that begins with: ctl {start}"))
}

/// `ALL` does not call the functions, so one that no test calls is dead code, and fails the build.
macro_rules! examples {
    ($($name:ident: $page:literal, $start:literal;)*) => {
        $(#[deny(dead_code)] pub fn $name() -> String { line($page, $start) })*
        pub const ALL: &[(&str, &str)] = &[$(($page, $start)),*];
    };
}

examples! {
    first_install: "README.md", "init";
    delete_unreadable_secrets: "docs/backup.md", "etcd connect";
    recover_quorum: "docs/backup.md", "etcd recover";
    copy_from_backup: "docs/backup.md", "init --from-backup";
    recover_volumes: "docs/backup.md", "volumes recover";
    serve_recovered_volumes: "docs/backup.md", "init";
    label_plane: "docs/fleets.md", "upgrade --label";
    fleet_status: "docs/fleets.md", "status -l";
    upgrade_fleet: "docs/fleets.md", "upgrade -l";
    pause_fleet: "docs/fleets.md", "pause -l";
    resume_fleet: "docs/fleets.md", "resume -l";
    install_karmada: "docs/karmada.md", "init --profile";
    karmada_kubeconfig: "docs/karmada.md", "kubeconfig --file";
    masters_kubeconfig: "docs/karmada.md", "kubeconfig --user";
    enable_add_ons: "docs/karmada.md", "upgrade --addons";
    create_karmada_token: "docs/karmada.md", "token create";
    resume_controllers: "docs/karmada.md", "upgrade --resume-controllers";
    stop_karmadactl_install: "docs/karmada.md", "deinit";
    move_karmadactl_install: "docs/karmada.md", "init --from-backup";
    read_logs: "docs/monitoring.md", "logs";
    run_etcdctl: "docs/monitoring.md", "etcd connect";
    write_metrics: "docs/monitoring.md", "status";
    survive_a_zone: "docs/nodes.md", "upgrade --failure-tolerance";
    leave_a_lost_node: "docs/nodes.md", "upgrade --lost-node";
    install_behind_ingress: "docs/routes.md", "init";
    route_through_gateway: "docs/routes.md", "upgrade";
    encrypt_secrets: "docs/security.md", "upgrade --encrypt-secrets";
    take_keys_from_backup: "docs/security.md", "init";
    start_rotation: "docs/security.md", "rotate start";
    finish_rotation: "docs/security.md", "rotate finish";
    grant_access: "docs/security.md", "access grant";
    list_access: "docs/security.md", "access list";
    revoke_access: "docs/security.md", "access revoke";
    accept_oidc: "docs/security.md", "upgrade --oidc";
    oidc_kubeconfig: "docs/security.md", "kubeconfig";
    audit_with_policy: "docs/security.md", "upgrade --audit-policy";
    add_network_policy: "docs/security.md", "upgrade --network-policy";
    schedule_snapshots: "docs/snapshots.md", "upgrade";
    create_snapshot: "docs/snapshots.md", "snapshots create";
    list_snapshots: "docs/snapshots.md", "snapshots list";
    export_snapshot: "docs/snapshots.md", "snapshots export";
    verify_snapshot: "docs/snapshots.md", "verify";
    restore_snapshot: "docs/snapshots.md", "restore";
    install_from_snapshot: "docs/snapshots.md", "init";
    change_class: "docs/storage.md", "upgrade --storage-class";
    install_on_external_etcd: "docs/upgrades.md", "init --external-etcd-servers";
    install_for_workers: "docs/workers.md", "init";
    create_token: "docs/workers.md", "token create";
    list_tokens: "docs/workers.md", "token list";
    delete_token: "docs/workers.md", "token delete";
    rejoin_workers: "docs/workers.md", "token create --rejoin";
}
