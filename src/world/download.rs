//! Karmada's CRDs, from a file or a URL. A URL is fetched once, and then read from the user's cache.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::PathBuf,
    time::Duration,
};

use ureq::tls::{RootCerts, TlsConfig};

use crate::{
    event::{Event, Events},
    failure::{Failure, Reason},
    observed::sha256,
    render::crds::{self, Crds},
    spec::Version,
    world::files,
};

const ATTEMPTS: u32 = 4;

#[derive(Clone, Debug, Default)]
pub struct Wanted {
    /// `None` is the release's own.
    place: Option<String>,
    sha256: Option<String>,
    /// A file is read at once, so that a bad one needs no host.
    local: Option<Vec<u8>>,
}

fn is_url(place: &str) -> bool {
    place.starts_with("http://") || place.starts_with("https://")
}

/// A URL can carry a password, or a token in its query.
fn shown(place: &str) -> String {
    let url: Option<http::Uri> = place.parse().ok().filter(|_| is_url(place));
    let port = |url: &http::Uri| url.port().map(|port| format!(":{port}")).unwrap_or_default();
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
    pub fn new(place: Option<String>, sha256: Option<String>) -> Result<Self, Failure> {
        let mut wanted = Self { place, sha256, local: None };
        if let Some(path) = wanted.place.as_ref().filter(|place| !is_url(place)) {
            let unreadable = |error: io::Error| Failure::invalid(format!("--crds {path} cannot be read: {error}"));
            wanted.local = Some(wanted.verified(File::open(path).and_then(bounded).map_err(unreadable)?, path)?);
        }
        Ok(wanted)
    }

    pub fn is_named(&self) -> bool {
        self.place.is_some()
    }

    pub async fn get(&self, version: Version, events: &Events) -> Result<Vec<u8>, Failure> {
        if let Some(archive) = &self.local {
            return Ok(archive.clone());
        }
        let url = self.place.clone().unwrap_or_else(|| {
            format!("https://github.com/karmada-io/karmada/releases/download/v{version}/crds.tar.gz")
        });
        let cached = files::cache_folder().map(|folder| folder.join(format!("crds/{}.tar.gz", sha256(url.as_bytes()))));
        if let Some(archive) =
            cached.as_ref().and_then(|path| self.verified(File::open(path).and_then(bounded).ok()?, &url).ok())
        {
            return Ok(archive);
        }
        events(Event::Doing(format!("downloading {}", shown(&url))));
        let archive = self.verified(fetch(&url).await?, &url)?;
        let keep =
            |path: PathBuf| fs::create_dir_all(files::folder_of(&path)).and_then(|()| files::replace(&path, &archive));
        if let Some(Err(error)) = cached.map(keep) {
            events(Event::Detail(format!("the CRDs are not cached: {error}")));
        }
        Ok(archive)
    }

    fn verified(&self, archive: Vec<u8>, place: &str) -> Result<Vec<u8>, Failure> {
        let found = sha256(&archive);
        match &self.sha256 {
            Some(wanted) if !wanted.eq_ignore_ascii_case(&found) => {
                Err(Failure::invalid(format!("{} has the SHA-256 {found}, and not {wanted}", shown(place))))
            }
            _ => Crds::check(&archive, &shown(place)).map(|()| archive),
        }
    }
}

/// The proxy comes from `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.
async fn fetch(url: &str) -> Result<Vec<u8>, Failure> {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(crate::world::host::cryptography())
        .build();
    let agent: ureq::Agent = ureq::Agent::config_builder()
        .tls_config(tls)
        .timeout_connect(Some(Duration::from_secs(10)))
        .timeout_global(Some(Duration::from_secs(60)))
        .build()
        .into();
    let mut attempts = 0;
    loop {
        let (agent, target) = (agent.clone(), url.to_owned());
        let attempt = move || -> Result<Vec<u8>, ureq::Error> {
            Ok(bounded(agent.get(target).call()?.into_body().into_reader())?)
        };
        attempts += 1;
        match tokio::task::spawn_blocking(attempt).await.map_err(anyhow::Error::from)? {
            Ok(archive) => return Ok(archive),
            Err(error) if attempts == ATTEMPTS || matches!(error, ureq::Error::StatusCode(400..408 | 410)) => {
                let failure = Failure::new(Reason::Failed, format!("{} cannot be downloaded: {error}", shown(url)));
                return Err(failure.hint("fetch it another way, and name the file with --crds"));
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(250) * attempts * attempts).await,
        }
    }
}

fn bounded(source: impl Read) -> io::Result<Vec<u8>> {
    files::read_bounded(source, crds::LARGEST)
}
