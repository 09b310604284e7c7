use std::path::{Path, PathBuf};

use clap::Args;
use indicatif::HumanBytes;
use serde_json::json;

use super::Session;
use crate::{
    archive::Sink,
    failure::Failure,
    report::Verdict,
    run::{Depth, snapshots},
    spec::Storage,
    ui::{Outcome, Page},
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

pub fn sink(session: &Session, path: &Path, overwrite: bool) -> Result<Sink, Failure> {
    let whole = || std::path::absolute(path).map_err(|error| Failure::invalid(format!("{}: {error}", path.display())));
    let sink: Sink = match overwrite {
        _ if path == "-" => session.ui.take_stdout().map(|()| Sink::Stdout)?,
        true => Sink::Replacing(whole()?),
        false => Sink::New(whole()?),
    };
    sink.check().map(|()| sink)
}

impl Arguments {
    pub async fn run(self, session: &Session) -> Result<Outcome, Failure> {
        let sink: Sink = sink(session, &self.file, self.overwrite)?;
        let (observer, seen) = session.plane(Depth::Plane).await?;
        if seen.spec().is_some_and(|spec| spec.storage() == Storage::External) {
            return Err(Failure::refused("the plane uses an external etcd").hint("back that up with its own tools"));
        }
        if seen.etcd.reports.is_empty() || seen.record.is_none() {
            return Err(Failure::refused("no etcd member of the plane answers").hint(seen.scope.see_status()));
        }
        if seen.etcd.roster.is_none() {
            session.warn("etcd has no quorum, so the backup is of one member, and may lack the last writes");
        }
        let size: u64 = snapshots::back_up(&observer, &seen, &sink).await?;
        let page: Page = Page::new(format!(
            "The plane in {} is backed up to {} ({}, verified).",
            seen.scope.namespace,
            sink.name(),
            HumanBytes(size)
        ));
        Ok(Outcome::report(
            Verdict::BackedUp,
            json!({"namespace": seen.scope.namespace, "backup": sink.name(), "snapshotBytes": size}),
            page,
        ))
    }
}
