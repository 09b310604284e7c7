//! Encryption at rest, rotation, and access that can be revoked.

use std::{fs, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    binary::openssl,
    external,
    support::{Plane, Writer, eventually, examples, kill_after, on_new, testbed},
};

const SECRET: &str = "open-sesame-0123456789";

/// kubectl with a kubeconfig of the plane's, and no tunnel.
pub fn with(plane: &Plane, file: &str, line: &str) -> Result<String, String> {
    plane.host.try_kubectl(&format!("--kubeconfig {} --request-timeout 10s {line}", plane.file(file).display()), "")
}

/// Whether a new backup has the text in it, anywhere.
pub fn is_in_backup(plane: &Plane, text: &str) -> bool {
    plane.ctl("backup probe.tar --overwrite").ok();
    Command::new("grep").args(["-qaF", text]).arg(plane.file("probe.tar")).status().unwrap().success()
}

fn hide(plane: &Plane, name: &str) {
    plane.inside(&format!("create secret generic {name} --from-literal password={SECRET}")).ok();
}

fn reads(plane: &Plane, name: &str) -> bool {
    plane.inside(&format!("get secret {name} -o jsonpath={{.data.password}}")).stdout == BASE64_STANDARD.encode(SECRET)
}

fn key_names(plane: &Plane) -> Value {
    plane.record()["encryption"]["inUse"].clone()
}

#[test]
fn a_rotation_ends_old_credentials_and_a_revocation_ends_one() {
    let plane = Plane::install(on_new(), "--port auto --encrypt-secrets");
    hide(&plane, "hidden");
    plane.ctl("kubeconfig --file old").ok();
    plane.ctl("access grant early --file early").ok();
    let (first_key, private_key) = (key_names(&plane), plane.get("secret ctl-keys")["data"]["ca.key"].clone());

    plane.ctl(&format!("{} --yes -v", examples::start_rotation())).ok().says("hand out new kubeconfigs");
    assert_eq!(plane.ctl("status -o json").ok().json()["rotation"]["keys"].as_array().unwrap().len(), 3);
    plane.ctl("kubeconfig --file new").ok();
    plane.ctl("access grant late --file late").ok();
    for file in ["old", "early", "new", "late"] {
        with(&plane, file, "get configmap marker").unwrap();
    }

    let finish = examples::finish_rotation();
    plane.without_writes(&finish).exits(3).says("lose their access: early");
    plane.ctl(&format!("{finish} --yes -v")).ok();
    assert!(with(&plane, "old", "get configmap marker").unwrap_err().contains("unknown authority"));
    for file in ["old", "early"] {
        let refusal = with(&plane, file, "--insecure-skip-tls-verify get configmap marker").unwrap_err();
        assert!(refusal.contains("logged in") || refusal.contains("unknown certificate authority"), "{refusal}");
    }
    assert!(
        with(&plane, "new", "get configmap marker").is_ok() && with(&plane, "late", "get configmap marker").is_ok()
    );
    assert!(key_names(&plane) != first_key && reads(&plane, "hidden") && !is_in_backup(&plane, SECRET));
    assert!(!is_in_backup(&plane, &format!("secretbox:v1:{}:", first_key[0].as_str().unwrap())));
    assert!(!plane.get("secrets").to_string().contains(private_key.as_str().unwrap()));

    plane.ctl("access revoke late --yes").ok();
    eventually("a 401", || {
        with(&plane, "late", "get configmap marker").is_err_and(|error| error.contains("logged in"))
    });
}

#[test]
#[ignore = "runs with --all"]
fn three_members_rotate_under_writes_after_kills_and_an_old_backup_restores() {
    let plane = Plane::install(on_new(), "--port auto --etcd-replicas 3 --apiserver-replicas 2 --encrypt-secrets");
    hide(&plane, "hidden");
    let token = json!({"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token",
        "metadata": {"name": "token", "annotations": {"kubernetes.io/service-account.name": "default"}}});
    fs::write(plane.file("token.json"), token.to_string()).unwrap();
    plane.inside("create -f token.json").ok();
    let token = || {
        String::from_utf8(
            BASE64_STANDARD.decode(plane.inside("get secret token -o jsonpath={.data.token}").stdout).unwrap(),
        )
        .unwrap()
    };
    let is_accepted = |token: &str| {
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}});
        fs::write(plane.file("review.json"), review.to_string()).unwrap();
        plane.inside("create -f review.json -o jsonpath={.status.authenticated}").stdout == "true"
    };
    eventually("a token", || !token().is_empty());
    let (old_token, old_authority) = (token(), plane.get("secret ctl-keys")["data"]["front-proxy-ca.crt"].clone());
    plane.ctl("backup plane.tar").ok();
    plane.ctl("kubeconfig --file old").ok();

    let writer = Writer::start(&plane, "start");
    kill_after(&plane, "rotate start --yes", &["DELETE", "/pods/etcd-"]);
    plane.ctl("status").exits(6).says("rotate start");
    plane.ctl("rotate finish --yes").exits(3).says("not every pod");
    kill_after(&plane, "rotate start --yes", &["ctl-record", "signing"]);
    plane.ctl("rotate start --yes").ok();
    assert!(writer.finish(&plane).most_failures_in_a_row <= 3);
    assert!(is_accepted(&old_token));
    plane.without_writes("rotate start --yes").ok().says("nothing to do");

    let writer = Writer::start(&plane, "finish");
    kill_after(&plane, "rotate finish --yes", &["DELETE", "/pods/etcd-"]);
    plane.ctl("rotate finish --yes").ok();
    assert!(writer.finish(&plane).most_failures_in_a_row <= 3);
    let old_authority = String::from_utf8(BASE64_STANDARD.decode(old_authority.as_str().unwrap()).unwrap()).unwrap();
    let nothing_old_is_accepted = || {
        eventually("a new token", || is_accepted(&token()));
        assert!(
            !is_accepted(&old_token) && with(&plane, "old", "--insecure-skip-tls-verify get configmap marker").is_err()
        );
        let trusted =
            plane.inside("-n kube-system get configmap extension-apiserver-authentication -o yaml").ok().stdout;
        assert!(!trusted.contains(old_authority.lines().nth(5).unwrap()));
    };
    nothing_old_is_accepted();

    let key = key_names(&plane);
    plane.ctl("restore plane.tar --yes").ok().says("the old ones stay refused").says("encryption key comes back");
    assert!(reads(&plane, "hidden") && key_names(&plane) == key);
    nothing_old_is_accepted();
    plane.assert_serves(3);
}

#[test]
#[ignore = "runs with --all"]
fn an_authority_of_your_own_is_rotated_to_another() {
    let plane = Plane::new(on_new());
    for name in ["one", "two"] {
        openssl(
            plane.home.path(),
            &format!("req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key -out {name}.crt"),
        );
    }
    let flags = |name: &str| format!("--ca-cert-file {name}.crt --ca-key-file {name}.key");
    plane.ctl(&format!("init --port auto {}", flags("one"))).ok();
    plane.ctl("rotate start --dry-run").ok().says("was not made by ctl");
    plane.ctl("rotate start --only encryption-key --yes").exits(3).says("no encryption key");
    plane.ctl(&format!("rotate start --yes {}", flags("one"))).exits(3).says("name a new authority");
    plane.ctl(&format!("rotate start --only authorities --yes {}", flags("two"))).ok();
    plane.ctl("rotate start --only token-key --yes").exits(3).says("under way");
    plane.ctl("rotate finish --yes").ok();
    plane.ctl("kubeconfig --file new").ok();
    with(&plane, "new", &format!("--certificate-authority {} get namespaces", plane.file("two.crt").display()))
        .unwrap();
    assert_eq!(plane.record()["format"], 1);
    plane.without_writes(&format!("init --port auto {}", flags("two"))).ok();
}

#[test]
#[ignore = "runs with --all"]
fn encryption_reaches_what_is_there_and_its_key_lives_with_the_others() {
    let plane = Plane::install(on_new(), "--storage-class retained");
    hide(&plane, "hidden");
    hide(&plane, "deleted");
    plane.inside("delete secret deleted").ok();
    plane.inside("create configmap settings --from-literal colour=ultramarine").ok();
    assert!(is_in_backup(&plane, SECRET));
    fs::copy(plane.file("probe.tar"), plane.file("clear.tar")).unwrap();

    let encrypt = format!("{} --yes", examples::encrypt_secrets());
    kill_after(&plane, &encrypt, &["ctl-record", "writer"]);
    plane.ctl(&encrypt).ok();
    assert!(!is_in_backup(&plane, SECRET) && is_in_backup(&plane, "ultramarine") && reads(&plane, "hidden"));
    plane.write_config("encryption: {resources: [configmaps, services, deployments.apps]}");
    plane.ctl("upgrade --config plane.yaml --yes").ok();
    assert!(!is_in_backup(&plane, "ultramarine"));
    assert_eq!(plane.status()["encrypted"], json!(["configmaps", "deployments.apps", "secrets", "services"]));
    assert_eq!(plane.ctl("verify probe.tar -o json").ok().json()["objects"]["secrets"], 1);
    let keyring =
        BASE64_STANDARD.decode(plane.get("secret ctl-keys")["data"]["encryption.json"].as_str().unwrap()).unwrap();
    let key = serde_json::from_slice::<Value>(&keyring).unwrap()["keys"][0]["secret"].as_str().unwrap().to_owned();
    assert!(!plane.get("configmaps,deployments,pods").to_string().contains(&key));
    plane.ctl("restore clear.tar --yes -v").ok().never_says(&key);
    assert!(!is_in_backup(&plane, SECRET));

    // The API server's copy outlasts the keys.
    plane.kubectl("delete secret ctl-keys");
    plane.ctl("deinit --yes").ok();
    plane.ctl("init --yes").ok();
    assert!(reads(&plane, "hidden"));

    crate::volumes::lose_the_namespace(&plane);
    plane.ctl("volumes recover --yes").ok();
    plane.without_writes("init --yes").exits(3).says("is missing").says("--keys-from");
    plane.without_writes("init --keys-from clear.tar").exits(3).says("is missing");
    fs::copy(plane.file("probe.tar"), plane.file("plane.tar")).unwrap();
    plane.ctl(&examples::take_keys_from_backup()).ok();
    assert!(reads(&plane, "hidden") && plane.has("settings"));

    plane.ctl("upgrade --no-encrypt-secrets --yes").ok().says("DECRYPT");
    assert!(is_in_backup(&plane, SECRET) && plane.record()["format"] == 1);
    assert!(!plane.get("secrets").to_string().contains("encryption"));
}

#[test]
#[ignore = "runs with --all"]
fn data_that_was_decrypted_serves_without_the_key_that_its_volumes_name() {
    let plane = Plane::install(on_new(), "--storage-class retained --encrypt-secrets");
    hide(&plane, "hidden");
    kill_after(&plane, "upgrade --no-encrypt-secrets --yes", &["PUT", "ctl-record", r#""inUse": []"#]);
    crate::volumes::lose_the_namespace(&plane);
    plane.ctl("volumes recover --yes").ok();
    plane.without_writes("init --yes").exits(3).says("is missing").says("init --allow-unreadable");
    plane.ctl("init --allow-unreadable").ok().says("cannot be read");
    assert!(reads(&plane, "hidden"));
    plane.ctl("status").ok();
}

#[test]
#[ignore = "runs with --all"]
fn a_server_that_started_during_a_change_is_replaced_when_that_is_taken_back() {
    let plane = Plane::install(on_new(), "--encrypt-secrets");
    kill_after(&plane, "upgrade --no-encrypt-secrets --yes", &["secrets/kube-apiserver-certs"]);
    plane.kubectl("delete pod -l app.kubernetes.io/component=kube-apiserver");
    plane.kubectl("rollout status deployment kube-apiserver");
    plane.kubectl("delete configmap ctl-record");
    plane.ctl("init --yes --timeout 90s").ok();
    hide(&plane, "hidden");
    assert!(!is_in_backup(&plane, SECRET));
}

#[test]
#[ignore = "runs with --all"]
fn going_on_without_a_key_that_the_data_needs_loses_nothing() {
    let plane = Plane::install(on_new(), "--storage-class retained --encrypt-secrets");
    hide(&plane, "hidden");
    plane.ctl("backup plane.tar").ok();
    let go_on_without_the_key = || {
        crate::volumes::lose_the_namespace(&plane);
        plane.ctl("volumes recover --yes").ok();
        plane.ctl("init --allow-unreadable --timeout 30s").exits(1).says("timed out");
    };
    go_on_without_the_key();
    plane.ctl("init --keys-from plane.tar").ok();
    assert!(reads(&plane, "hidden"));

    go_on_without_the_key();
    plane.ctl(&examples::delete_unreadable_secrets().replace("etcdctl", testbed(&["tool", "etcdctl"]).trim())).ok();
    plane.ctl("init").ok();
    assert!(plane.has("marker"));
}

#[test]
#[ignore = "runs with --all"]
fn a_grant_has_its_role_and_no_more() {
    let plane = Plane::install(on_new(), "--port auto");
    let grant = examples::grant_access();
    plane.without_writes(&grant).exits(3).says("no namespace shop");
    plane.without_writes("access grant ci --role boss").exits(3).says("no ClusterRole boss");
    plane.inside("create namespace shop").ok();
    let ran = plane.ctl(&format!("{grant} -v")).ok();
    let config: Value = serde_yaml::from_slice(&fs::read(plane.file("ci.kubeconfig")).unwrap()).unwrap();
    ran.never_says(config["users"][0]["user"]["token"].as_str().unwrap());
    let may = |what: &str| with(&plane, "ci.kubeconfig", &format!("auth can-i {what}")).is_ok();
    eventually("its role", || may("create deployments -n shop"));
    assert!(!may("get pods -n default") && !may("create rolebindings -n shop"));
    let listed = plane.ctl(&format!("{} -o json", examples::list_access())).ok().json();
    assert_eq!(
        json!(["name", "role", "namespace", "state"].map(|field| &listed["grants"][0][field])),
        json!(["ci", "edit", "shop", "valid"])
    );

    plane.ctl("access grant ci").exits(3).says("loses the role edit");
    let printed = plane.ctl("access grant ci --yes --ttl 10m").ok().stdout;
    fs::write(plane.file("printed"), printed).unwrap();
    eventually("its new role", || may("get pods -n default") && !may("create deployments -n shop"));
    plane.ctl("backup plane.tar").ok();
    plane.ctl(&format!("{} --yes", examples::revoke_access())).ok();
    plane.ctl("access revoke ci --yes").exits(4);
    plane.ctl("access grant ci --file again").ok();
    for file in ["ci.kubeconfig", "printed"] {
        eventually("a 401", || with(&plane, file, "get configmaps").is_err_and(|error| error.contains("logged in")));
    }
    with(&plane, "again", "get configmaps").unwrap();
    plane.ctl("restore plane.tar --yes").ok().says("revoked since the backup works again");
    eventually("it to be revived", || with(&plane, "printed", "get configmaps").is_ok());
}

#[test]
#[ignore = "runs with --all"]
fn secrets_are_encrypted_in_an_external_etcd() {
    let (landlord, plane) = (Plane::install(on_new(), ""), Plane::new(on_new()));
    plane.ctl(&format!("init {} --external-etcd-key-prefix /tenant", external::lease(&landlord, &plane))).ok();
    hide(&plane, "hidden");
    assert!(is_in_backup(&landlord, SECRET));
    plane.ctl("upgrade --encrypt-secrets --yes").ok();
    landlord.ctl("upgrade --encrypt-secrets --yes").ok().says("compacting");
    assert!(!is_in_backup(&landlord, SECRET) && reads(&plane, "hidden"));
    plane.ctl("deinit --etcd-pvc-delete-policy Delete --dry-run").ok().says("the encryption key goes");
}
