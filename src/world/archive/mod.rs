//! The backup file: a tar archive of `plane.json`, `snapshot.db` and `SHA256SUMS`, in that order.

mod backup_dir;
mod read;
#[cfg(test)]
mod tests;
mod write;

use ring::digest::{Context, SHA256};

pub use self::{
    backup_dir::{backups_in, keep_the_last_few},
    read::Archive,
    write::{Writer, check},
};
use crate::observed::sha256;

const CONTENTS: &str = "plane.json";
const SNAPSHOT: &str = "snapshot.db";
const SUMS: &str = "SHA256SUMS";
/// etcd ends a snapshot with the SHA-256 of what comes before.
pub const TRAILER: u64 = 32;

fn sums(contents: &[u8], snapshot: &str) -> String {
    format!("{}  {CONTENTS}\n{snapshot}  {SNAPSHOT}\n", sha256(contents))
}

/// Checks etcd's own checksum, and gives that of the whole snapshot, in one pass.
struct Checksum {
    hasher: Context,
    before_trailer: u64,
    trailer: Vec<u8>,
}

impl Checksum {
    fn new(size: u64) -> Self {
        Self { hasher: Context::new(&SHA256), before_trailer: size.saturating_sub(TRAILER), trailer: Vec::new() }
    }

    fn update(&mut self, bytes: &[u8]) {
        let (body, rest) = bytes.split_at(self.before_trailer.min(bytes.len() as u64) as usize);
        self.hasher.update(body);
        self.before_trailer -= body.len() as u64;
        self.trailer.extend_from_slice(rest);
    }

    fn finish(mut self) -> Option<String> {
        let intact = self.hasher.clone().finish().as_ref() == self.trailer;
        self.hasher.update(&self.trailer);
        intact.then(|| hex::encode(self.hasher.finish()))
    }
}
