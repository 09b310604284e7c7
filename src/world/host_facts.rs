//! Answers a draft's questions: about the host, about Karmada, and about the user's files.

use super::Cluster;
use crate::{
    engine,
    failure::Failure,
    format::{BackupDir, Destination},
    observed::{BackupFile, Depth, HostFacts, HostQuery, Observed},
    operation::deinit,
    world::{
        archive::{self, Archive},
        files,
        host::{self, inventory, karmadactl},
    },
};

pub async fn take(cluster: &mut Cluster, seen: &Observed, query: &HostQuery) -> Result<HostFacts, Failure> {
    let host = cluster.host().clone();
    let mut host_facts = host::host_facts::take(&host, seen, query).await?;
    if let Some(version) = query.crds {
        host_facts.crds = Some(cluster.crds.get(version, &host.api.events).await?);
    }
    host_facts.foreign_objects =
        inventory::sample(&host, query.foreign_objects, |object| deinit::is_foreign(object, seen)).await?;
    if query.karmada {
        let asked = engine::examine(cluster, Depth::Plane, host.api.timeout).await?;
        host_facts.joined = cluster.observer.joined(&asked).await.ok();
        host_facts.add_ons = karmadactl::add_ons(&host).await?;
    }
    if query.workers {
        // A removal has looked only at the host so far.
        let asked = match seen.plane_api {
            Some(_) => seen.clone(),
            None => engine::examine(cluster, Depth::Plane, host.api.timeout).await?,
        };
        host_facts.workers = cluster.observer.workers(&asked).await.ok();
    }
    if query.tokens {
        host_facts.tokens = async { cluster.observer.plane_api()?.tokens().await }.await.ok();
    }
    if query.old_purge_modes {
        host_facts.old_purge_modes = async { cluster.observer.plane_api()?.old_purge_modes().await }.await.ok();
    }
    if query.grants {
        let grants = async { cluster.observer.plane_api()?.grants().await }.await;
        host_facts.grants = grants.ok();
    }
    if let Some(grant) = &query.new_grant {
        host_facts.missing_inside = cluster.observer.plane_api()?.missing_for(grant).await?;
    }
    if query.mounted_claims {
        host_facts.mounted_claims =
            inventory::pods(&host).await?.into_values().flat_map(|pods| pods.mounted_claims).collect();
    }
    host_facts.local_backups = local_backups(seen, query);
    if let Some(path) = query.backup_file.as_ref().and_then(Destination::path) {
        archive::check(&Destination::Replacing(path.to_owned()))?;
        host_facts.backup_file = match path.symlink_metadata() {
            Err(_) => BackupFile::Absent,
            Ok(_) if !query.reads_backup_file => BackupFile::Other,
            Ok(_) => Archive::open(path, &host.api.events)
                .await
                .map_or(BackupFile::Other, |found| BackupFile::Backup(found.backup.into())),
        };
    }
    Ok(host_facts)
}

pub fn local_backups(seen: &Observed, query: &HostQuery) -> Vec<std::path::PathBuf> {
    let place = files::backup_folder().zip(seen.id.clone()).filter(|_| query.local_backups);
    place.map(|(folder, id)| archive::backups_in(&BackupDir { folder, id })).unwrap_or_default()
}
