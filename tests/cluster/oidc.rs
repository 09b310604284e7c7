//! OIDC, the audit log, and files that a component reads only at start.

use std::{fs, process::Command};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use crate::{
    binary::{openssl, words},
    support::{Plane, Server, eventually, examples, on_new},
};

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
