//! Small files on the user's machine.

use std::{
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use etcetera::{BaseStrategy, base_strategy::Xdg};
use tempfile::NamedTempFile;

pub fn cache_folder() -> Option<PathBuf> {
    Some(Xdg::new().ok()?.cache_dir().join("ctl"))
}

pub fn backup_folder() -> Option<PathBuf> {
    Some(Xdg::new().ok()?.state_dir()?.join("ctl/backups"))
}

/// The folder that `path` is in, also where it is a bare name.
pub fn folder_of(path: &Path) -> PathBuf {
    Path::new(".").join(path.parent().unwrap_or(path))
}

/// Reads one byte past `largest` at most, so that an endless source is refused quickly.
pub fn read_bounded(source: impl Read, largest: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(largest + 1).read_to_end(&mut bytes).map(|_| bytes)
}

/// A reader sees the old file or all of the new one, which has mode 0600.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // The full error would name the temporary file.
    let mut file = NamedTempFile::new_in(folder_of(path)).map_err(|error| error.kind())?;
    file.write_all(bytes)?;
    Ok(file.persist(path).map(drop)?)
}

pub fn write_to_stdout(source: &mut impl Read) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    io::copy(source, &mut stdout).and_then(|_| stdout.flush())
}
