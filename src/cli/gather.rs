//! Puts together what a command asks for from its flags, its files and the environment.

use std::{
    env,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use super::{Session, karmadactl, options, settings::Settings};
use crate::{
    failure::Failure,
    format::{Authority, Keys},
    operation,
    spec::{
        Version, file,
        layer::{Layer, Request},
    },
    world::{download::Wanted, files},
};

pub struct Gathered {
    pub settings: operation::Settings,
    pub crds: Wanted,
}

fn read_text(path: &Path) -> Result<String, String> {
    let source: Box<dyn Read> = if path == "-" {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path).map_err(|error| error.to_string())?)
    };
    file::decode(&files::read_bounded(source, file::LARGEST).map_err(|error| error.to_string())?)
}

pub fn environment() -> Result<Layer, Failure> {
    let given = |name: &str| -> Option<String> { env::var(name).ok().filter(|value| !value.is_empty()) };
    let mut layer = Layer::default();
    for (name, path) in [("CTL_KUBERNETES_VERSION", "kubernetesVersion"), ("CTL_ETCD_VERSION", "etcd.version")] {
        layer.set(
            path,
            given(name)
                .map(|text| text.parse::<Version>())
                .transpose()
                .map_err(|problem| Failure::invalid(format!("{name}: {problem}")))?,
        );
    }
    layer.set("images.registry", given("CTL_IMAGE_REGISTRY"));
    Ok(layer)
}

impl Settings {
    pub fn gather(&self, session: &Session) -> Result<Gathered, Failure> {
        let mut request = Request { environment: environment()?, flags: self.flags(), ..Request::default() };
        self.karmadactl.lay_into(&mut request.flags, session)?;
        if let Some(path) = &self.config {
            let unusable = |problem: String| Failure::invalid(format!("{}: {problem}", path.display()));
            request.file = read_text(path)
                .and_then(|text| {
                    if karmadactl::is_config(&text) {
                        karmadactl::read_config(&text, session)
                    } else {
                        file::parse(&text)
                    }
                })
                .map_err(unusable)?;
        }
        if let Some(text) = request.file.take_text("metadata.namespace") {
            let namespace =
                options::namespace(&text).map_err(|why| Failure::invalid(format!("metadata.namespace: {why}")))?;
            let named = session.options.borrow_mut().namespace.get_or_insert(namespace.clone()).clone();
            if named != namespace {
                return Err(Failure::invalid(format!("the file is for namespace {namespace}, and -n names {named}"))
                    .hint("leave one of them out"));
            }
        }
        let beside_file = self.config.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
        let supplied = supplied(&mut request, beside_file)?;
        for (layer, folder) in [(&mut request.file, beside_file), (&mut request.flags, Path::new(""))] {
            for setting in ["oidc.ca", "audit.policy"] {
                let Some(path) = layer.take_text(&format!("{setting}File")).map(|path| folder.join(path)) else {
                    continue;
                };
                let text =
                    read_text(&path).map_err(|problem| Failure::invalid(format!("{}: {problem}", path.display())))?;
                layer.set(setting, Some(text.replace("\r\n", "\n")));
            }
        }
        let mut take = |setting: &str| -> Option<String> {
            [request.flags.take_text(setting), request.file.take_text(setting)].into_iter().flatten().next()
        };
        let (place, sha256) = (take("karmada.crds"), take("karmada.crdsSha256"));
        request.check()?;
        let crds = Wanted::new(place, sha256)?;
        let settings = operation::Settings {
            request,
            supplied,
            names_crds: crds.is_named(),
            take_over: self.external_etcd_take_over,
            resume_controllers: self.resume_controllers,
            ..operation::Settings::default()
        };
        Ok(Gathered { settings, crds })
    }
}

/// Reads the certificates and keys that are named by path. Those in a file are relative to its folder.
pub(super) fn supplied(request: &mut Request, beside_file: &Path) -> Result<Keys, Failure> {
    let mut supplied = Keys::default();
    let (certificate, key) = (Authority::Plane.bundle_file(), Authority::Plane.key_file());
    for (setting, name) in [
        ("certificates.caCertFile", certificate.as_str()),
        ("certificates.caKeyFile", key.as_str()),
        ("etcd.external.caFile", Keys::EXTERNAL_TRUST),
        ("etcd.external.certFile", Keys::EXTERNAL_CERTIFICATE),
        ("etcd.external.keyFile", Keys::EXTERNAL_KEY),
    ] {
        let in_file = request.file.take_text(setting).map(|path| beside_file.join(path));
        if let Some(path) = request.flags.take_text(setting).map(PathBuf::from).or(in_file) {
            let text =
                read_text(&path)
                    .and_then(|text| {
                        if text.contains("-----BEGIN ") { Ok(text) } else { Err("it is not in PEM format".into()) }
                    })
                    .map_err(|problem| Failure::invalid(format!("{}: {problem}", path.display())))?;
            supplied.0.insert(name.to_owned(), text);
        }
    }
    if supplied.0.contains_key(&certificate) || supplied.0.contains_key(&key) {
        supplied.check_own_authority(jiff::Timestamp::now())?;
    }
    Ok(supplied)
}
