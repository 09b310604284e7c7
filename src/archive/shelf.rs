//! The backups that `upgrade` takes by itself.

use std::{
    fs, io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use jiff::Timestamp;

use super::Sink;
use crate::{failure::Failure, files, state::PlaneId};

const KEPT: usize = 3;

pub struct Shelf {
    folder: PathBuf,
    /// What the names of one plane's files start with.
    stem: String,
}

impl Shelf {
    pub fn new(folder: Option<&Path>, namespace: &str, id: &PlaneId) -> Result<Self, Failure> {
        let folder: PathBuf = folder
            .map(Path::to_owned)
            .or_else(|| Some(files::state_folder()?.join("backups")))
            .ok_or_else(|| Failure::invalid("there is no home folder for the backup; name one with --backup-dir"))?;
        Ok(Self { folder, stem: format!("{namespace}-{id}-before-upgrade-") })
    }

    pub fn next(&self, now: Timestamp) -> Sink {
        Sink::New(self.folder.join(format!("{}{}.tar", self.stem, now.strftime("%Y%m%dT%H%M%S%.3fZ"))))
    }

    pub fn prepare(&self) -> Result<(), Failure> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.folder).map_err(|error| {
            Failure::refused(format!("the backup folder {} cannot be made: {error}", self.folder.display()))
                .hint("name another with --backup-dir, or add --skip-backup")
        })
    }

    /// Oldest first.
    pub fn files(&self) -> Vec<PathBuf> {
        let is_own = |entry: &fs::DirEntry| {
            entry.file_name().to_str().is_some_and(|name| name.starts_with(&self.stem) && name.ends_with("Z.tar"))
        };
        let mut files: Vec<PathBuf> = fs::read_dir(&self.folder)
            .into_iter()
            .flatten()
            .flatten()
            .filter(is_own)
            .map(|entry| entry.path())
            .collect();
        files.sort();
        files
    }

    pub fn thin_out(&self) -> io::Result<()> {
        self.files().iter().rev().skip(KEPT).try_for_each(fs::remove_file)
    }
}
