//! `backup`, `restore`, `etcd recover` and `init --from-backup`, after real accidents.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::{
    binary, on_hosts,
    support::{Host, Plane, eventually, examples, on_new, on_old},
};

fn revision(plane: &Plane) -> u64 {
    let list: serde_json::Value =
        serde_json::from_str(&plane.inside("get --raw /api/v1/namespaces").ok().stdout).unwrap();
    list["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

fn a_lost_quorum_is_recovered_and_a_backup_restored(host: &'static Host) {
    // The older image has no etcdutl.
    let version = if host.native { "" } else { "--etcd-version 3.5.16" };
    let plane = Plane::install(host, &format!("--etcd-replicas 3 --etcd-pvc-delete-policy Delete {version}"));
    let claims = plane.claims();
    plane.ctl("backup plane.tar").ok();
    plane.mark("later");

    plane.wipe(&[0, 2]);
    eventually("status to name the remedy", || plane.ctl("status").stdout.contains("etcd recover --from-member 1"));
    plane.ctl(&format!("{} --yes", examples::recover_quorum())).ok().says("last writes may be missing");
    plane.assert_serves(3);
    assert!(plane.has("later"));

    let before = revision(&plane);
    plane.wipe(&[0, 1, 2]);
    plane.ctl("restore plane.tar --yes").ok();
    plane.assert_serves(3);
    assert!(!plane.has("later") && revision(&plane) > before);
    assert_eq!(plane.claims(), claims);
}
on_hosts!(a_lost_quorum_is_recovered_and_a_backup_restored: ; on_old, on_new);

fn a_bad_backup_stops_nothing(host: &'static Host) {
    let plane = Plane::install(host, "--helper-image example.com/missing:1");
    plane.ctl("backup plane.tar").ok();
    assert_eq!(fs::metadata(plane.file("plane.tar")).unwrap().permissions().mode() & 0o777, 0o600);
    let whole = fs::read(plane.file("plane.tar")).unwrap();
    plane.ctl("backup plane.tar").exits(3).says("--overwrite");
    assert_eq!(fs::read(plane.file("plane.tar")).unwrap(), whole);

    let mut altered = whole.clone();
    altered[whole.len() / 2] ^= 1;
    for (bytes, why) in [(&whole[..whole.len() / 2], "cut short"), (&altered, "altered")] {
        fs::write(plane.file("bad.tar"), bytes).unwrap();
        plane.without_writes("restore bad.tar --yes").exits(2).says(why);
    }
    let pods = plane.uids("pods -l app.kubernetes.io/component!=helper");
    plane.ctl("restore plane.tar --yes").exits(3).says("example.com/missing:1");
    assert_eq!(plane.uids("pods -l app.kubernetes.io/component!=helper"), pods);

    plane.ctl("upgrade --helper-image '' --yes").ok();
    // The data from before the first restore stays beside the last two folders.
    for data_dirs in [2, 3, 3] {
        plane.mark("later");
        let before = revision(&plane);
        binary::run(plane.command("restore - --yes").stdin(fs::File::open(plane.file("plane.tar")).unwrap())).ok();
        assert!(!plane.has("later") && revision(&plane) > before);
        assert_eq!(plane.data_dirs(0), data_dirs);
    }
    plane.assert_serves(1);
}
on_hosts!(a_bad_backup_stops_nothing: ; on_old, on_new);

#[test]
#[ignore = "runs with --all"]
fn a_backup_comes_up_on_another_host_beside_retained_data() {
    let (original, copy) = (Plane::install(on_old(), "--etcd-pvc-delete-policy Delete"), Plane::install(on_new(), ""));
    original.mark("original");
    let (authority, id) = (original.get("secret ctl-keys")["data"]["ca.crt"].clone(), original.record()["id"].clone());
    let file = copy.file("plane.tar").display().to_string();
    original.ctl(&format!("deinit --backup {file} --yes")).ok();
    assert!(original.objects().is_empty());

    copy.without_writes("restore plane.tar --yes").exits(3).says("init --from-backup");
    let elsewhere = Plane::new(on_new()).ctl(&format!("restore {file} --context test-new")).exits(4);
    assert!(
        elsewhere
            .stderr
            .lines()
            .any(|line| line.contains("init --from-backup") && line.ends_with("--context test-new"))
    );
    copy.without_writes("init --from-backup plane.tar").exits(3).says("has a plane already");
    copy.ctl("deinit --yes").ok();
    let retained = copy.disk(0).join(copy.record()["id"].as_str().unwrap()).join("1/member/snap/db");
    let (data, claim) = (fs::read(&retained).unwrap(), copy.claims()["etcd-data-etcd-0"].clone());
    copy.ctl("init --from-backup plane.tar").ok().says("neither served nor destroyed");
    assert!(copy.has("original") && fs::read(&retained).unwrap() == data);
    assert_eq!(
        (&copy.claims()["etcd-data-etcd-0"], &copy.get("secret ctl-keys")["data"]["ca.crt"]),
        (&claim, &authority)
    );
    assert_ne!(copy.record()["id"], id);
    assert_eq!(copy.without_writes("init --from-backup plane.tar -o json").ok().json()["reason"], "Unchanged");
}

#[test]
#[ignore = "runs with --all"]
fn a_copy_can_have_new_keys_and_another_size() {
    let (original, copy) = (Plane::install(on_new(), "--port auto"), Plane::new(on_new()));
    let piped = original.command("backup -").output().unwrap();
    assert!(piped.status.success());
    fs::write(copy.file("plane.tar"), piped.stdout).unwrap();
    copy.ctl(&format!("{} --new-keys", examples::copy_from_backup())).ok().says("new keys");
    copy.assert_serves(3);
    assert_ne!(copy.get("secret ctl-keys")["data"]["ca.crt"], original.get("secret ctl-keys")["data"]["ca.crt"]);

    copy.ctl("deinit --yes").ok();
    copy.kubectl("delete pvc --all");
    copy.ctl("restore plane.tar --yes").ok();
    copy.assert_serves(3);
}
