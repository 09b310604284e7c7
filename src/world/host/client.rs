//! A client for a Kubernetes API. kube's own refuses two things that kubectl takes: a client certificate of
//! X.509 version 1, as MicroK8s issues, and a server's own certificate in place of an authority.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, Uri, header};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{
        self,
        connect::{Connect, HttpConnector, proxy},
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::{Client, Config, client::ConfigExt};
use tokio_rustls::rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    sign::{CertifiedKey, SingleCertAndKey},
};

use super::cryptography;

/// Runs the credential plugin, if there is one.
pub fn connect(config: &Config) -> Result<Client> {
    let mut config = config.clone();
    config.headers.push((header::USER_AGENT, HeaderValue::from_static(concat!("ctl/", env!("CARGO_PKG_VERSION")))));
    let tls = tls(&config)?;
    let https = || HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
    let to_server = match &config.tls_server_name {
        Some(name) => https().with_server_name_resolver(FixedServerNameResolver::new(name.clone().try_into()?)),
        None => https(),
    };
    let (to_server, mut tcp) = (to_server.enable_http1(), HttpConnector::new());
    tcp.enforce_http(false);
    tcp.set_connect_timeout(config.connect_timeout);
    let Some(url) = config.proxy_url.clone() else { return stack(to_server.wrap_connector(tcp), &config) };
    match url.scheme_str() {
        Some("socks5" | "socks5h") => stack(to_server.wrap_connector(proxy::SocksV5::new(url, tcp)), &config),
        Some("http" | "https") => {
            let tunnel = proxy::Tunnel::new(url.clone(), https().enable_http1().wrap_connector(tcp));
            stack(
                to_server.wrap_connector(credentials(&url).into_iter().fold(tunnel, proxy::Tunnel::with_auth)),
                &config,
            )
        }
        _ => bail!("its proxy is neither HTTP, HTTPS nor SOCKS5"),
    }
}

fn credentials(proxy: &Uri) -> Option<HeaderValue> {
    let (user, _) = proxy.authority()?.as_str().rsplit_once('@')?;
    let plain = Vec::from_iter(percent_encoding::percent_decode_str(user));
    format!("Basic {}", BASE64_STANDARD.encode(plain)).parse().ok()
}

fn stack(connector: impl Connect + Clone + Send + Sync + 'static, config: &Config) -> Result<Client> {
    let service = tower::ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(tower::BoxError::from)
        .service(legacy::Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector));
    Ok(Client::new(service, &config.default_namespace))
}

fn tls(config: &Config) -> Result<ClientConfig> {
    let mut anonymous = config.clone();
    let user = &mut anonymous.auth_info;
    let read = |data: Option<&str>, path: Option<String>| -> Result<Option<Vec<u8>>> {
        Ok(match (data.filter(|data| !data.is_empty()), path) {
            (Some(data), _) => Some(
                BASE64_STANDARD
                    .decode(data.replace(char::is_whitespace, ""))
                    .ok()
                    .context("its client certificate or key is not base64")?,
            ),
            (None, path) => path.map(|path| std::fs::read(&path).with_context(|| path.clone())).transpose()?,
        })
    };
    let chain = read(user.client_certificate_data.take().as_deref(), user.client_certificate.take())?;
    let key = user.client_key_data.take();
    let key = read(key.as_ref().map(secrecy::ExposeSecret::expose_secret), user.client_key.take())?;
    let mut tls = anonymous.rustls_client_config()?;
    // A credential plugin's certificate wins.
    if let Some(chain) = chain.filter(|_| !tls.client_auth_cert_resolver.has_certs()) {
        let key = PrivateKeyDer::from_pem_slice(&key.unwrap_or_default())
            .ok()
            .context("its client certificate has no private key in PEM")?;
        let chain: Vec<_> = CertificateDer::pem_slice_iter(&chain).flatten().collect();
        anyhow::ensure!(!chain.is_empty(), "its client certificate is not in PEM");
        // Unlike the usual way, this does not parse the certificate.
        let pair = CertifiedKey::new(chain, cryptography().key_provider.load_private_key(key)?);
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(pair));
    }
    if let Some(trusted) =
        config.root_cert.clone().filter(|trusted| !config.accept_invalid_certs && !trusted.is_empty())
    {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().map(|der| CertificateDer::from(&der[..])));
        let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), cryptography()).build()?;
        tls.dangerous().set_certificate_verifier(Arc::new(Verifier { trusted, chains }));
    }
    Ok(tls)
}

/// As in Go, a certificate that is itself among the trusted ones needs no chain. Its name and its dates still count.
#[derive(Debug)]
struct Verifier {
    trusted: Vec<Vec<u8>>,
    chains: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.trusted.iter().any(|trusted| **trusted == **leaf) {
            return self.chains.verify_server_cert(leaf, intermediates, name, ocsp, now);
        }
        verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
        match x509_parser::parse_x509_certificate(leaf).is_ok_and(|(_, parsed)| parsed.validity().is_valid()) {
            true => Ok(ServerCertVerified::assertion()),
            false => Err(CertificateError::Expired.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
