//! A copy of one namespace's labelled objects, kept current by watches.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::{StreamExt, future::try_join_all};
use kube::api::{WatchEvent, WatchParams};
use serde_json::Value;
use tokio::{sync::Notify, task::JoinSet};

use super::{ApiError, Host, with_labels};
use crate::{
    format::{Uid, names},
    observed::{Kind, Object},
};

#[derive(Default)]
struct KindCache {
    objects: BTreeMap<Uid, Object>,
    /// Anything older than this is already reflected.
    version: String,
}

#[derive(Default)]
struct Shared {
    caches: Mutex<BTreeMap<Kind, KindCache>>,
    changed: Notify,
}

pub struct WatchCache {
    host: Host,
    shared: Arc<Shared>,
    watches: JoinSet<()>,
    watched: BTreeSet<Kind>,
}

impl WatchCache {
    pub fn new(host: Host) -> Self {
        Self { host, shared: Arc::default(), watches: JoinSet::new(), watched: BTreeSet::new() }
    }

    /// After this, the copy holds at least everything that happened to these kinds before the call.
    pub async fn refresh(&self, kinds: impl IntoIterator<Item = Kind>) -> Result<(), ApiError> {
        let known = self.kinds();
        let mirrored = kinds.into_iter().filter(|kind| known.contains(kind));
        try_join_all(mirrored.map(|kind| self.shared.list(&self.host, kind))).await.map(drop)
    }

    /// Those of every plane, and those that were added.
    pub fn kinds(&self) -> BTreeSet<Kind> {
        self.shared.caches().keys().copied().chain(Kind::OF_A_PLANE).collect()
    }

    /// The copy holds this kind too from now on.
    pub async fn add(&self, kind: Kind) -> Result<(), ApiError> {
        if kind == Kind::TlsRoute {
            self.host.tls_route_version().await?;
        }
        self.shared.list(&self.host, kind).await
    }

    pub fn objects(&self) -> Vec<Object> {
        let mut all: Vec<_> = self.shared.caches().values().flat_map(|cache| cache.objects.values().cloned()).collect();
        all.sort_by_key(Object::object_ref);
        all
    }

    /// Returns when something has changed, or after `longest`. The watches start on first use.
    pub async fn change(&mut self, longest: Duration) {
        for kind in self.kinds() {
            if self.watched.insert(kind) {
                self.watches.spawn(follow(self.shared.clone(), self.host.clone(), kind));
            }
        }
        let _ = tokio::time::timeout(longest, self.shared.changed.notified()).await;
    }
}

/// Where a watch cannot be had, this becomes polling.
async fn follow(shared: Arc<Shared>, host: Host, kind: Kind) {
    loop {
        let _ = shared.watch(&host, kind).await;
        tokio::time::sleep(Duration::from_millis(300)).await;
        if shared.list(&host, kind).await.is_ok() {
            shared.changed.notify_one();
        }
    }
}

/// Who set which field takes more memory than the fields do. It is read of the StatefulSet and of what others have
/// added to a workload, and written back with the record.
fn lean(mut object: Object) -> Object {
    for entry in object.meta.managed_fields.iter_mut().flatten() {
        let is_edit = entry.manager.as_deref() != Some(names::MANAGER) && entry.subresource.is_none();
        let is_read = match object.kind {
            Kind::StatefulSet | Kind::ConfigMap => true,
            Kind::Deployment | Kind::CronJob => is_edit,
            _ => false,
        };
        entry.fields_v1.take_if(|_| !is_read);
    }
    object
}

/// Versions that are not numbers cannot be ordered, and then the later arrival wins.
fn is_older(version: &str, than: &str) -> bool {
    matches!((version.parse::<u128>(), than.parse::<u128>()), (Ok(version), Ok(than)) if version < than)
}

impl Shared {
    fn caches(&self) -> MutexGuard<'_, BTreeMap<Kind, KindCache>> {
        self.caches.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn list(&self, host: &Host, kind: Kind) -> Result<(), ApiError> {
        let (objects, version) = host.list_where(kind, with_labels(names::PLANE_ID), |_| true).await?;
        let mut caches = self.caches();
        let cache = caches.entry(kind).or_default();
        if !is_older(&version, &cache.version) {
            *cache = KindCache {
                objects: objects.into_iter().map(|object| (object.uid(), lean(object))).collect(),
                version,
            };
        }
        Ok(())
    }

    async fn watch(&self, host: &Host, kind: Kind) -> Option<()> {
        let version = self.caches().get(&kind)?.version.clone();
        let params = WatchParams::default().labels(names::PLANE_ID).disable_bookmarks();
        let request = host.collection(kind).watch(&params, &version).ok()?;
        let client = host.api.client();
        let mut events = std::pin::pin!(client.request_events(request).await.ok()?);
        loop {
            self.take(kind, events.next().await?.ok()?)?;
        }
    }

    fn take(&self, kind: Kind, event: WatchEvent<Value>) -> Option<()> {
        let is_deleted = matches!(event, WatchEvent::Deleted(_));
        let (WatchEvent::Added(body) | WatchEvent::Modified(body) | WatchEvent::Deleted(body)) = event else {
            return None;
        };
        let object = Object::new(kind, body).ok()?;
        let version = object.object_ref().version;
        let mut caches = self.caches();
        let cache = caches.get_mut(&kind)?;
        if !is_older(&version, &cache.version) {
            cache.version = version;
            match is_deleted {
                true => cache.objects.remove(&object.uid()),
                false => cache.objects.insert(object.uid(), lean(object)),
            };
            self.changed.notify_one();
        }
        Some(())
    }
}
