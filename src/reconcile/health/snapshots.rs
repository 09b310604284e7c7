//! Snapshots that fail, or have stopped.

use jiff::Timestamp;

use super::{Problem, problem};
use crate::{
    observed::{Kind, Observed, Pod, PodError},
    spec::{SNAPSHOT, Spec},
    words::last_lines,
};

pub fn of_snapshots(spec: &Spec, seen: &Observed) -> Option<Problem> {
    let schedule = spec.snapshots.schedule.as_ref()?;
    let Some(cron_job) = seen.cron_job() else {
        return Some(problem(
            format!("CronJob {} is missing, so no snapshots are taken", SNAPSHOT.name),
            Some("init"),
            seen,
        ));
    };
    if cron_job.part("/spec/suspend") {
        return Some(problem(
            format!("CronJob {} is suspended, so no snapshots are taken", SNAPSHOT.name),
            Some("init"),
            seen,
        ));
    }
    // What failed under earlier settings says nothing about these.
    let since = seen.last_snapshot().map(|last| last.time).max(cron_job.applied())?;
    let message = match failure(since, seen) {
        Some(why) => format!("the last snapshot failed: {why}"),
        None if seen.now > schedule.next_after(schedule.next_after(since)?)? => {
            let running = seen.pods_of(SNAPSHOT.name).find(|pod| !pod.ended);
            let why =
                running.map(|pod| pod.message().unwrap_or_else(|| format!("pod {} has not finished", pod.name())));
            let why = why.map(|why| format!(": {why}")).unwrap_or_default();
            format!("no snapshot has been saved since {since:.0}, although two were due{why}")
        }
        None => return None,
    };
    Some(problem(message, Some("snapshots create"), seen))
}

/// A Job that has run out of time has no pod left to say why.
fn failure(since: Timestamp, seen: &Observed) -> Option<String> {
    let has_failed = |pod: &&Pod| match pod.error {
        Some(PodError::Crash { .. }) => pod.created > Some(since),
        Some(PodError::Image { .. } | PodError::Setup(_)) => true,
        Some(PodError::Unschedulable(_)) | None => false,
    };
    let of_pod = seen.pods_of(SNAPSHOT.name).filter(has_failed).max_by_key(|pod| pod.created).and_then(|pod| {
        pod.termination_message
            .as_deref()
            .filter(|_| matches!(pod.error, Some(PodError::Crash { .. })))
            .map(|log| last_lines(log).join("\n  "))
            .or(pod.message())
    });
    let mut jobs = seen.of(Kind::Job).filter(|job| job.created() > Some(since));
    of_pod.or_else(|| {
        jobs.find_map(|job| Some(format!("{}: {}", job.object_ref(), job.condition("Failed")?["message"].as_str()?)))
    })
}
