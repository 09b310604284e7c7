//! The course of every change: observe, propose, and then run one loop for each intent.

mod run;
mod waits;
mod world;

use std::{collections::BTreeSet, time::Duration};

use self::run::Run;
pub use self::world::{ActionError, Outcome, Read, World};
use crate::{
    event::Event,
    failure::{Failure, Reason},
    format::{Keys, Phase, Record, SnapshotCause},
    observed::{Depth, Observed},
    operation::{NewIdentity, Operation, Proposal, rollback},
    reconcile::{Goal, Intent, LostNodes, health},
    words::{listed, quoted},
};

/// For a verdict that rests on one observation: a ready pod that does not answer is asked again.
pub async fn examine(world: &mut impl World, depth: Depth, timeout: Duration) -> Result<Observed, Failure> {
    let deadline = world.now() + timeout.mul_f32(0.85).min(Duration::from_secs(20));
    let mut attempts = 1;
    loop {
        let seen = world.observe(depth, Read::Cached).await?;
        if depth != Depth::Plane || !health::is_in_doubt(&seen, attempts) || attempts == 12 || world.now() > deadline {
            return Ok(seen);
        }
        attempts += 1;
        world.sleep(Duration::from_millis(100)).await;
    }
}

/// What a plan is made from. A StatefulSet that was just made has yet to make the claims that it must name.
pub async fn observe_for_a_plan(world: &mut impl World, depth: Depth, timeout: Duration) -> Result<Observed, Failure> {
    let mut seen = examine(world, depth, timeout).await?;
    if await_silent_nodes(world, depth, &seen, timeout).await {
        seen = examine(world, depth, timeout).await?;
    }
    for _ in 0..25 {
        if seen.set().is_none_or(|set| set.is_synced() || set.is_terminating()) {
            break;
        }
        world.sleep(Duration::from_millis(200)).await;
        seen = world.observe(depth, Read::Fresh).await?;
    }
    Ok(seen)
}

/// The host takes up to a minute to call a dead node not ready, and a plan made meanwhile would count on it.
/// Says whether there was one to wait for.
async fn await_silent_nodes(world: &mut impl World, depth: Depth, first: &Observed, timeout: Duration) -> bool {
    let nodes = BTreeSet::from_iter(first.running_members().map(|(_, pod)| &pod.node));
    let deadline = world.now() + timeout.min(Duration::from_secs(60));
    let mut probed = match depth {
        Depth::Host if nodes.len() > 1 => world.observe(Depth::Plane, Read::Cached).await.ok(),
        _ => Some(first.clone()),
    };
    let mut has_waited = false;
    while let Some(seen) = probed.filter(|seen| !seen.etcd.silent.is_empty() && world.now() < deadline) {
        let silent =
            BTreeSet::from_iter(seen.etcd.silent.iter().filter_map(|ordinal| seen.member_pod(*ordinal)?.node.as_ref()));
        world.tell(Event::Waiting(format!("the host to say whether node {} is down", listed(silent))));
        world.sleep(Duration::from_millis(500)).await;
        (probed, has_waited) = (world.observe(Depth::Plane, Read::Fresh).await.ok(), true);
    }
    if has_waited {
        world.tell(Event::Idle);
    }
    has_waited
}

pub async fn propose(
    world: &mut impl World,
    operation: &Operation,
    seen: &Observed,
    new_identity: NewIdentity,
    lost_nodes: &LostNodes,
) -> Result<Proposal, Failure> {
    let checked = operation.check(seen, new_identity, lost_nodes)?;
    if checked.is_empty() {
        return Ok(Proposal::default());
    }
    let host_facts = world.host_facts(checked.seen(), &checked.query()?).await?;
    checked.propose(&host_facts)
}

/// Runs a confirmed proposal that was made from `before`. Gives the observation on which it was seen to be done.
pub async fn execute(
    world: &mut impl World,
    proposal: &Proposal,
    before: &Observed,
    timeout: Duration,
) -> Result<Observed, Failure> {
    if let Some(first) = proposal.intents().iter().find(|intent| intent.takes_lock()) {
        world.lock(first.id(), before).await?;
    }
    world.preflight(proposal.preflights()).await?;
    let (mut run, mut last, mut backup) = (Run::new(world, timeout), before.clone(), None::<String>);
    for intent in proposal.intents() {
        last = match (run.reach(intent, &last).await, &intent.goal) {
            (Ok(seen), Goal::Backup { to, .. }) => {
                backup = Some(quoted(&to.name()));
                seen
            }
            (Ok(seen), Goal::Snapshot { .. }) => {
                backup = seen.noted_snapshot().and_then(|saved| Some(format!("--snapshot {}", saved.id?)));
                seen
            }
            (Ok(seen), _) => seen,
            (Err(failure), goal) => {
                let mut failure = after_failure(&mut run, intent, before, failure).await;
                if matches!(goal, Goal::Backup { .. }) {
                    failure = failure.or_hint("name another folder with --backup-dir, or add --skip-backup");
                } else if matches!(goal, Goal::Snapshot { cause: SnapshotCause::BeforeUpgrade, .. }) {
                    failure =
                        failure.or_hint("write the backup to this machine with --backup-dir, or add --skip-backup");
                } else if run.has_written {
                    failure = failure.or_hint("mend the cause, then run the same command again");
                }
                // A plane that was put back has all of its data, and a restore would lose the writes since.
                let restore = backup.filter(|_| failure.reason != Reason::RolledBack).map(|source| {
                    format!("the backup from before: {}", before.scope.command(&format!("restore {source}")))
                });
                return Err(restore.into_iter().fold(failure, Failure::and_hint));
            }
        };
    }
    Ok(last)
}

/// Puts the last working state back where that is safe, and says where things stand.
async fn after_failure(run: &mut Run<'_, impl World>, failed: &Intent, before: &Observed, failure: Failure) -> Failure {
    // A run that only waits for what a killed one has applied must take that back too.
    let resumes = before.record.as_ref().is_some_and(|record| record.phase == Phase::Changing);
    if !(run.has_written || (resumes && failure.reason.exit_code() == 1)) {
        return failure;
    }
    // Exit 2 and 3 promise that nothing has changed.
    let unfinished = |failure: Failure| match failure.reason.exit_code() {
        2 | 3 => Failure { reason: Reason::Stuck, ..failure },
        _ => failure,
    };
    if !rollback::is_possible(failed, &failure) {
        return unfinished(failure);
    }
    let Ok(now) = run.world.observe(Depth::Plane, Read::Fresh).await else { return unfinished(failure) };
    let back = rollback::propose(failed, before.keys().map(Keys::from), &now);
    let Some(intent) = back.as_ref().and_then(|back| back.intents().first()) else {
        return unfinished(rollback::not_rolled_back(failure, &now));
    };
    run.world.tell(Event::Stall(failure.message.lines().take(2).collect::<Vec<_>>().join("\n")));
    run.world.tell(Event::Doing("putting the last working state back".into()));
    rollback::rolled_back(failure, run.reach(intent, &now).await, &now)
}

/// Whichever plane's it is.
fn stored_record(seen: &Observed) -> Result<Option<Record>, Failure> {
    Ok(seen.stored_record().map(Record::read).transpose()?.flatten())
}
