//! The loop: observe, ask `reconcile::next`, and act or wait.

use std::{collections::BTreeSet, time::Duration};

use super::{ActionError, Read, World, stored_record, waits::Waits};
use crate::{
    failure::{Failure, Reason},
    observed::{CompletedStep, Depth, Observed},
    reconcile::{self, Action, Intent, Step, guard},
};

pub struct Run<'a, W> {
    pub world: &'a mut W,
    /// Whether anything may have been changed on the host.
    pub has_written: bool,
    timeout: Duration,
    completed: BTreeSet<CompletedStep>,
}

impl<'a, W: World> Run<'a, W> {
    pub fn new(world: &'a mut W, timeout: Duration) -> Self {
        Self { world, has_written: false, timeout, completed: BTreeSet::new() }
    }

    /// Gives the last observation, on which the goal was seen to be reached. `basis` is what the intent was made from.
    pub async fn reach(&mut self, intent: &Intent, basis: &Observed) -> Result<Observed, Failure> {
        self.world.follow(intent);
        self.completed.clear();
        let mut waits = Waits::new(self.timeout, self.world.now());
        if intent.stores_record() {
            self.store(intent, basis, &mut waits).await?;
        }
        let mut read = Read::Cached;
        loop {
            let is_fresh = matches!(read, Read::Fresh);
            let seen =
                Observed { completed: self.completed.clone(), ..self.world.observe(intent.depth(), read).await? };
            let step = reconcile::next(intent, &seen);
            if step.needs_fresh_read() && !is_fresh {
                read = Read::Fresh;
                continue;
            }
            let etcd_stands = intent.depth() == Depth::Plane && step.leaves_etcd_alone();
            let took_effect = match step {
                Step::Done => return Ok(seen),
                Step::Stuck(failure) => return Err(failure),
                Step::Do(actions) => self.act(intent, &seen, &actions, &mut waits).await?,
                Step::Wait(wait) => {
                    if waits.gives_up(self.world, &wait, &seen).await? {
                        self.completed.insert(CompletedStep::TimedOut(wait.what.clone()));
                    }
                    self.world.wait(&seen, &wait.objects).await?;
                    // Counted now, because an action that comes next starts the clock anew.
                    waits.spend(&wait.what, self.world.now());
                    true
                }
            };
            read = match (took_effect, etcd_stands) {
                (false, _) => Read::Fresh,
                (true, true) => Read::WithEtcd(seen.etcd),
                (true, false) => Read::Cached,
            };
        }
    }

    /// The first write, unless the record is no longer the one that the plan was made from.
    async fn store(&mut self, intent: &Intent, basis: &Observed, waits: &mut Waits) -> Result<(), Failure> {
        loop {
            let seen = self.world.observe(Depth::Host, Read::Fresh).await?;
            let found = stored_record(&seen)?;
            if found.as_ref() == Some(&intent.initial_record) {
                return Ok(());
            }
            if found != stored_record(basis)? {
                let failure =
                    Failure::new(Reason::Locked, "another run changed the plane after this one made its plan");
                return Err(failure.hint("run this command again"));
            }
            if self.act(intent, &seen, &[Action::SaveRecord(Box::new(intent.initial_record.clone()))], waits).await? {
                return Ok(());
            }
        }
    }

    /// Says whether they seem to have taken effect.
    async fn act(
        &mut self,
        intent: &Intent,
        seen: &Observed,
        actions: &[Action],
        waits: &mut Waits,
    ) -> Result<bool, Failure> {
        actions.iter().try_for_each(|action| guard::check(intent, seen, action))?;
        let is_repeat = waits.announce(self.world, actions);
        self.has_written |= actions.iter().any(|action| !matches!(action, Action::Backup(_)));
        let mut causes = Vec::new();
        for (action, outcome) in actions.iter().zip(self.world.perform(actions, intent, seen).await?) {
            match outcome {
                Ok(completed_step) => self.completed.extend(completed_step.or(action.completed_step())),
                Err(ActionError::Retryable(cause)) => causes.push(cause),
                Err(ActionError::Fatal(failure)) => {
                    return Err(Failure { message: format!("{action}: {}", failure.message), ..failure });
                }
            }
        }
        let Some(first) = actions.first().filter(|_| is_repeat || !causes.is_empty()) else { return Ok(true) };
        waits.retry(self.world, first, causes)?;
        self.world.wait(seen, &[]).await.map(|()| false)
    }
}
