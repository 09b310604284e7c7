//! An etcd that someone else runs, and the move to it.

use super::Plane;
use crate::{
    observed::CompletedStep,
    reconcile::{
        Action,
        step::{Stage, perform, save},
        stop,
    },
    spec::Storage,
};

impl Plane<'_> {
    pub fn external(&self) -> Stage {
        if self.spec.storage() != Storage::External {
            return Ok(());
        }
        let moving = !self.record.members.is_empty();
        if moving {
            stop::clients(self.seen)?;
            if !self.seen.completed.contains(&CompletedStep::Compared) {
                return perform([Action::Compare(self.renderer().relay()?)]);
            }
        }
        if self.record.enters_external_etcd() && !self.seen.completed.contains(&CompletedStep::MarkedPrefix) {
            return perform([Action::MarkPrefix(self.renderer().relay()?)]);
        }
        // From this write on the external etcd is the truth, and no rollback leads back to the claims.
        save(self.record, |record| {
            record.members.clear();
            record.cluster_id = None;
            if let Some(applied) = record.applied.as_mut().filter(|_| moving) {
                applied.etcd.external.clone_from(&self.spec.etcd.external);
            }
        })?;
        stop::etcd(self.record, self.seen)
    }
}
