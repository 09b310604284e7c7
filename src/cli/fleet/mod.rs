//! `-A` and `-l`: choosing many planes, reading them, and saying what became of each.

mod rollout;

use std::sync::Arc;

use clap::Args;
use futures::StreamExt;
use serde_json::{Value, json};

pub use self::rollout::{Request, Rollout};
use super::{list, session::Session};
use crate::{
    engine,
    event::Event,
    failure::{Failure, Reason},
    format::Phase,
    observed::{Depth, Observed},
    report::SuccessReason,
    ui::{Outcome, Page},
    words::{at_most, count},
    world::host::Host,
};

const HEADING: &str = "Many planes";
/// How many planes are read at a time. Each takes more than a megabyte.
const READERS: usize = 4;

#[derive(Args, Clone)]
pub struct Selection {
    /// Every plane on the host
    #[arg(short = 'A', long, conflicts_with = "namespace", help_heading = HEADING)]
    all_namespaces: bool,
    /// The planes with these labels, such as env=dev
    ///
    /// It is written as for kubectl. Without -n it looks in every namespace.
    #[arg(short = 'l', long, value_name = "SELECTOR", value_parser = selector, help_heading = HEADING)]
    pub selector: Option<String>,
}

/// An unset variable in a script must not select every plane.
fn selector(text: &str) -> Result<String, String> {
    Some(text.trim().to_owned())
        .filter(|text| !text.is_empty())
        .ok_or_else(|| "it is empty; for every plane, use -A".into())
}

/// A value for each plane, by its namespace.
pub type Each<T> = Vec<(String, Result<T, Failure>)>;

pub struct Fleet {
    pub host: Host,
    /// `None` for a plane without a record.
    planes: Each<Option<Phase>>,
}

impl Selection {
    pub fn is_given(&self) -> bool {
        self.all_namespaces || self.selector.is_some()
    }

    /// `None` where the command is about one plane.
    pub async fn fleet(&self, session: &Session) -> Result<Option<Fleet>, Failure> {
        if !self.is_given() {
            return Ok(None);
        }
        let host = session.host().await?.within(&session.namespace().unwrap_or_default());
        let (readable, unreadable) = list::planes(session, &host, self.selector.as_deref()).await?;
        let phases =
            readable.into_iter().map(|seen| (seen.scope.namespace, Ok(seen.record.map(|record| record.phase))));
        let mut planes =
            Vec::from_iter(phases.chain(unreadable.into_iter().map(|(namespace, failure)| (namespace, Err(failure)))));
        planes.sort_by(|one, other| one.0.cmp(&other.0));
        match &self.selector {
            Some(selector) if planes.is_empty() => {
                let failure =
                    Failure::new(Reason::NotFound, format!("no plane of context {} matches {selector}", host.context));
                Err(failure.hint(format!("see the labels: {}", session.scope("").command("list"))))
            }
            _ => {
                if planes.is_empty() {
                    session.ui.show(&Page::new(format!("No planes were found in context {}.", host.context)));
                }
                Ok(Some(Fleet { host, planes }))
            }
        }
    }
}

impl Fleet {
    /// All that happens there is told with its namespace.
    fn host_of(&self, namespace: &str) -> Host {
        let (mut host, namespace) = (self.host.within(namespace), namespace.to_owned());
        let events = host.api.events.clone();
        host.api.events = Arc::new(move |event: Event| events(Event::Of(namespace.clone(), event.into())));
        host
    }

    /// Does `work` for each plane that can be read, several at a time.
    async fn each<T>(&self, work: impl AsyncFn(Host, Option<Phase>) -> Result<T, Failure>) -> Each<T> {
        let one = async |(namespace, phase): &(String, Result<Option<Phase>, Failure>)| {
            let host = self.host_of(namespace);
            let result = async { work(host.clone(), phase.clone()?).await }.await;
            (host.api.events)(Event::Idle);
            (namespace.clone(), result)
        };
        let mut all: Each<T> = futures::stream::iter(&self.planes)
            .map(|plane| Box::pin(one(plane)))
            .buffer_unordered(READERS)
            .collect()
            .await;
        all.sort_by(|one, other| one.0.cmp(&other.0));
        all
    }

    /// Keeps of each observation only what `report` makes of it.
    pub async fn read<T>(&self, session: &Session, depth: Depth, report: impl Fn(&Observed) -> T) -> Each<T> {
        self.each(async |host, _| {
            let seen = engine::examine(&mut session.world(host, ""), depth, session.timeout()).await?;
            seen.id.as_ref().map(|_| report(&seen)).ok_or_else(gone)
        })
        .await
    }
}

fn gone() -> Failure {
    Failure::new(Reason::NotFound, "the plane has been removed meanwhile")
}

/// The result of the whole command: `reason` unless a plane has failed, and then that of the first in `endings`.
pub fn outcome(endings: Each<(SuccessReason, Value)>, reason: SuccessReason, page: Page) -> Outcome {
    let failures =
        Vec::from_iter(endings.iter().filter_map(|(namespace, ending)| Some((namespace, ending.as_ref().err()?))));
    let lines = Vec::from_iter(
        failures.iter().map(|(namespace, failure)| format!("{namespace}: {}", failure.message.replace('\n', "\n  "))),
    );
    let whole = failures.first().map(|(_, first)| Failure {
        message: at_most(20, &lines)
            .fold(format!("{} of {} failed:", failures.len(), count(endings.len(), "plane")), |all, line| {
                format!("{all}\n- {line}")
            }),
        ..(*first).clone()
    });
    let mut planes = Vec::from_iter(endings.into_iter().map(|(namespace, ending)| {
        let (reason, code, mut fields) = match ending {
            Ok((reason, fields)) => (json!(reason), reason.exit_code(), fields),
            Err(failure) => (json!(failure.reason), failure.reason.exit_code(), json!(failure)),
        };
        (fields["namespace"], fields["reason"], fields["exitCode"]) = (json!(namespace), reason, json!(code));
        fields
    }));
    planes.sort_by(|one, other| one["namespace"].as_str().cmp(&other["namespace"].as_str()));
    match whole {
        Some(failure) => Outcome::Partial { failure, fields: json!({"planes": planes}), page },
        None => Outcome::report(reason, json!({"planes": planes}), page),
    }
}
