//! Karmada's CRDs, from a file or a URL. A URL is fetched once, and then read from the user's cache.

use std::{
    env,
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use ring::digest::{SHA256, digest};
use ureq::tls::{RootCerts, TlsConfig};

use crate::{
    event::{Event, Events},
    failure::{Failure, Reason},
    render::crds::{self, Crds},
    spec::Version,
};

const ATTEMPTS: u32 = 4;

#[derive(Clone, Debug, Default)]
pub struct Wanted {
    /// `None` is the release's own.
    pub place: Option<String>,
    pub sha256: Option<String>,
}

fn is_url(place: &str) -> bool {
    place.starts_with("http://") || place.starts_with("https://")
}

fn bounded(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes: Vec<u8> = Vec::new();
    source.take(crds::LARGEST + 1).read_to_end(&mut bytes).map(|_| bytes)
}

/// A URL can carry a password, or a token in its query.
fn shown(place: &str) -> String {
    let url: Option<http::Uri> = place.parse().ok().filter(|_| is_url(place));
    let port = |url: &http::Uri| -> String { url.port().map(|port| format!(":{port}")).unwrap_or_default() };
    url.map_or_else(
        || place.to_owned(),
        |url| {
            format!(
                "{}://{}{}{}",
                url.scheme_str().unwrap_or_default(),
                url.host().unwrap_or_default(),
                port(&url),
                url.path()
            )
        },
    )
}

impl Wanted {
    /// The archive, if it is a local file.
    pub fn local(&self) -> Result<Option<Vec<u8>>, Failure> {
        let Some(path) = self.place.as_ref().filter(|place| !is_url(place)) else { return Ok(None) };
        let archive: Vec<u8> = File::open(path)
            .and_then(bounded)
            .map_err(|error| Failure::invalid(format!("--crds {path} cannot be read: {error}")))?;
        self.verified(archive, path).map(Some)
    }

    pub async fn get(&self, version: Version, events: &Events) -> Result<Vec<u8>, Failure> {
        if let Some(archive) = self.local()? {
            return Ok(archive);
        }
        let url: String = self.place.clone().unwrap_or_else(|| {
            format!("https://github.com/karmada-io/karmada/releases/download/v{version}/crds.tar.gz")
        });
        let cached: Option<PathBuf> = cache_folder()
            .map(|folder| folder.join(format!("{}.tar.gz", hex::encode(digest(&SHA256, url.as_bytes())))));
        if let Some(archive) =
            cached.as_ref().and_then(|path| self.verified(File::open(path).and_then(bounded).ok()?, &url).ok())
        {
            return Ok(archive);
        }
        events(Event::Doing(format!("downloading {}", shown(&url))));
        let archive: Vec<u8> = self.verified(fetch(&url).await?, &url)?;
        if let Some(Err(error)) = cached.map(|path| keep(&path, &archive)) {
            events(Event::Detail(format!("the CRDs are not cached: {error}")));
        }
        Ok(archive)
    }

    fn verified(&self, archive: Vec<u8>, place: &str) -> Result<Vec<u8>, Failure> {
        let found: String = hex::encode(digest(&SHA256, &archive));
        match &self.sha256 {
            Some(wanted) if !wanted.eq_ignore_ascii_case(&found) => {
                Err(Failure::invalid(format!("{} has the SHA-256 {found}, and not {wanted}", shown(place))))
            }
            _ => Crds::check(&archive, &shown(place)).map(|()| archive),
        }
    }
}

fn cache_folder() -> Option<PathBuf> {
    let chosen: Option<PathBuf> = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(chosen.or(env::home_dir().map(|home| home.join(".cache")))?.join("ctl/crds"))
}

fn keep(path: &Path, archive: &[u8]) -> io::Result<()> {
    let folder: &Path = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut file: tempfile::NamedTempFile = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(archive)?;
    Ok(file.persist(path).map(drop)?)
}

/// The proxy comes from `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.
async fn fetch(url: &str) -> Result<Vec<u8>, Failure> {
    let tls: TlsConfig = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(crate::host::cryptography())
        .build();
    let agent: ureq::Agent = ureq::Agent::config_builder()
        .tls_config(tls)
        .timeout_connect(Some(Duration::from_secs(10)))
        .timeout_global(Some(Duration::from_secs(60)))
        .build()
        .into();
    let mut attempts: u32 = 0;
    loop {
        let (agent, target): (ureq::Agent, String) = (agent.clone(), url.to_owned());
        let attempt = move || -> Result<Vec<u8>, ureq::Error> {
            Ok(bounded(agent.get(target).call()?.into_body().into_reader())?)
        };
        attempts += 1;
        match tokio::task::spawn_blocking(attempt).await.map_err(anyhow::Error::from)? {
            Ok(archive) => return Ok(archive),
            Err(error) if attempts == ATTEMPTS || matches!(error, ureq::Error::StatusCode(400..408 | 410)) => {
                let failure: Failure =
                    Failure::new(Reason::Failed, format!("{} cannot be downloaded: {error}", shown(url)));
                return Err(failure.hint("fetch it another way, and name the file with --crds"));
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(250) * attempts * attempts).await,
        }
    }
}
