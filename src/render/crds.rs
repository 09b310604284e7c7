//! Karmada's `crds.tar.gz`. It is only ever read in memory, and within limits.

use std::{
    io::Read,
    path::{Component, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use flate2::read::GzDecoder;
use serde_json::Value;

use crate::{failure::Failure, spec::file};

/// It is stored beside the keys, in a Secret, along with the one before it.
pub const LARGEST: u64 = 320 << 10;
const LARGEST_UNPACKED: u64 = 16 << 20;

/// The texts of the CRDs and of their patches. Parsed all at once they would take ten times the memory.
pub struct Crds {
    bases: Vec<(PathBuf, String)>,
    patches: Vec<(PathBuf, String)>,
}

impl Crds {
    pub fn unpack(archive: &[u8]) -> Result<Self> {
        ensure!(archive.len() as u64 <= LARGEST, "it is larger than {} KiB", LARGEST >> 10);
        let mut crds = Self { bases: Vec::new(), patches: Vec::new() };
        let mut tar = tar::Archive::new(GzDecoder::new(archive).take(2 * LARGEST_UNPACKED));
        let mut unpacked: u64 = 0;
        for entry in tar.entries()? {
            let mut entry = entry.context("it is not a tar.gz archive")?;
            let (path, kind): (PathBuf, tar::EntryType) = (
                entry.path()?.components().filter(|part| *part != Component::CurDir).collect(),
                entry.header().entry_type(),
            );
            if kind.is_pax_global_extensions() || (kind.is_dir() && path.as_os_str().is_empty()) {
                continue;
            }
            ensure!(
                path.starts_with("crds") && path.components().all(|part| matches!(part, Component::Normal(_))),
                "{} is outside crds/",
                path.display()
            );
            ensure!(kind.is_file() || kind.is_dir(), "{} is a link or a device, and not a file", path.display());
            unpacked = unpacked.saturating_add(entry.size()).saturating_add(512);
            ensure!(unpacked <= LARGEST_UNPACKED, "it unpacks to more than {} MiB", LARGEST_UNPACKED >> 20);
            let is_manifest = path.extension().is_some_and(|end| end == "yaml")
                && path.file_name().is_some_and(|name| !name.to_string_lossy().starts_with('.'));
            let texts = match is_manifest {
                true if path.starts_with("crds/bases") => &mut crds.bases,
                true if path.starts_with("crds/patches") => &mut crds.patches,
                _ => continue,
            };
            let mut text = String::new();
            entry.read_to_string(&mut text).with_context(|| format!("{} cannot be read", path.display()))?;
            texts.push((path, text));
        }
        ensure!(!crds.bases.is_empty(), "it has no CRDs under crds/bases/");
        Ok(crds)
    }

    /// Refuses an archive that could not be installed. `source` names it.
    pub fn check(archive: &[u8], source: &str) -> Result<(), Failure> {
        let checked = Self::unpack(archive)
            .and_then(|crds| crds.objects("namespace", "bundle")?.try_for_each(|object| object.map(drop)));
        checked.map_err(|error| {
            Failure::invalid(format!("{source} cannot be used for Karmada's CRDs: {error:#}"))
                .hint("give --crds the crds.tar.gz of a Karmada release")
        })
    }

    /// Each CRD with its patch, which points it to the webhook in `namespace`. `bundle` is the trust, in base64.
    pub fn objects(&self, namespace: &str, bundle: &str) -> Result<impl Iterator<Item = Result<Value>>> {
        let fill = |text: &str| {
            text.replace("{{name}}", "karmada-webhook")
                .replace("{{namespace}}", namespace)
                .replace("{{caBundle}}", bundle)
        };
        let patches: Vec<Value> =
            self.patches.iter().map(|(path, text)| parse(path, &fill(text))).collect::<Result<_>>()?;
        Ok(self.bases.iter().map(move |(path, text)| {
            let mut crd = parse(path, text)?;
            let name = crd["metadata"]["name"].clone();
            patches
                .iter()
                .filter(|patch| patch["metadata"]["name"] == name)
                .for_each(|patch| json_patch::merge(&mut crd, patch));
            Ok(crd)
        }))
    }
}

/// Whatever this lets through is applied with an administrator's rights.
fn parse(path: &std::path::Path, text: &str) -> Result<Value> {
    file::check_depth(text, file::DEEPEST_READABLE).map_err(|problem| anyhow!("{}: {problem}", path.display()))?;
    let object: Value = serde_yaml::from_str(text).with_context(|| format!("{} is not YAML", path.display()))?;
    let is_name = |name: &str| name.split('.').all(crate::spec::validate::is_dns_label);
    if object["apiVersion"] != "apiextensions.k8s.io/v1"
        || object["kind"] != "CustomResourceDefinition"
        || !object["metadata"]["name"].as_str().is_some_and(is_name)
    {
        bail!("{} is not a CustomResourceDefinition", path.display());
    }
    Ok(object)
}
