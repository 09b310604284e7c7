//! `pause` and `resume`.

use super::{
    Consent, Context, Settings,
    draft::{Draft, Purpose},
    init,
};
use crate::{
    failure::Failure,
    format::{Keys, Phase},
    observed::{Kind, Object},
    pki,
    reconcile::health,
    spec::Storage,
};

pub(super) fn pause(context: &Context<'_>) -> Result<Draft, Failure> {
    let (record, seen) = (context.record()?, context.seen);
    if record.phase == Phase::Paused && !seen.is_running() {
        return Ok(Draft::nothing(record, seen));
    }
    let storage = record.spec().map(|spec| spec.storage());
    if storage == Some(Storage::EmptyDir) {
        return Err(Failure::refused("the plane's data is in emptyDir volumes, and would go with etcd's pods")
            .hint("only a plane on claims or on an external etcd can be paused"));
    }
    let mut draft = Draft::new(Purpose::Pause, "Pause the plane", record.with(|record| record.phase = Phase::Pausing));
    draft.keys = seen.keys().map(Keys::from).unwrap_or_default();
    let steps = [
        (true, "stop the controllers, then the API servers"),
        (storage == Some(Storage::Claims), "stop etcd"),
        (true, "keep the data, the keys and the address, whatever the policy"),
    ];
    draft.preview.steps = steps.into_iter().filter(|(due, _)| *due).map(|(_, step)| step.to_owned()).collect();
    draft.preview.notes.extend(seen.cron_job().map(|_| "No snapshots are taken until resume.".to_owned()));
    Ok(draft)
}

pub(super) fn resume(context: Context<'_>) -> Result<Draft, Failure> {
    let (record, seen) = (context.record()?, context.seen);
    let is_off = |live: Option<&Object>| live.is_none_or(|live| live.count("/spec/replicas") == 0);
    let has_part_off = record.spec().is_some_and(|spec| {
        let mut wanted = spec.deployments().filter(|component| record.replicas(spec, component) > 0);
        wanted.any(|component| is_off(seen.find(Kind::Deployment, component.name)))
            || (spec.members() > 0 && is_off(seen.set()))
    });
    let mut draft = match record.phase {
        Phase::Ready if !has_part_off => return Ok(Draft::nothing(record, seen)),
        Phase::Ready | Phase::Changing => {
            health::require_quorum(record, seen)?;
            let mut draft = context.in_place("")?;
            draft.preview.steps = record.spec().map(init::describe).unwrap_or_default();
            draft
        }
        Phase::Installing if !record.has_served() => return Err(super::admit::busy(record, seen)),
        _ => init::restart(&Settings::default(), record, context)?,
    };
    // The pods would not start on certificates that have ended meanwhile.
    let has_ended = |entry: &pki::Expiry| entry.renewable && entry.ends_within(None, seen.now);
    if pki::expiries(seen).iter().any(has_ended) {
        draft.initial_record.certificate_generation += 1;
        draft.preview.steps.insert(0, "issue new certificates, because they have expired".into());
    }
    draft.preview.summary = "Resume the plane".into();
    Ok(Draft { consent: Consent::Implied, ..draft })
}
