//! The keys and values in an etcd: only ever read, but for the marker of a key prefix.

use anyhow::{Result, ensure};

use super::{
    Client,
    messages::{Committed, Entries, Entry, MOD_REVISION, Operation, Put, Range, Transaction, Unmodified},
};
use crate::{
    format::PlaneId,
    reconcile::prefix::{MARKERS, Tenants, folder},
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
        let range: Range =
            Range { key: folder.into(), end: end_of(folder), limit: 0, serializable: true, keys_only: true };
        let found: Entries = self.call("KV/Range", range).await?;
        Ok(found.entries.iter().map(|entry| String::from_utf8_lossy(&entry.key).replacen(folder, "", 1)).collect())
    }

    async fn markers(&self) -> Result<Vec<Entry>> {
        self.page(MARKERS, format!("{MARKERS}/").into_bytes(), 0).await
    }

    pub async fn tenants(&self, prefix: &str) -> Result<Tenants> {
        let text = |bytes: &[u8]| -> String { String::from_utf8_lossy(bytes).into_owned() };
        let marked = self
            .markers()
            .await?
            .into_iter()
            .map(|entry| (text(&entry.key[MARKERS.len()..]), PlaneId(text(&entry.value))));
        let own: String = folder(prefix);
        Ok(Tenants {
            marked: marked.collect(),
            holds_keys: !self.page(&own, own.clone().into_bytes(), 1).await?.is_empty(),
        })
    }

    /// Writes the marker if `admit` allows it, and if nobody else has written it meanwhile.
    pub async fn mark(&self, prefix: &str, id: &PlaneId, admit: impl Fn(&Tenants) -> Result<()>) -> Result<()> {
        let key: Vec<u8> = format!("{MARKERS}{}", folder(prefix)).into_bytes();
        let since: i64 = self.markers().await?.iter().find(|entry| entry.key == key).map_or(0, |entry| entry.modified);
        admit(&self.tenants(prefix).await?)?;
        let condition: Unmodified = Unmodified { target: MOD_REVISION, key: key.clone(), since };
        let then: Operation = Operation { put: Put { key, value: id.0.clone().into_bytes() } };
        ensure!(
            self.call::<Committed>("KV/Txn", Transaction { condition, then }).await?.succeeded,
            "the marker changed meanwhile"
        );
        Ok(())
    }

    /// The first key under `prefix` on which the two differ. The API servers' own leases run out by themselves.
    pub async fn first_difference(&self, other: &Self, prefix: &str) -> Result<Option<String>> {
        let own: String = folder(prefix);
        let fleeting: String = format!("{own}masterleases/");
        let mut start: Vec<u8> = own.clone().into_bytes();
        loop {
            let (mut here, mut there): (Vec<Entry>, Vec<Entry>) =
                tokio::try_join!(self.page(&own, start.clone(), PAGE), other.page(&own, start, PAGE))?;
            // Both pages are complete up to the earlier of their ends.
            let reach: Option<Vec<u8>> = [&here, &there]
                .into_iter()
                .filter(|page| page.len() == PAGE as usize)
                .filter_map(|page| page.last())
                .map(|last| last.key.clone())
                .min();
            for page in [&mut here, &mut there] {
                page.retain(|entry| {
                    !entry.key.starts_with(fleeting.as_bytes())
                        && reach.as_ref().is_none_or(|reach| entry.key <= *reach)
                });
            }
            let lacks = |page: &[Entry], entry: &Entry| {
                !page.iter().any(|twin| twin.key == entry.key && twin.value == entry.value)
            };
            let odd: Option<&Entry> =
                here.iter().find(|entry| lacks(&there, entry)).or(there.iter().find(|entry| lacks(&here, entry)));
            match (odd, reach) {
                (Some(entry), _) => return Ok(Some(String::from_utf8_lossy(&entry.key).into_owned())),
                (None, Some(reach)) => start = [reach, vec![0]].concat(),
                (None, None) => return Ok(None),
            }
        }
    }
}
