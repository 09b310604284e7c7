//! The backups that a change of version takes by itself.

use std::{fs, io, os::unix::fs::DirBuilderExt, path::PathBuf};

use crate::{failure::Failure, format::BackupDir};

const KEPT: usize = 3;

pub fn prepare(dir: &BackupDir) -> Result<(), Failure> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&dir.folder).map_err(|error| {
        Failure::refused(format!("the backup folder {} cannot be made: {error}", dir.folder.display()))
            .hint("name another with --backup-dir, or add --skip-backup")
    })
}

/// Oldest first.
pub fn backups_in(dir: &BackupDir) -> Vec<PathBuf> {
    let timed = |entry: fs::DirEntry| Some((dir.time_of(entry.file_name().to_str()?)?.to_owned(), entry.path()));
    let mut files: Vec<_> = fs::read_dir(&dir.folder).into_iter().flatten().flatten().filter_map(timed).collect();
    files.sort();
    files.into_iter().map(|(_, path)| path).collect()
}

pub fn keep_the_last_few(dir: &BackupDir) -> io::Result<()> {
    backups_in(dir).iter().rev().skip(KEPT).try_for_each(fs::remove_file)
}
