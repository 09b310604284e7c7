//! Writes a backup beside its place, and moves it there only once it is whole and verified.

use std::{
    fs::File,
    io::{self, Seek},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use tempfile::{NamedTempFile, TempPath};
use tokio::io::{AsyncWriteExt, BufWriter};

use super::{CONTENTS, Checksum, SNAPSHOT, SUMS, sums};
use crate::{
    failure::{Failure, Reason},
    files,
    state::Contents,
};

const BLOCK: u64 = 512;

#[derive(Clone, Debug)]
pub enum Sink {
    New(PathBuf),
    Replacing(PathBuf),
    Stdout,
}

impl Sink {
    pub fn name(&self) -> String {
        self.path().map_or_else(|| "-".into(), |path| path.display().to_string())
    }

    fn path(&self) -> Option<&Path> {
        match self {
            Self::New(path) | Self::Replacing(path) => Some(path),
            Self::Stdout => None,
        }
    }

    fn folder(&self) -> PathBuf {
        self.path().map_or_else(std::env::temp_dir, files::folder_of)
    }

    /// Has mode 0600.
    fn scratch(&self) -> Result<NamedTempFile, Failure> {
        tempfile::Builder::new()
            .prefix(".ctl-backup-")
            .tempfile_in(self.folder())
            .map_err(|error| self.failed(&error.kind().into()))
    }

    /// Finds out now what would otherwise show only after the work.
    pub fn check(&self) -> Result<(), Failure> {
        match self {
            Self::New(path) | Self::Replacing(path) if path.exists() && !path.is_file() => {
                Err(Failure::invalid(format!("{} is not a plain file; name one", path.display())))
            }
            Self::New(path) if path.symlink_metadata().is_ok() => {
                Err(Failure::refused(format!("{} exists already", path.display()))
                    .hint("choose another name, or add --overwrite"))
            }
            _ => self.scratch().map(drop).map_err(|failure| Failure { reason: Reason::InvalidInput, ..failure }),
        }
    }

    fn failed(&self, error: &io::Error) -> Failure {
        Failure::new(Reason::Failed, format!("the backup cannot be written to {}: {error}", self.name()))
    }
}

pub struct Writer {
    sink: Sink,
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
    let mut header: tar::Header = tar::Header::new_gnu();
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
    pub async fn begin(sink: &Sink, contents: &Contents, size: u64) -> Result<Self> {
        let (file, scratch): (File, TempPath) = sink.scratch()?.into_parts();
        let mut writer: Self = Self {
            sink: sink.clone(),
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
        self.file.write_all(bytes).await.map_err(|error| self.sink.failed(&error))
    }

    pub async fn push(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.checksum.update(bytes);
        self.write(bytes).await
    }

    pub async fn finish(mut self) -> Result<()> {
        let snapshot: String = std::mem::replace(&mut self.checksum, Checksum::new(0))
            .finish()
            .context("the snapshot did not arrive whole")?;
        let sums: Vec<u8> = entry(SUMS, sums(&self.contents, &snapshot).as_bytes(), self.time)?;
        self.write(&[padding(self.size), sums, vec![0; 2 * BLOCK as usize]].concat()).await?;
        self.file.flush().await.map_err(|error| self.sink.failed(&error))?;
        let (file, scratch, sink): (File, TempPath, Sink) =
            (self.file.into_inner().into_std().await, self.scratch, self.sink);
        Ok(tokio::task::spawn_blocking(move || deliver(file, scratch, &sink).map_err(|error| sink.failed(&error)))
            .await??)
    }
}

fn deliver(mut file: File, scratch: TempPath, sink: &Sink) -> io::Result<()> {
    match sink {
        Sink::Stdout => {
            drop(scratch);
            file.rewind()?;
            return crate::ui::pour(&mut file);
        }
        Sink::New(path) => file.sync_all().and_then(|()| Ok(scratch.persist_noclobber(path)?))?,
        Sink::Replacing(path) => file.sync_all().and_then(|()| Ok(scratch.persist(path)?))?,
    }
    // The name must last too, before the plane is deleted on the strength of it.
    File::open(sink.folder())?.sync_all()
}
