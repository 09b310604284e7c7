//! A backup that a command promises is of the data as it is, or the command is refused.

use std::fs;

use serde_json::json;

use crate::support::{Plane, eventually, kill_after, on_new, on_old};

#[test]
#[ignore = "runs with --all"]
fn an_old_file_does_not_pass_for_the_backup_of_a_stopped_plane() {
    let plane = Plane::install(on_old(), "");
    plane.ctl("backup old.tar").ok();
    plane.mark("later");
    plane.ctl("deinit --backup last.tar --yes").ok();
    for flags in ["--overwrite", "--etcd-pvc-delete-policy Delete", "--etcd-pvc-delete-policy Delete --overwrite"] {
        plane.without_writes(&format!("deinit --backup old.tar {flags} --yes")).exits(3).says("init");
    }
    assert_eq!(plane.record()["format"], 1);

    // The one that deinit took is the last, until the plane has run again.
    let purge = "deinit --backup last.tar --etcd-pvc-delete-policy Delete";
    plane.ctl(&format!("{purge} --dry-run")).ok();
    plane.ctl("init --reuse-data").ok();
    plane.ctl("deinit --yes").ok();
    plane.without_writes(&format!("{purge} --yes")).exits(3);
}

#[test]
#[ignore = "runs with --all"]
fn a_deinit_that_was_killed_after_its_backup_is_finished() {
    let plane = Plane::install(on_old(), "--etcd-pvc-delete-policy Delete");
    let line = "deinit --backup last.tar --yes";
    kill_after(&plane, line, &["DELETE", "persistentvolumeclaims"]);
    plane.ctl(line).ok();
    assert_eq!(plane.objects(), [] as [String; 0]);
    plane.ctl("init --from-backup last.tar").ok();
    plane.assert_serves(1);
}

#[test]
#[ignore = "runs with --all"]
fn deinit_takes_its_backup_from_a_quorum_or_not_at_all() {
    let plane = Plane::install(on_new(), "--etcd-replicas 3 --etcd-pvc-delete-policy Delete");
    plane.wipe(&[1, 2]);
    eventually("the quorum to be lost", || plane.ctl("status").stdout.contains("etcd recover --from-member 0"));
    plane.without_writes("deinit --backup last.tar --yes").exits(3).says("no quorum").says("etcd recover");
    plane.ctl("etcd recover --from-member 0 --yes").ok();
    plane.ctl("deinit --backup last.tar --yes").ok();
}

#[test]
#[ignore = "runs with --all"]
fn retained_data_is_backed_up_before_another_version_opens_it() {
    let plane = Plane::install(on_new(), "--kubernetes-version 1.33.4");
    plane.ctl("deinit --yes").ok();
    let started = plane.ctl("upgrade --install --kubernetes-version 1.34.3 --yes -o json").ok().json();
    let backup = started["backup"].as_str().expect("a backup").to_owned();
    assert_eq!(started["status"]["kubernetesVersion"], "1.34.3");
    plane.assert_serves(1);
    let plan = plane.ctl(&format!("restore {backup} --dry-run -o json")).ok().json();
    assert_eq!(plan["plan"]["settings"], json!([{"path": "kubernetesVersion", "from": "1.34.3", "to": "1.33.4"}]));

    plane.ctl("deinit --yes").ok();
    let init = "init --reuse-data --etcd-version 3.5.16 --dry-run";
    plane.ctl(&format!("{init} --backup-dir elsewhere")).ok().says("write a backup to");
    plane.ctl(&format!("{init} --skip-backup")).ok().never_says("write a backup to");
}

#[test]
#[ignore = "runs with --all"]
fn a_deleting_command_names_the_backups_that_stay_on_this_machine() {
    let plane = Plane::install(on_old(), "");
    let backup = plane.ctl("upgrade --etcd-version 3.5.16 --yes -o json").ok().json()["backup"].take();
    let path = backup.as_str().unwrap();
    plane.ctl("deinit --dry-run --etcd-pvc-delete-policy Delete").ok().says(path);
    plane.ctl("deinit --yes").ok().never_says(path);
    plane.ctl("init --discard-data --dry-run").ok().says(path);
    plane.ctl("volumes prune --dry-run").ok().says(path);
    let deleted = plane.ctl("deinit --etcd-pvc-delete-policy Delete --yes -o json").ok().json();
    assert_eq!(deleted["localBackups"], json!([path]));
    assert!(fs::exists(path).unwrap());
}
