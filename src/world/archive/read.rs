//! Opens a backup, and verifies all of it before anything is done with it.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::io::AsyncReadExt;

use super::{CONTENTS, Checksum, SNAPSHOT, SUMS, sums};
use crate::{
    event::{Event, Events},
    failure::Failure,
    format::{Backup, Contents, stored},
    world::files,
};

const LARGEST_CONTENTS: u64 = 8 << 20;

pub struct Archive {
    pub backup: Backup,
    file: File,
    snapshot_at: u64,
}

impl Archive {
    /// `-` is stdin.
    pub async fn open(path: &Path, events: &Events) -> Result<Self, Failure> {
        let (path, events) = (path.to_owned(), events.clone());
        let read = move || -> Result<Self, Failure> {
            let file = seekable(&path)
                .map_err(|error| Failure::invalid(format!("the backup {} cannot be read: {error}", path.display())))?;
            let verified = verify(file, &events);
            events(Event::Idle);
            verified.map_err(|error| match error.downcast::<Failure>() {
                Ok(failure) => failure,
                Err(error) => Failure::invalid(format!("{} is not a whole backup: {error}", path.display()))
                    .hint("use another copy of it, or another backup"),
            })
        };
        tokio::task::spawn_blocking(read).await.map_err(anyhow::Error::from)?
    }

    pub async fn snapshot(&self) -> io::Result<tokio::io::Take<tokio::fs::File>> {
        let mut file = self.file.try_clone()?;
        file.seek(SeekFrom::Start(self.snapshot_at))?;
        Ok(tokio::fs::File::from(file).take(self.backup.size))
    }
}

/// The file is read twice, so what comes from a pipe goes into one without a name.
fn seekable(path: &Path) -> io::Result<File> {
    let mut source: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ if path.is_file() => return File::open(path),
        _ => Box::new(File::open(path)?),
    };
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut source, &mut copy)?;
    copy.rewind().map(|()| copy)
}

fn verify(file: File, events: &Events) -> Result<Archive> {
    const SHORT: &str = "it is cut short";
    let length = file.metadata()?.len();
    let mut tar = tar::Archive::new(&file);
    let mut entries = tar.entries()?.raw(true);
    let mut next = |name: &str| -> Result<tar::Entry<'_, &File>> {
        let entry = entries.next().and_then(Result::ok).filter(|entry| *entry.path_bytes() == *name.as_bytes());
        let entry = entry.with_context(|| {
            if name == CONTENTS { "it was not written by ctl backup".to_owned() } else { format!("it lacks {name}") }
        })?;
        ensure!(entry.raw_file_position().saturating_add(entry.size()).saturating_add(1024) <= length, SHORT);
        Ok(entry)
    };
    let small = |entry: tar::Entry<'_, &File>| -> io::Result<Vec<u8>> { files::read_bounded(entry, LARGEST_CONTENTS) };
    let contents = small(next(CONTENTS)?)?;
    let parsed = stored::read::<Contents>(&contents, "the backup");
    // A newer format may be laid out differently. Anything else that is not understood may be damage.
    if serde_json::from_slice::<Value>(&contents)
        .is_ok_and(|contents| contents["format"].as_u64() > Some(stored::NEWEST_FORMAT))
    {
        parsed.as_ref().map_err(Failure::clone)?;
    }

    let mut snapshot = next(SNAPSHOT)?;
    let (snapshot_at, size) = (snapshot.raw_file_position(), snapshot.size());
    let (mut checksum, mut buffer, mut done) = (Checksum::new(size), vec![0; 1 << 20], 0);
    while let count @ 1.. = snapshot.read(&mut buffer)? {
        checksum.update(&buffer[..count]);
        done += count as u64;
        events(Event::Transfer { what: "verifying the backup", done, total: size });
    }
    let snapshot = checksum.finish().context("its snapshot was altered or damaged")?;
    let listed = next(SUMS)?;
    ensure!(listed.raw_file_position() + listed.size().next_multiple_of(512) + 1024 <= length, SHORT);
    ensure!(
        small(listed)? == sums(&contents, &snapshot).as_bytes(),
        "its checksums do not match, so it was altered or damaged"
    );
    let contents = parsed?.with_context(|| format!("its {CONTENTS} cannot be read"))?;
    Ok(Archive { backup: Backup { contents, snapshot, size, repository: None }, file, snapshot_at })
}
