//! Stands on loopback between `ctl` and a real host, and passes each request on unless a test says otherwise.

use std::{
    fs,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::oneshot,
};
use tokio_rustls::{
    TlsConnector,
    rustls::{
        self,
        pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    },
};

use super::Plane;

pub struct Request {
    pub method: String,
    pub path: String,
    pub body: String,
}

impl Request {
    /// Renewals of the lock are left out, because their number depends on the clock.
    pub fn is_write(&self) -> bool {
        let stores_nothing = self.path.contains("dryRun") || self.path.contains("authorization.k8s.io");
        self.method != "GET" && !stores_nothing && !(self.method == "PUT" && self.path.contains("/leases/"))
    }

    pub fn is_stream(&self) -> bool {
        ["watch=true", "/portforward", "/exec"].iter().any(|part| self.path.contains(part))
    }
}

pub enum Treatment {
    Pass,
    Answer(u16),
    Reset,
    /// The host gets the request. Once it answers this runs, and the client gets nothing.
    LoseReply(Box<dyn FnOnce() + Send>),
    CutAfter(Duration),
    Silence,
    /// In the request's body, by text of the same length.
    Replace(&'static str, &'static str),
    /// Changes the object that is sent, as a webhook would.
    Mutate(fn(&mut serde_json::Value)),
    /// 429, with so many seconds to wait.
    Throttle(u64),
}

type Decide = Arc<Mutex<dyn FnMut(&Request) -> Treatment + Send>>;

pub struct Proxy {
    pub kubeconfig: PathBuf,
    _stop: oneshot::Sender<()>,
}

#[expect(deprecated, reason = "the tests use the library that ctl is built with")]
fn upstream(plane: &Plane) -> (String, TlsConnector) {
    let config: serde_json::Value = serde_yaml::from_slice(&fs::read(&plane.host.kubeconfig).unwrap()).unwrap();
    let pem = |pointer: &str| BASE64_STANDARD.decode(config.pointer(pointer).unwrap().as_str().unwrap()).unwrap();
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(&pem("/clusters/0/cluster/certificate-authority-data")).unwrap()).unwrap();
    let certificate = CertificateDer::from_pem_slice(&pem("/users/0/user/client-certificate-data")).unwrap();
    let key = PrivateKeyDer::from_pem_slice(&pem("/users/0/user/client-key-data")).unwrap();
    let tls = rustls::ClientConfig::builder()
        .with_root_certificates(roots)
        .with_client_auth_cert(vec![certificate], key)
        .unwrap();
    (config["clusters"][0]["cluster"]["server"].as_str().unwrap().replace("https://", ""), Arc::new(tls).into())
}

impl Proxy {
    pub fn start(plane: &Plane, decide: impl FnMut(&Request) -> Treatment + Send + 'static) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap();
        let kubeconfig = plane.file(&format!("proxy-{}.json", address.port()));
        let context = json!({"name": "proxy", "context": {"cluster": "proxy"}});
        let cluster = json!({"name": "proxy", "cluster": {"server": format!("http://{address}")}});
        fs::write(
            &kubeconfig,
            json!({"current-context": "proxy", "contexts": [context], "clusters": [cluster]}).to_string(),
        )
        .unwrap();
        let ((server, tls), decide): (_, Decide) = (upstream(plane), Arc::new(Mutex::new(decide)));
        let (stop, stopped) = oneshot::channel();
        let accept = async move {
            let listener = TcpListener::from_std(listener).unwrap();
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, server.clone(), tls.clone(), decide.clone()));
            }
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        std::thread::spawn(move || {
            runtime.block_on(async {
                tokio::select! { () = accept => {}, _ = stopped => {} }
            })
        });
        Self { kubeconfig, _stop: stop }
    }

    pub fn command(&self, plane: &Plane, line: &str) -> std::process::Command {
        let mut command = plane.command(line);
        command.env("KUBECONFIG", &self.kubeconfig);
        command
    }
}

/// One request for each connection, so that a reply ends where its connection does.
async fn relay(client: TcpStream, server: String, tls: TlsConnector, decide: Decide) -> std::io::Result<()> {
    client.set_nodelay(true)?;
    let (mut client, mut head) = (BufReader::new(client), String::new());
    while !head.ends_with("\r\n\r\n") {
        if client.read_line(&mut head).await? == 0 {
            return Ok(());
        }
    }
    let header = |name: &str| {
        head.lines().find_map(|line| line.to_lowercase().strip_prefix(name).map(|value| value.trim().to_owned()))
    };
    let is_upgrade = header("upgrade:").is_some();
    let mut body = vec![0; header("content-length:").map_or(0, |length| length.parse().unwrap())];
    client.read_exact(&mut body).await?;
    let mut parts = head.split(' ').map(str::to_owned);
    let (method, path) = (parts.next().unwrap(), parts.next().unwrap());
    let treatment = decide.lock().unwrap()(&Request { method, path, body: String::from_utf8_lossy(&body).into() });
    match treatment {
        Treatment::Reset => return client.get_ref().set_zero_linger(),
        Treatment::Silence => return std::future::pending().await,
        Treatment::Answer(code) => {
            return client
                .write_all(
                    format!("HTTP/1.1 {code} Injected\r\ncontent-length: 0\r\nconnection: close\r\n\r\n").as_bytes(),
                )
                .await;
        }
        Treatment::Throttle(seconds) => {
            let answer = format!(
                "HTTP/1.1 429 Injected\r\nretry-after: {seconds}\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"
            );
            return client.write_all(answer.as_bytes()).await;
        }
        Treatment::Mutate(change) => {
            let (length, mut object) = (body.len(), serde_json::from_slice(&body).unwrap());
            change(&mut object);
            body = object.to_string().into();
            head = head.replace(&format!("content-length: {length}"), &format!("content-length: {}", body.len()));
        }
        Treatment::Replace(from, to) => body = String::from_utf8(body).unwrap().replace(from, to).into(),
        _ => {}
    }
    let stream = TcpStream::connect(&server).await?;
    stream.set_nodelay(true)?;
    let mut host = tls.connect(ServerName::from(stream.peer_addr()?.ip()), stream).await?;
    let head = if is_upgrade { head } else { head.replacen("\r\n", "\r\nconnection: close\r\n", 1) };
    host.write_all(&[head.as_bytes(), &body].concat()).await?;
    match treatment {
        Treatment::LoseReply(then) => host.read_u8().await.map(|_| then()),
        Treatment::CutAfter(time) => {
            tokio::time::timeout(time, tokio::io::copy_bidirectional(&mut client, &mut host)).await?.map(drop)
        }
        _ => tokio::io::copy_bidirectional(&mut client, &mut host).await.map(drop),
    }
}
