//! Writes a backup beside its place, and moves it there only once it is whole and verified.

use std::{
    fs::File,
    io::{self, Seek},
    path::PathBuf,
};

use anyhow::{Context, Result};
use tempfile::{NamedTempFile, TempPath};
use tokio::io::{AsyncWriteExt, BufWriter};

use super::{CONTENTS, Checksum, SNAPSHOT, SUMS, sums};
use crate::{
    failure::{Failure, Reason},
    format::{Contents, Destination},
    world::files,
};

const BLOCK: u64 = 512;

fn folder(to: &Destination) -> PathBuf {
    to.path().map_or_else(std::env::temp_dir, files::folder_of)
}

/// Has mode 0600.
fn scratch(to: &Destination) -> Result<NamedTempFile, Failure> {
    tempfile::Builder::new()
        .prefix(".ctl-backup-")
        .tempfile_in(folder(to))
        .map_err(|error| failed(to, &error.kind().into()))
}

/// Finds out now what would otherwise show only after the work.
pub fn check(to: &Destination) -> Result<(), Failure> {
    match (to, to.path()) {
        (_, Some(path)) if path.exists() && !path.is_file() => {
            Err(Failure::invalid(format!("{} is not a plain file; name one", path.display())))
        }
        (Destination::New(path), _) if path.symlink_metadata().is_ok() => {
            Err(Failure::refused(format!("{} exists already", path.display()))
                .hint("choose another name, or add --overwrite"))
        }
        _ => scratch(to).map(drop).map_err(|failure| Failure { reason: Reason::InvalidInput, ..failure }),
    }
}

fn failed(to: &Destination, error: &io::Error) -> Failure {
    Failure::new(Reason::Failed, format!("the backup cannot be written to {}: {error}", to.name()))
}

pub struct Writer {
    to: Destination,
    file: BufWriter<tokio::fs::File>,
    scratch: TempPath,
    contents: Vec<u8>,
    time: u64,
    size: u64,
    checksum: Checksum,
}

fn padding(size: u64) -> Vec<u8> {
    vec![0; (size.next_multiple_of(BLOCK) - size) as usize]
}

fn header(name: &str, size: u64, time: u64) -> Result<Vec<u8>> {
    let mut header = tar::Header::new_gnu();
    header.set_path(name)?;
    header.set_size(size);
    header.set_mode(0o600);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(time);
    header.set_cksum();
    Ok(header.as_bytes().to_vec())
}

fn entry(name: &str, data: &[u8], time: u64) -> Result<Vec<u8>> {
    Ok([header(name, data.len() as u64, time)?, data.to_vec(), padding(data.len() as u64)].concat())
}

impl Writer {
    /// `size` is the snapshot's.
    pub async fn begin(to: &Destination, contents: &Contents, size: u64) -> Result<Self> {
        if let Destination::BeforeUpgrade(_, dir) = to {
            super::backup_dir::prepare(dir)?;
        }
        let (file, scratch) = scratch(to)?.into_parts();
        let mut writer = Self {
            to: to.clone(),
            file: BufWriter::with_capacity(256 << 10, file.into()),
            scratch,
            contents: serde_json::to_vec_pretty(contents)?,
            time: contents.taken.as_second().unsigned_abs(),
            size,
            checksum: Checksum::new(size),
        };
        writer
            .write(&[entry(CONTENTS, &writer.contents, writer.time)?, header(SNAPSHOT, size, writer.time)?].concat())
            .await?;
        Ok(writer)
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.file.write_all(bytes).await.map_err(|error| failed(&self.to, &error))
    }

    pub async fn push(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.checksum.update(bytes);
        self.write(bytes).await
    }

    /// Gives the snapshot's SHA-256.
    pub async fn finish(mut self) -> Result<String> {
        let snapshot = std::mem::replace(&mut self.checksum, Checksum::new(0))
            .finish()
            .context("the snapshot did not arrive whole")?;
        let sums = entry(SUMS, sums(&self.contents, &snapshot).as_bytes(), self.time)?;
        self.write(&[padding(self.size), sums, vec![0; 2 * BLOCK as usize]].concat()).await?;
        self.file.flush().await.map_err(|error| failed(&self.to, &error))?;
        let (file, scratch, to) = (self.file.into_inner().into_std().await, self.scratch, self.to);
        tokio::task::spawn_blocking(move || deliver(file, scratch, &to).map_err(|error| failed(&to, &error))).await??;
        Ok(snapshot)
    }
}

fn deliver(mut file: File, scratch: TempPath, to: &Destination) -> io::Result<()> {
    match to {
        Destination::Stdout => {
            drop(scratch);
            file.rewind()?;
            return files::write_to_stdout(&mut file);
        }
        Destination::New(path) | Destination::BeforeUpgrade(path, _) => {
            file.sync_all().and_then(|()| Ok(scratch.persist_noclobber(path)?))?
        }
        Destination::Replacing(path) => file.sync_all().and_then(|()| Ok(scratch.persist(path)?))?,
    }
    // The name must last too, before the plane is deleted on the strength of it.
    File::open(folder(to))?.sync_all()
}
