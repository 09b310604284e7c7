//! Encryption at rest, rotation, access that can be revoked, OIDC, the audit log and network policies.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    process::Command,
};

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use serde_json::{Value, json};

use crate::{
    binary::{openssl, words},
    support::{Plane, Server, Store, Writer, eventually, examples, kill_after, on_new, testbed},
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

/// An issuer that is a folder of two files behind `openssl s_server`.
struct Issuer {
    url: String,
    _server: Server,
}

impl Issuer {
    fn start(plane: &Plane) -> Self {
        let address = Server::free_address(plane.host);
        let (url, folder) = (format!("https://{address}"), plane.home.path());
        openssl(
            folder,
            &format!(
                "req -x509 -newkey rsa:2048 -nodes -subj /CN=issuer -addext subjectAltName=IP:{} -keyout issuer.key -out issuer.crt",
                address.ip()
            ),
        );
        openssl(folder, "rsa -in issuer.key -noout -modulus -out modulus");
        let modulus =
            hex::decode(fs::read_to_string(plane.file("modulus")).unwrap().trim().trim_start_matches("Modulus="))
                .unwrap();
        let key = json!({"kty": "RSA", "alg": "RS256", "kid": "one", "n": BASE64_URL_SAFE_NO_PAD.encode(modulus), "e": "AQAB"});
        fs::create_dir_all(plane.file("site/.well-known")).unwrap();
        fs::write(plane.file("site/keys"), json!({"keys": [key]}).to_string()).unwrap();
        fs::write(
            plane.file("site/.well-known/openid-configuration"),
            json!({"issuer": url, "jwks_uri": format!("{url}/keys")}).to_string(),
        )
        .unwrap();
        let line = format!("openssl s_server -quiet -WWW -accept {address} -cert ../issuer.crt -key ../issuer.key");
        Self { url, _server: Server::start(plane.host, &plane.file("site"), &line) }
    }

    fn token(&self, plane: &Plane, audience: &str) -> String {
        let expires = jiff::Timestamp::now().as_second() + 3600;
        let claims = json!({"iss": self.url, "aud": audience, "sub": "1", "exp": expires, "email": "ada@example.com", "groups": ["system:masters"]});
        let signed = [json!({"alg": "RS256", "kid": "one"}), claims]
            .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
            .join(".");
        fs::write(plane.file("unsigned"), &signed).unwrap();
        openssl(plane.home.path(), "dgst -sha256 -sign issuer.key -out signature unsigned");
        format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(fs::read(plane.file("signature")).unwrap()))
    }
}

/// Switches on OIDC and the audit log, and logs in through a stand-in for the plugin.
pub fn log_in_and_be_audited(plane: &Plane) {
    let issuer = Issuer::start(plane);
    let line = examples::accept_oidc().replace("https://login.example.com", &issuer.url);
    plane.ctl(&format!("{line} --oidc-ca-file issuer.crt --audit --yes")).ok();
    plane.ctl(&examples::oidc_kubeconfig()).ok();
    assert!(!fs::read_to_string(plane.file("team.kubeconfig")).unwrap().contains("client-key"));
    let plugin = "#!/bin/sh\ncase \"$*\" in 'get-token --oidc-issuer-url='*'--oidc-client-id=planes'*) cat credential ;; *) exit 1 ;; esac\n";
    fs::write(plane.file("kubectl-oidc_login"), plugin).unwrap();
    fs::set_permissions(plane.file("kubectl-oidc_login"), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let log_in = |audience: &str| {
        let credential = json!({"apiVersion": "client.authentication.k8s.io/v1beta1", "kind": "ExecCredential", "status": {"token": issuer.token(plane, audience)}});
        fs::write(plane.file("credential"), credential.to_string()).unwrap();
        let mut kubectl = Command::new("kubectl");
        kubectl
            .env("PATH", format!("{}:{}", plane.home.path().display(), plane.host.path))
            .current_dir(plane.home.path());
        let output = kubectl.args(words("--kubeconfig team.kubeconfig auth whoami -o json")).output().unwrap();
        serde_json::from_slice::<Value>(&output.stdout).unwrap_or_default()["status"]["userInfo"].take()
    };
    eventually("the issuer to be known", || log_in("planes")["username"] == "ada@example.com");
    assert_eq!(log_in("planes")["groups"], json!(["oidc:system:masters", "system:authenticated"]));
    assert!(log_in("another").is_null());
    assert!(
        audit_events(plane)
            .iter()
            .any(|event| event["user"]["username"] == "ada@example.com" && event["level"] == "Metadata")
    );
}

fn audit_events(plane: &Plane) -> Vec<Value> {
    let log = plane.kubectl("logs --tail -1 -l 'app.kubernetes.io/component in (kube-apiserver,karmada-apiserver)'");
    log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

#[test]
#[ignore = "runs with --all"]
fn oidc_users_are_audited_and_changed_files_roll_their_component() {
    let plane = Plane::install(on_new(), "--port auto");
    plane.ctl("kubeconfig --oidc").exits(3).says("no OIDC issuer");
    log_in_and_be_audited(&plane);

    let policy = |level: &str| {
        format!(
            "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules:\n- {{level: {level}, resources: [{{resources: [configmaps]}}]}}\n"
        )
    };
    let (audit, pods) = (format!("{} --yes", examples::audit_with_policy()), || {
        plane.uids("pods -l app.kubernetes.io/component=kube-apiserver")
    });
    fs::write(plane.file("policy.yaml"), policy("Everything")).unwrap();
    plane.without_writes(&audit).exits(2).says("audit policy");
    fs::write(plane.file("policy.yaml"), policy("Request")).unwrap();
    plane.ctl(&audit).ok();
    plane.mark("audited");
    assert!(audit_events(&plane).iter().any(|event| event["requestObject"]["metadata"]["name"] == "audited"));
    plane.without_writes(&audit).ok();

    plane.kubectl("create configmap extra --from-literal a=1");
    plane.write_config("components: {apiserver: {extraMounts: [{mountPath: /extra, configMap: extra}]}}");
    plane.ctl("upgrade --config plane.yaml --no-oidc --no-audit --yes").ok();
    let before = pods();
    plane.kubectl("label configmap extra harmless=yes");
    plane.without_writes("upgrade --yes").ok();
    plane.kubectl("patch configmap extra -p '{\"data\": {\"a\": \"2\"}}'");
    plane.ctl("upgrade --yes").ok().says("because ConfigMap extra has changed");
    eventually("the old pod to go", || pods().keys().all(|pod| !before.contains_key(pod)));
    assert!(audit_events(&plane).is_empty());
    plane.without_writes("upgrade --yes").ok();
}

fn selects(selector: &Value, labels: &Value) -> bool {
    let mut expressions = selector["matchExpressions"].as_array().into_iter().flatten();
    selector["matchLabels"].as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value)
        && expressions.all(|rule| {
            rule["values"].as_array().unwrap().contains(&labels[rule["key"].as_str().unwrap()])
                == (rule["operator"] == "In")
        })
}

/// As Kubernetes defines it, for two pods of one namespace.
fn allows(policies: &Value, from: &Value, to: &Value, port: u64) -> bool {
    let specs = policies["items"].as_array().unwrap().iter().map(|policy| &policy["spec"]);
    let applying = Vec::from_iter(specs.filter(|spec| selects(&spec["podSelector"], to)));
    let admits = |rule: &Value| {
        rule["from"].as_array().unwrap().iter().any(|peer| selects(&peer["podSelector"], from))
            && rule["ports"].as_array().is_none_or(|ports| ports.iter().any(|entry| entry["port"] == port))
    };
    applying.is_empty() || applying.iter().flat_map(|spec| spec["ingress"].as_array().unwrap()).any(admits)
}

/// The testbed enforces no policy, so they are held against the connections that its node has seen during `work`.
/// Gives those, as components and a port.
pub fn assert_policies_allow(plane: &Plane, work: impl FnOnce() + Send) -> BTreeSet<String> {
    let (mut pods, mut seen) = (BTreeMap::new(), BTreeSet::new());
    std::thread::scope(|scope| {
        let work = scope.spawn(work);
        while !work.is_finished() {
            for pod in plane.get("pods")["items"].as_array().unwrap() {
                pods.extend(
                    pod["status"]["podIP"]
                        .as_str()
                        .map(|address| (address.to_owned(), pod["metadata"]["labels"].clone())),
                );
            }
            for line in testbed(&["exec", &plane.host.name, "cat", "/proc/net/nf_conntrack"]).lines() {
                // The reply's source is the pod behind a Service.
                let field = |name: &str| {
                    Vec::from_iter(line.split(' ').filter_map(|word| word.strip_prefix(name)).map(str::to_owned))
                };
                if let ([from, to], [_, port]) = (&field("src=")[..], &field("sport=")[..]) {
                    seen.insert((from.clone(), to.clone(), port.parse::<u64>().unwrap()));
                }
            }
            std::thread::sleep(std::time::Duration::from_millis(700));
        }
    });
    let (policies, component) = (plane.get("networkpolicies"), |labels: &Value| {
        labels["app.kubernetes.io/component"].as_str().unwrap().to_owned()
    });
    let mut connections = BTreeSet::new();
    for (from, to, port) in seen.iter().filter_map(|(from, to, port)| Some((pods.get(from)?, pods.get(to)?, *port))) {
        assert!(allows(&policies, from, to, port), "{from} may not reach {to} on {port}");
        assert!(component(to).ends_with("-apiserver") || !allows(&policies, &json!({}), to, port));
        connections.insert(format!("{} {} {port}", component(from), component(to)));
    }
    connections
}

#[test]
#[ignore = "runs with --all"]
fn network_policies_allow_every_connection_that_the_plane_makes() {
    let plane = Plane::in_namespace(on_new());
    let store = Store::of(&plane);
    let init = format!("init --etcd-replicas 3 --snapshot-schedule @yearly {}", store.flags());
    let connections = assert_policies_allow(&plane, || {
        plane.ctl(&init).ok();
        plane.ctl(&format!("{} --yes", examples::add_network_policy())).ok();
        plane.ctl("snapshots create").ok();
        plane.kubectl("create job now --from cronjob/snapshot");
        plane.kubectl("wait --for=condition=Complete job/now --timeout=180s");
        plane.ctl("restore --snapshot latest --yes").ok();
    });
    for made in [
        "etcd etcd 2380",
        "kube-apiserver etcd 2379",
        "helper etcd 2379",
        "snapshot etcd 2379",
        "kube-controller-manager kube-apiserver 6443",
    ] {
        assert!(connections.contains(made), "{made} is not among {connections:?}");
    }
    let labels = |component: &str| {
        plane.get(&format!("pods -l app.kubernetes.io/component={component}"))["items"][0]["metadata"]["labels"].clone()
    };
    let (policies, manager) = (plane.get("networkpolicies"), labels("kube-controller-manager"));
    assert!(!allows(&policies, &manager, &labels("etcd"), 2379) && !allows(&policies, &json!({}), &manager, 10257));
    plane.ctl("upgrade --no-network-policy --yes").ok();
    assert!(plane.uids("networkpolicies").is_empty());
    plane.ctl("upgrade --network-policy --yes").ok();
    plane.ctl("deinit --yes").ok();
    assert!(plane.uids("networkpolicies").is_empty());
}
