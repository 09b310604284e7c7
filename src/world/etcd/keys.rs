//! The keys and values in an etcd: only ever read, but for the marker of a key prefix.

use anyhow::{Result, ensure};

use super::{
    Client,
    messages::{Committed, Entries, Entry, MOD_REVISION, Operation, Put, Range, Transaction, Unmodified},
};
use crate::{
    format::PlaneId,
    reconcile::prefix::{MARKERS, PrefixUsers, folder},
};

const PAGE: i64 = 50;

/// A folder ends in a slash, and the next character is the digit zero.
fn end_of(folder: &str) -> Vec<u8> {
    format!("{}0", folder.trim_end_matches('/')).into_bytes()
}

impl Client {
    /// Up to `limit` entries from `start` on, among those whose key begins with `folder`.
    async fn page(&self, folder: &str, start: Vec<u8>, limit: i64) -> Result<Vec<Entry>> {
        Ok(self
            .call::<Entries>("KV/Range", Range { key: start, end: end_of(folder), limit, ..Range::default() })
            .await?
            .entries)
    }

    /// What follows `folder` in each of its keys.
    pub async fn names_in(&self, folder: &str) -> Result<Vec<String>> {
        let range = Range { key: folder.into(), end: end_of(folder), limit: 0, serializable: true, keys_only: true };
        let found: Entries = self.call("KV/Range", range).await?;
        Ok(found.entries.iter().map(|entry| String::from_utf8_lossy(&entry.key).replacen(folder, "", 1)).collect())
    }

    /// The first key in `folder` whose value is not right, or else how many there are.
    pub async fn first_unlike(&self, folder: &str, is_right: impl Fn(&[u8]) -> bool) -> Result<Result<u64, String>> {
        let (mut start, mut count) = (folder.as_bytes().to_vec(), 0);
        loop {
            let page = self.page(folder, start, PAGE).await?;
            if let Some(odd) = page.iter().find(|entry| !is_right(&entry.value)) {
                return Ok(Err(String::from_utf8_lossy(&odd.key).into_owned()));
            }
            count += page.len() as u64;
            let Some(last) = page.last() else { return Ok(Ok(count)) };
            start = [&last.key[..], &[0]].concat();
        }
    }

    async fn markers(&self) -> Result<Vec<Entry>> {
        self.page(MARKERS, format!("{MARKERS}/").into_bytes(), 0).await
    }

    pub async fn prefix_users(&self, prefix: &str) -> Result<PrefixUsers> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let marked = self
            .markers()
            .await?
            .into_iter()
            .map(|entry| (text(&entry.key[MARKERS.len()..]), PlaneId(text(&entry.value))));
        let own = folder(prefix);
        Ok(PrefixUsers {
            marked: marked.collect(),
            holds_keys: !self.page(&own, own.clone().into_bytes(), 1).await?.is_empty(),
        })
    }

    /// Writes the marker if `admit` allows it, and if nobody else has written it meanwhile.
    pub async fn mark(&self, prefix: &str, id: &PlaneId, admit: impl Fn(&PrefixUsers) -> Result<()>) -> Result<()> {
        let key = format!("{MARKERS}{}", folder(prefix)).into_bytes();
        let since = self.markers().await?.iter().find(|entry| entry.key == key).map_or(0, |entry| entry.modified);
        admit(&self.prefix_users(prefix).await?)?;
        let condition = Unmodified { target: MOD_REVISION, key: key.clone(), since };
        let then = Operation { put: Put { key, value: id.0.clone().into_bytes() } };
        ensure!(
            self.call::<Committed>("KV/Txn", Transaction { condition, then }).await?.succeeded,
            "the marker changed meanwhile"
        );
        Ok(())
    }

    /// The first key under `prefix` on which the two differ. The API servers' own leases run out by themselves.
    pub async fn first_difference(&self, other: &Self, prefix: &str) -> Result<Option<String>> {
        let own = folder(prefix);
        let leases = format!("{own}masterleases/");
        let mut start = own.clone().into_bytes();
        loop {
            let (mut here, mut there) =
                tokio::try_join!(self.page(&own, start.clone(), PAGE), other.page(&own, start, PAGE))?;
            // Both pages are complete up to the earlier of their ends.
            let reach = [&here, &there]
                .into_iter()
                .filter(|page| page.len() == PAGE as usize)
                .filter_map(|page| page.last())
                .map(|last| last.key.clone())
                .min();
            for page in [&mut here, &mut there] {
                page.retain(|entry| {
                    !entry.key.starts_with(leases.as_bytes()) && reach.as_ref().is_none_or(|reach| entry.key <= *reach)
                });
            }
            let lacks = |page: &[Entry], entry: &Entry| {
                !page.iter().any(|counterpart| counterpart.key == entry.key && counterpart.value == entry.value)
            };
            let odd = here.iter().find(|entry| lacks(&there, entry)).or(there.iter().find(|entry| lacks(&here, entry)));
            match (odd, reach) {
                (Some(entry), _) => return Ok(Some(String::from_utf8_lossy(&entry.key).into_owned())),
                (None, Some(reach)) => start = [reach, vec![0]].concat(),
                (None, None) => return Ok(None),
            }
        }
    }
}
