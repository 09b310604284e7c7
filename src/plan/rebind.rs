//! The stages of `volumes recover`. It needs no record: the stamps go from the volumes to their new claims.

use serde_json::json;

use super::{
    Action, Wait,
    step::{Stage, perform, save, until},
};
use crate::{
    render,
    spec::Size,
    state::{Claim, Observed, PlaneId, Stamp, Volume, names},
};

pub fn stages(id: &PlaneId, volumes: &[Volume], seen: &Observed) -> Stage {
    let stamped = || volumes.iter().filter_map(|volume| Some((volume, volume.stamp.as_ref()?)));
    let claim_for = |(volume, stamp): (&Volume, &Stamp)| -> Stage<Action> {
        let annotations = json!({names::STAMP: json!(stamp).to_string()});
        let size: Size = volume.size.unwrap_or(Size::gibibytes(1));
        Ok(Action::Create(render::claim(
            id,
            &stamp.ordinal.claim(),
            size,
            volume.class.as_deref(),
            Some(&volume.handle.name),
            annotations,
        )?))
    };
    perform(
        stamped()
            .filter(|(_, stamp)| seen.claim(stamp.ordinal).is_none())
            .map(claim_for)
            .collect::<Stage<Vec<Action>>>()?,
    )?;
    let claims: Vec<&Claim> = stamped().filter_map(|(_, stamp)| seen.claim(stamp.ordinal)).collect();
    let bind = |claim: &&Claim| -> Option<Action> {
        Some(Action::bind(seen.volume_of(claim).filter(|volume| volume.released)?, claim, &seen.scope.namespace))
    };
    perform(claims.iter().filter_map(bind))?;
    let unbound: Vec<&Claim> = claims.iter().copied().filter(|claim| !claim.bound).collect();
    perform(unbound.iter().filter_map(|claim| super::claims::nudge(claim, seen)))?;
    until(unbound.is_empty(), || {
        Wait::new("the claims to be bound").on(unbound.iter().map(|claim| claim.handle.clone()))
    })?;
    let Some(record) = &seen.record else { return Ok(()) };
    save(record, |record| {
        for (_, stamp) in stamped() {
            if let Some(member) = record.members.get_mut(&stamp.ordinal).filter(|member| member.life == stamp.life()) {
                member.store = seen.claim(stamp.ordinal).map(|claim| claim.uid().clone());
            }
        }
    })
}
