//! A plane under the user's own certificate authority.

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{
    binary::openssl,
    support::{Plane, on_new},
};

fn issue(plane: &Plane, name: &str, options: &str) {
    openssl(
        plane.home.path(),
        &format!("req -x509 -days 900 -newkey rsa:2048 -nodes -keyout {name}.key -out {name}.crt {options}"),
    );
}

#[test]
#[ignore = "runs with --all"]
fn an_intermediate_of_ones_own_signs_for_the_plane() {
    let plane = Plane::new(on_new());
    let authority = "-addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign";
    issue(&plane, "root", &format!("-subj /O=Example/CN=root {authority}"));
    issue(
        &plane,
        "mine",
        &format!("-subj /DC=com/DC=example/OU=one+OU=two/CN=mine {authority} -CA root.crt -CAkey root.key"),
    );
    issue(&plane, "ada", "-subj /CN=ada -addext basicConstraints=CA:FALSE -CA mine.crt -CAkey mine.key");
    let flags = "--ca-cert-file mine.crt --ca-key-file mine.key";
    plane.ctl(&format!("init --port auto {flags}")).ok();
    plane.mark("marker");

    let server = plane.status()["address"].as_str().unwrap().to_owned();
    let file = |name: &str| plane.file(name).display().to_string();
    let whoami = || {
        plane.host.kubectl(&format!(
            "--kubeconfig /dev/null --server {server} --certificate-authority {} --client-certificate {} --client-key {} auth whoami",
            file("mine.crt"),
            file("ada.crt"),
            file("ada.key")
        ))
    };
    assert!(whoami().contains("ada"));
    let issued = plane.get("secret kube-apiserver-certs")["data"]["tls.crt"].as_str().unwrap().to_owned();
    fs::write(plane.file("server.crt"), BASE64_STANDARD.decode(issued).unwrap()).unwrap();
    openssl(plane.home.path(), "verify -CAfile root.crt -untrusted mine.crt -purpose sslserver server.crt");

    assert_eq!(plane.without_writes(&format!("upgrade {flags} -o json")).ok().json()["reason"], "Unchanged");
    plane
        .without_writes("upgrade --ca-cert-file root.crt --ca-key-file root.key --yes")
        .exits(3)
        .says("another authority");

    // The plane has its own copy of both files.
    fs::remove_file(plane.file("mine.key")).unwrap();
    plane.ctl("certs renew --yes").ok();
    plane.ctl("deinit --yes").ok();
    plane.ctl("init --reuse-data").ok();
    plane.assert_serves(1);
    assert!(whoami().contains("ada"));
}
