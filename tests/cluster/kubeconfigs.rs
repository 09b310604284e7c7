//! Kubeconfigs that kubectl accepts.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    os::unix::fs::PermissionsExt,
    process::Command,
    sync::mpsc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    binary::{self, Ran},
    support::{Plane, on_new},
};

fn original(plane: &Plane) -> Value {
    serde_yaml::from_slice(&fs::read(&plane.host.kubeconfig).unwrap()).unwrap()
}

fn list_with(plane: &Plane, config: &Value, environment: &[(&str, &str)]) -> Ran {
    fs::create_dir_all(plane.file("sub")).unwrap();
    fs::write(plane.file("sub/config"), config.to_string()).unwrap();
    binary::run(plane.command("list --timeout 10s").env("KUBECONFIG", "sub/config").envs(environment.iter().copied()))
}

fn token(plane: &Plane) -> String {
    plane.kubectl("create serviceaccount robot");
    plane.kubectl(&format!("create rolebinding robot --clusterrole admin --serviceaccount {}:robot", plane.namespace));
    plane.kubectl("create token robot").trim().to_owned()
}

#[test]
fn odd_files_and_every_kind_of_credential_work() {
    let plane = Plane::in_namespace(on_new());
    let (plain, token) = (original(&plane), token(&plane));
    let changed = |change: &dyn Fn(&mut Value)| {
        let mut config = plain.clone();
        change(&mut config);
        list_with(&plane, &config, &[])
    };

    fs::write(plane.file("nulls"), "apiVersion: v1\nkind: Config\nclusters: null\nusers: null\ncontexts: null\ncurrent-context: ''\npreferences: {}\n").unwrap();
    fs::write(plane.file("empty"), "").unwrap();
    let broken = json!({
        "contexts": [{"name": "broken", "context": {"cluster": "gone", "user": "odd"}}],
        "clusters": [{"name": "odd", "cluster": {"server": "", "certificate-authority": "/missing"}}],
        "users": [{"name": "odd", "user": {"client-key": "/missing", "exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "missing", "args": null, "env": null}}}, {"name": "bare", "user": null}],
    });
    fs::write(plane.file("broken"), broken.to_string()).unwrap();
    binary::run(
        plane
            .command("list")
            .env("KUBECONFIG", format!("missing:nulls::empty:broken:{}:", plane.host.kubeconfig.display())),
    )
    .ok();

    changed(&|_| ()).ok();
    for (section, field) in [
        ("/clusters/0/cluster", "certificate-authority"),
        ("/users/0/user", "client-certificate"),
        ("/users/0/user", "client-key"),
    ] {
        fs::write(
            plane.file(&format!("sub/{field}")),
            BASE64_STANDARD.decode(plain.pointer(section).unwrap()[format!("{field}-data")].as_str().unwrap()).unwrap(),
        )
        .unwrap();
        changed(&|config| {
            let entry = config.pointer_mut(section).unwrap().as_object_mut().unwrap();
            entry.remove(&format!("{field}-data"));
            entry.insert(field.into(), json!(field));
        })
        .ok();
    }

    changed(&|config| config["users"][0]["user"] = json!({"token": token})).ok();
    fs::write(plane.file("sub/token"), format!("{token}\n")).unwrap();
    changed(&|config| config["users"][0]["user"] = json!({"tokenFile": "token"})).ok();
    changed(&|config| config["users"][0]["user"] = json!({"token": "wrong-token"}))
        .exits(1)
        .says("credentials")
        .never_says("wrong-token");

    let credential =
        json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": token}});
    fs::write(plane.file("sub/plugin"), format!("#!/bin/sh\necho '{credential}'\nexit $1\n")).unwrap();
    fs::set_permissions(plane.file("sub/plugin"), fs::Permissions::from_mode(0o755)).unwrap();
    let plugin = |code: &str| json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "./plugin", "args": [code], "interactiveMode": "Never"}});
    changed(&|config| config["users"][0]["user"] = plugin("0")).ok();
    changed(&|config| config["users"][0]["user"] = plugin("1")).exits(2).says("plugin").never_says(&token);

    changed(&|config| config["clusters"][0]["cluster"]["tls-server-name"] = json!("kubernetes.default.svc")).ok();
    changed(&|config| config["clusters"][0]["cluster"]["tls-server-name"] = json!("other.example"))
        .exits(1)
        .says("certificate");
}

/// Answers CONNECT for the host alone, and reports each tunnel.
fn http_proxy(host: String) -> (String, mpsc::Receiver<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, (used, uses)) = (format!("http://{}", listener.local_addr().unwrap()), mpsc::channel());
    std::thread::spawn(move || {
        for mut client in listener.incoming().map(Result::unwrap) {
            let head: Vec<String> =
                BufReader::new(&client).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            assert!(head[0].starts_with(&format!("CONNECT {host} ")));
            let server = TcpStream::connect(&host).unwrap();
            used.send(()).unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            for (mut from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)] {
                std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            }
        }
    });
    (address, uses)
}

#[test]
fn proxies_are_used_and_passed_by_as_in_kubectl() {
    let plane = Plane::new(on_new());
    let mut config = original(&plane);
    let server = config["clusters"][0]["cluster"]["server"].as_str().unwrap().replace("https://", "");
    let (proxy, uses) = http_proxy(server.clone());
    let through = |config: &Value, environment: &[(&str, &str)]| {
        list_with(&plane, config, environment).ok();
        uses.try_iter().count() > 0
    };
    assert!(through(&config, &[("HTTPS_PROXY", &proxy)]));
    assert!(through(
        &config,
        &[("https_proxy", proxy.trim_start_matches("http://")), ("NO_PROXY", "example.com,192.168.0.0/16")]
    ));
    assert!(!through(&config, &[("HTTP_PROXY", &proxy)]));
    for exception in [server.split(':').next().unwrap(), &server, "example.com, 10.0.0.0/8", "*"] {
        assert!(!through(&config, &[("HTTPS_PROXY", &proxy), ("no_proxy", exception)]), "{exception}");
    }
    config["clusters"][0]["cluster"]["proxy-url"] = json!(proxy);
    assert!(through(&config, &[("NO_PROXY", "*")]));
}

/// The files that a pod has are put in their place in a mount namespace of the test's own.
#[test]
fn in_cluster_credentials_work() {
    let plane = Plane::in_namespace(on_new());
    let cluster = original(&plane)["clusters"][0]["cluster"].clone();
    fs::write(
        plane.file("ca.crt"),
        BASE64_STANDARD.decode(cluster["certificate-authority-data"].as_str().unwrap()).unwrap(),
    )
    .unwrap();
    fs::write(plane.file("token"), token(&plane)).unwrap();
    fs::write(plane.file("namespace"), &plane.namespace).unwrap();
    let (address, port) = cluster["server"].as_str().unwrap().trim_start_matches("https://").split_once(':').unwrap();
    let script = r#"mount -t tmpfs tmpfs /var/run; at=/var/run/secrets/kubernetes.io/serviceaccount; mkdir -p $at; cp ca.crt token namespace $at; exec "$@""#;
    let mut command = Command::new("unshare");
    command
        .env_clear()
        .envs([("PATH", &*plane.host.path), ("KUBERNETES_SERVICE_HOST", address), ("KUBERNETES_SERVICE_PORT", port)])
        .env("HOME", plane.home.path());
    command.current_dir(plane.home.path()).args(["--mount", "sh", "-ec", script, "sh"]).arg(binary::path()).args([
        "init",
        "--dry-run",
        "-n",
        &plane.namespace,
    ]);
    binary::run(&mut command).ok().says("in-cluster");
}

#[test]
fn old_certificates_pinned_servers_and_expiring_plugins_work() {
    let plane = Plane::in_namespace(on_new());
    let (plain, pki) = (original(&plane), plane.host.kubeconfig.with_file_name("pki"));
    let encoded = |path: std::path::PathBuf| json!(BASE64_STANDARD.encode(fs::read(path).unwrap()));
    let changed = |pointer: &str, value: Value| {
        let mut config = plain.clone();
        *config.pointer_mut(pointer).unwrap() = value;
        list_with(&plane, &config, &[])
    };
    let authority = "/clusters/0/cluster/certificate-authority-data";
    changed(authority, encoded(pki.join("node.crt"))).ok();
    changed(authority, encoded(pki.join("admin.crt"))).exits(1).says("certificate");

    let openssl = |line: &str| binary::openssl(plane.home.path(), line);
    openssl("req -new -newkey rsa:2048 -nodes -subj /O=system:masters/CN=old -keyout old.key -out old.csr");
    let sign = format!("x509 -req -in old.csr -CA {0}/ca.crt -CAkey {0}/ca.key -set_serial 1", pki.display());
    openssl(&format!("{sign} -days 1 -out old.crt"));
    let (_, pem) = x509_parser::pem::parse_x509_pem(&fs::read(plane.file("old.crt")).unwrap()).unwrap();
    assert_eq!(pem.parse_x509().unwrap().version().0, 0, "this openssl makes no certificate of version 1");
    let user = json!({"client-certificate-data": encoded(plane.file("old.crt")), "client-key-data": encoded(plane.file("old.key"))});
    changed("/users/0/user", user).ok();

    // The plugin's certificate is one that the host refuses, until ctl has been refused once.
    openssl("req -x509 -key old.key -subj /CN=stranger -out stranger.crt");
    let text = |path: std::path::PathBuf| fs::read_to_string(path).unwrap();
    for (name, certificate, key) in [
        ("first", plane.file("stranger.crt"), plane.file("old.key")),
        ("later", pki.join("admin.crt"), pki.join("admin.key")),
    ] {
        let status = json!({"clientCertificateData": text(certificate), "clientKeyData": text(key)});
        let credential =
            json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status});
        fs::write(plane.file(name), credential.to_string()).unwrap();
    }
    let script = "echo >>runs; if [ $(wc -l <runs) -le 2 ]; then cat first; else cat later; fi";
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script], "interactiveMode": "Never"});
    changed("/users/0/user", json!({"exec": exec})).ok();
}
