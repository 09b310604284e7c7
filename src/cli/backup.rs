use std::path::{Path, PathBuf};

use clap::Args;
use indicatif::HumanBytes;
use serde_json::json;

use super::Session;
use crate::{
    failure::Failure,
    format::Destination,
    observed::Depth,
    report::SuccessReason,
    spec::{Spec, Storage},
    ui::{Outcome, Page},
    world::{archive, backup},
};

/// Write the data, the keys and the settings to one file
#[derive(Args)]
#[command(after_help = "Examples:
  ctl backup plane.tar
  ctl backup - | gpg --encrypt --recipient ops > plane.tar.gpg")]
pub struct Arguments {
    /// It holds the plane's keys, and gets mode 0600; `-` is stdout
    file: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    overwrite: bool,
}

pub fn destination(session: &Session, path: &Path, overwrite: bool) -> Result<Destination, Failure> {
    let whole = || std::path::absolute(path).map_err(|error| Failure::invalid(format!("{}: {error}", path.display())));
    match overwrite {
        _ if path == "-" => session.ui.take_stdout().map(|()| Destination::Stdout),
        true => whole().map(Destination::Replacing),
        false => whole().map(Destination::New),
    }
}

impl Arguments {
    pub async fn run(self, session: &Session) -> Result<Outcome, Failure> {
        let to = destination(session, &self.file, self.overwrite)?;
        archive::check(&to)?;
        let (observer, seen) = session.plane(Depth::Plane).await?;
        if seen.spec().is_some_and(|spec| spec.storage() == Storage::External) {
            return Err(Failure::refused("the plane uses an external etcd").hint("back that up with its own tools"));
        }
        if seen.etcd.reports.is_empty() || seen.record.is_none() {
            return Err(super::connect::unreachable("no etcd member answers", &seen));
        }
        if seen.etcd.member_list.is_none() {
            session.warn("etcd has no quorum, so the backup is of one member, and may lack the last writes");
        }
        seen.spec().and_then(Spec::missing_from_backups).into_iter().for_each(|warning| session.warn(warning));
        let size = backup::back_up(&observer, &seen, &to).await?;
        let page = Page::new(format!(
            "The plane in {} is backed up to {} ({}, verified).",
            seen.scope.namespace,
            to.name(),
            HumanBytes(size)
        ));
        Ok(Outcome::report(
            SuccessReason::BackedUp,
            json!({"namespace": seen.scope.namespace, "backup": to.name(), "snapshotBytes": size}),
            page,
        ))
    }
}
