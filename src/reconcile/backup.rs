//! The backup that a change takes on its way.

use anyhow::{Context, Result};

use super::{
    Action, Step, Wait,
    step::{Stage, until},
    versions,
};
use crate::{
    format::{Contents, Destination, Keys},
    observed::{CompletedStep, Observed},
};

/// Gives the snapshot's SHA-256. A member without a quorum may lack acknowledged writes.
pub fn take<'a>(to: &Destination, seen: &'a Observed) -> Stage<&'a str> {
    let taken = seen.completed.iter().find_map(|completed_step| match completed_step {
        CompletedStep::BackedUp(snapshot) => Some(snapshot.as_str()),
        _ => None,
    });
    if let Some(snapshot) = taken {
        return Ok(snapshot);
    }
    let members = seen.pods.iter().filter(|pod| pod.ordinal.is_some() && !pod.ready);
    until(seen.etcd.has_quorum(), || Wait::new("a quorum of etcd to take the backup from").on_pods(members))?;
    Err(Step::Do(vec![Action::Backup(to.clone())]))
}

/// What a backup says of the plane, beside its snapshot.
pub fn contents(seen: &Observed, revision: u64, joined: Vec<String>) -> Result<Contents> {
    let record = seen.record.as_ref().context("the plane has no record")?;
    let spec = record.present_spec().context("the plane has no settings")?;
    let keys = seen.keys().map(Keys::from).context("the plane's keys are missing")?;
    Ok(Contents {
        format: spec.oldest_format().max(keys.oldest_format()),
        id: record.id.clone(),
        namespace: seen.scope.namespace.clone(),
        taken: seen.now,
        revision,
        last_run: versions::may_have_run(record, seen),
        spec: spec.clone(),
        joined: Some(joined),
        keys,
    })
}
