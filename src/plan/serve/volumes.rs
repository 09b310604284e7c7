//! Setting a member's volume aside, and clearing old data folders from the ones in use.

use serde_json::{Value, json};

use super::Plane;
use crate::{
    failure::Failure,
    plan::{
        Action, Chore, Wait, claims,
        step::{Stage, perform, until},
    },
    render,
    state::{Aside, Claim, Deed, Ordinal, Reclaim, Stamp, Task, Volume, names},
};

impl Plane<'_> {
    fn aside(&self) -> Stage<Option<(Ordinal, &Aside, &Volume)>> {
        let Some(Task::Replace { ordinal, aside: Some(aside) }) = &self.record.task else { return Ok(None) };
        let gone =
            || Failure::stuck(format!("volume {} is gone or cannot be read, so it cannot be set aside", aside.volume));
        Ok(Some((*ordinal, aside, self.seen.volume(&aside.volume).ok_or_else(gone)?)))
    }

    fn new_holder(&self, aside: &Aside) -> Option<&Claim> {
        self.seen.claims.iter().find(|claim| claim.name() == aside.to)
    }

    /// Before the old claim goes, the new one waits for the volume, and the volume is read back as Retain.
    pub fn prepare_aside(&self) -> Stage {
        let Some((ordinal, aside, volume)) = self.aside()? else { return Ok(()) };
        if self.new_holder(aside).is_none() {
            let stamp: Option<String> =
                volume.stamp.clone().map(|stamp| json!(Stamp { current: false, ..stamp }).to_string());
            let annotations: Value = json!({names::DETACHED: ordinal.name(), names::STAMP: stamp.unwrap_or_default()});
            let size = volume.size.unwrap_or(self.spec.etcd.pvc_size);
            return perform([Action::Create(render::claim(
                &self.record.id,
                &aside.to,
                size,
                volume.class.as_deref(),
                Some(&aside.volume),
                annotations,
            )?)]);
        }
        let exposed: bool = volume.claim.as_ref() == Some(&aside.from) && volume.reclaim == Reclaim::Delete;
        perform(exposed.then(|| Action::set_reclaim(volume, Reclaim::Retain)))
    }

    /// With Delete put back any earlier, the host would take the volume for an abandoned one.
    pub fn bind_aside(&self) -> Stage {
        let Some((_, aside, volume)) = self.aside()? else { return Ok(()) };
        let Some(claim) = self.new_holder(aside) else { return Ok(()) };
        perform(
            (volume.claim.as_ref() == Some(&aside.from))
                .then(|| Action::bind(volume, claim, &self.seen.scope.namespace)),
        )?;
        perform(claims::nudge(claim, self.seen).filter(|_| !claim.bound))?;
        until(claim.bound, || {
            Wait::new("the old volume to be set aside").on([claim.handle.clone(), volume.handle.clone()])
        })?;
        perform((volume.reclaim != aside.reclaim).then(|| Action::set_reclaim(volume, aside.reclaim)))
    }

    /// Comes last, once the plane has been proven on its present data.
    pub fn tidy(&self) -> Stage {
        if self.seen.deeds.contains(&Deed::LeftUntidy) {
            return Ok(());
        }
        for claim in self.record.members.keys().filter_map(|ordinal| self.seen.claim(*ordinal)) {
            let stamp: Option<&Stamp> =
                claim.stamp.as_ref().filter(|stamp| stamp.current && stamp.lives != stamp.lives_to_keep());
            let node: Option<&str> = claim.ordinal.and_then(|ordinal| self.seen.member_pod(ordinal)?.node.as_deref());
            if let Some((stamp, node)) = stamp.zip(node) {
                let pod = self.renderer().tidier(claim.name(), node, stamp.lives_to_keep())?;
                return perform([Action::Chore(Chore::Tidy(claim.uid().clone(), pod))]);
            }
        }
        Ok(())
    }
}
