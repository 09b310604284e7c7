//! Answers a draft's questions: about the host, about Karmada, and about the user's files.

use super::Cluster;
use crate::{
    engine,
    failure::Failure,
    format::{BackupDir, Destination},
    observed::{BackupFile, Depth, Observed, Questions, Survey},
    operation::deinit,
    world::{
        archive::{self, Archive},
        files,
        host::{self, inventory, karmadactl},
    },
};

pub async fn take(cluster: &mut Cluster, seen: &Observed, questions: &Questions) -> Result<Survey, Failure> {
    let host = cluster.host().clone();
    let mut survey = host::survey::take(&host, seen, questions).await?;
    if let Some(version) = questions.crds {
        survey.crds = Some(cluster.crds.get(version, &host.api.events).await?);
    }
    survey.strangers =
        inventory::sample(&host, questions.strangers, |object| deinit::is_stranger(object, seen)).await?;
    if questions.karmada {
        let asked = engine::examine(cluster, Depth::Plane, host.api.patience).await?;
        survey.joined = cluster.observer.joined(&asked).await.ok();
        survey.add_ons = karmadactl::add_ons(&host).await?;
    }
    if questions.mounted_claims {
        survey.mounted_claims = inventory::mounted_claims(&host).await?;
    }
    if let Some((folder, id)) = files::backup_folder().zip(seen.id.clone()).filter(|_| questions.local_backups) {
        survey.local_backups = archive::backups_in(&BackupDir { folder, id });
    }
    if let Some(path) = questions.backup_file.as_ref().and_then(Destination::path) {
        archive::check(&Destination::Replacing(path.to_owned()))?;
        survey.backup_file = match path.symlink_metadata() {
            Err(_) => BackupFile::Absent,
            Ok(_) if !questions.reads_backup_file => BackupFile::Other,
            Ok(_) => Archive::open(path, &host.api.events)
                .await
                .map_or(BackupFile::Other, |found| BackupFile::Backup(found.backup.into())),
        };
    }
    Ok(survey)
}
