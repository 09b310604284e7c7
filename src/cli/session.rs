//! What one run of `ctl` has for all of its life: its options, the terminal, its lock and its signals.

use std::{
    cell::{Cell, RefCell},
    sync::Arc,
    time::Duration,
};

use futures::future::try_join_all;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::SetOnce,
};

use super::Options;
use crate::{
    engine,
    event::Event,
    failure::{Failure, Reason},
    format::Scope,
    observed::{Depth, Kind, Observed},
    reconcile::health,
    spec::Profile,
    ui::Ui,
    words::quoted,
    world::{
        Cluster, LockSlot, Observer,
        host::{Host, Target, inventory, job},
    },
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Session {
    pub ui: Arc<Ui>,
    pub options: RefCell<Options>,
    /// The command line, without the program.
    pub words: Vec<String>,
    /// One for each plane that it may change.
    locks: RefCell<Vec<LockSlot>>,
    has_released_one: Cell<bool>,
    has_looked_at_the_context: Cell<bool>,
    /// A program that was started for the user, and that decides itself what a signal means.
    pub child: Cell<Option<Pid>>,
    program: &'static str,
    /// Once it has answered.
    host: SetOnce<Host>,
}

impl Session {
    pub fn new(options: Options, program: &'static str, words: Vec<String>) -> Self {
        let ui = Ui::new(options.output, options.verbosity());
        Self {
            ui,
            options: RefCell::new(options),
            words: words.into_iter().skip(1).collect(),
            locks: RefCell::default(),
            has_released_one: Cell::default(),
            has_looked_at_the_context: Cell::default(),
            child: Cell::default(),
            program,
            host: SetOnce::new(),
        }
    }

    pub fn timeout(&self) -> Duration {
        self.options.borrow().timeout.map_or(DEFAULT_TIMEOUT, |duration| duration.0)
    }

    pub fn namespace(&self) -> Option<String> {
        self.options.borrow().namespace.clone()
    }

    pub fn warn(&self, text: impl Into<String>) {
        self.ui.tell(Event::Warning(text.into()));
    }

    pub fn scope(&self, namespace: &str) -> Scope {
        let options = self.options.borrow();
        let given = [
            ("--kubeconfig", options.kubeconfig.as_ref().map(|path| path.display().to_string())),
            ("--context", options.context.clone()),
        ];
        let host_flags: String =
            given.into_iter().filter_map(|(flag, value)| Some(format!(" {flag} {}", quoted(&value?)))).collect();
        Scope { program: self.program, namespace: namespace.to_owned(), host_flags }
    }

    pub fn command_line<'a>(&self, words: impl IntoIterator<Item = &'a str>) -> String {
        words.into_iter().fold(self.program.to_owned(), |line, word| format!("{line} {}", quoted(word)))
    }

    /// The host, with all of its namespaces.
    pub async fn host(&self) -> Result<Host, Failure> {
        if let Some(host) = self.host.get() {
            return Ok(host.clone());
        }
        let options = self.options.borrow().clone();
        let target = Target { kubeconfig: options.kubeconfig, context: options.context, timeout: self.timeout() };
        target.connect(self.ui.events()).await.inspect(|host| drop(self.host.set(host.clone())))
    }

    /// Each step of `work` has its own timeout, and several in a row would outlast `--timeout`.
    pub async fn unless_silent<T>(&self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let ending = tokio::select! {
            biased;
            ending = Box::pin(work) => ending,
            error = async { self.host.wait().await.api.silence().await } => Err(error.into()),
        };
        ending.map_err(|failure| match failure.reason {
            Reason::HostUnreachable => failure.or_hint("run the same command again once the host answers"),
            _ => failure,
        })
    }

    /// The namespace that was named, else the one of the profiles' own that holds a plane, else that of `profile`.
    pub async fn locate(&self, profile: Option<Profile>) -> Result<Host, Failure> {
        let host = self.host().await?;
        if let Some(namespace) = self.namespace() {
            return Ok(host.within(&namespace));
        }
        let candidates = Profile::ALL.map(|profile| host.within(profile.default_namespace()));
        let has_plane = try_join_all(candidates.iter().map(inventory::holds_plane)).await?;
        match candidates
            .iter()
            .zip(has_plane)
            .filter(|(_, holds)| *holds)
            .map(|(host, _)| host)
            .collect::<Vec<&Host>>()
            .as_slice()
        {
            [] => self.named_or(profile.unwrap_or(Profile::Kubernetes).default_namespace()).await,
            [only] => self.named_or(&only.namespace).await,
            [first, second, ..] => {
                Err(Failure::refused(format!("both {} and {} hold a plane", first.namespace, second.namespace))
                    .hint("name one with -n"))
            }
        }
    }

    /// The namespace that was named, or else `usual`. Unlike kubectl, it does not go by the context's, and says so.
    pub async fn named_or(&self, usual: &str) -> Result<Host, Failure> {
        let (host, named) = (self.host().await?, self.namespace());
        let other = &host.context_namespace;
        if named.is_none()
            && other != usual
            && !self.has_looked_at_the_context.replace(true)
            && inventory::holds_plane(&host.within(other)).await.unwrap_or_default()
        {
            self.warn(format!(
                "this is about namespace {usual}; for the plane in {other}, which the context names, add -n {other}"
            ));
        }
        Ok(host.within(named.as_deref().unwrap_or(usual)))
    }

    pub fn world(&self, host: Host, command: &'static str) -> Cluster {
        let scope = self.scope(&host.namespace);
        let lock = LockSlot::default();
        self.locks.borrow_mut().push(lock.clone());
        Cluster::new(host, scope, command, lock)
    }

    /// For the commands that only read a plane.
    pub async fn plane(&self, depth: Depth) -> Result<(Observer, Observed), Failure> {
        let mut world = self.world(self.locate(None).await?, "");
        let seen = engine::examine(&mut world, depth, self.timeout()).await?;
        match seen.id {
            Some(_) => Ok((world.observer, seen)),
            None => Err(self.not_found(world.host()).await),
        }
    }

    pub async fn not_found(&self, host: &Host) -> Failure {
        let message = format!("namespace {} of context {} holds no plane", host.namespace, host.context);
        // What is left of a deinit may be a namespace that does not go.
        let namespace = host.get(Kind::Namespace, &host.namespace).await.unwrap_or_default();
        if let Some(going) = health::terminating_namespace(&Observed { namespace, ..Observed::default() }) {
            return Failure::new(Reason::NotFound, format!("{message}\n{going}"));
        }
        let others: Vec<_> = inventory::planes(&host.within(""), &Scope::default(), None)
            .await
            .unwrap_or_default()
            .into_iter()
            .map(|(namespace, _)| namespace)
            .collect();
        match others.len() {
            0 => Failure::new(Reason::NotFound, message)
                .hint(format!("install one: {}", self.scope(&host.namespace).command("init"))),
            count => {
                let more = count
                    .checked_sub(10)
                    .filter(|more| *more > 0)
                    .map(|more| format!(" and {more} more"))
                    .unwrap_or_default();
                Failure::new(
                    Reason::NotFound,
                    format!("{message}; there are planes in {}{more}", others[..count.min(10)].join(", ")),
                )
                .hint("name one with -n")
            }
        }
    }

    /// After a signal or with the host gone, the user is not kept waiting for what lapses anyway.
    fn time_to_clean_up(&self, after: Option<Reason>) -> Duration {
        let hurried = matches!(after, Some(Reason::Interrupted | Reason::Terminated | Reason::HostUnreachable));
        (self.timeout() / 10).min(Duration::from_secs(if hurried { 2 } else { 15 }))
    }

    pub async fn remove_jobs(&self, after: Option<Reason>) {
        if let Some(host) = self.host.get() {
            let _ = tokio::time::timeout(self.time_to_clean_up(after), job::remove_all(host)).await;
        }
    }

    pub async fn release_locks(&self, after: Option<Reason>) {
        let locks = self.locks.borrow().clone();
        futures::future::join_all(locks.iter().map(|lock| self.release(lock, after))).await;
    }

    pub async fn release(&self, slot: &LockSlot, after: Option<Reason>) {
        let timeout = self.time_to_clean_up(after);
        // It stays in its slot until it is freed, so that a signal meanwhile does not leave it behind.
        let Some(lock) = slot.borrow().clone() else { return };
        self.has_released_one.set(true);
        if let Err(error) = lock.release(timeout).await {
            self.warn(format!("the lock could not be freed, and lapses by itself within 15s: {error}"));
        }
        slot.take();
    }

    /// Returns when a signal has asked this run to stop.
    pub async fn interruption(&self) -> Failure {
        let (Ok(mut interrupt), Ok(mut terminate)) = (signal(SignalKind::interrupt()), signal(SignalKind::terminate()))
        else {
            return std::future::pending().await;
        };
        loop {
            let (reason, sent) = tokio::select! {
                _ = interrupt.recv() => (Reason::Interrupted, Signal::INT),
                _ = terminate.recv() => (Reason::Terminated, Signal::TERM),
            };
            match self.child.get() {
                // A terminal has sent Ctrl-C to the child already.
                Some(_) if reason == Reason::Interrupted && self.ui.can_ask() => {}
                Some(child) => drop(kill_process(child, sent)),
                None if !self.has_released_one.get()
                    && self.locks.borrow().iter().all(|lock| lock.borrow().is_none()) =>
                {
                    return Failure::new(reason, "stopped; nothing was changed");
                }
                None => {
                    return Failure::new(reason, "stopped before the work was finished")
                        .hint("run the same command again to finish it");
                }
            }
        }
    }
}
