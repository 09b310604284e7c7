use std::{io, time::Duration};

use clap::Args;
use kube::api::LogParams;
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::session::Session;
use crate::{
    engine::Read,
    failure::{Failure, Reason},
    observed::{Depth, Kind, Object, Observed, own_containers},
    report::SuccessReason,
    spec::{Component, HumanDuration, SNAPSHOT},
    ui::{Format, Outcome, Page},
    words::listed,
    world::host::logs::{Line, Logs, Source},
};

const LOOK_FOR_PODS_EVERY: Duration = Duration::from_secs(1);

/// Show the logs of the plane's pods, merged by time
#[derive(Args)]
#[command(after_help = "Examples:\n  ctl logs apiserver --since 10m\n  ctl logs etcd -f --tail 20")]
pub struct Arguments {
    /// Such as etcd or apiserver, or one pod [default: all]
    component: Option<String>,
    /// Go on with new lines, also of pods that come later
    #[arg(short, long, conflicts_with = "previous")]
    follow: bool,
    /// Only lines that are at most this old
    #[arg(long, value_name = "DURATION")]
    since: Option<HumanDuration>,
    /// Only the last lines of each pod
    #[arg(long, value_name = "N")]
    tail: Option<u32>,
    /// Those from before the last restart
    #[arg(short, long)]
    previous: bool,
    /// An extra container, in place of the component's own
    #[arg(short, long, value_name = "NAME")]
    container: Option<String>,
    /// Begin each line with its time
    #[arg(long)]
    timestamps: bool,
}

/// By its name, its key in the file, or its name without `kube-` or `karmada-`.
fn component<'a>(asked: &str, all: &[&'a Component]) -> Option<&'a Component> {
    let is_short = |component: &&&Component| component.name.split_once('-').is_some_and(|(_, rest)| rest == asked);
    all.iter()
        .find(|component| [component.name, component.key].contains(&asked))
        .or(all.iter().rfind(is_short))
        .copied()
}

impl Arguments {
    pub async fn run(self, session: &Session) -> Result<Outcome, Failure> {
        let is_text = session.options.borrow().output == Format::Text;
        if self.follow && !is_text {
            return Err(Failure::invalid("--follow never ends, so it has no result for --output; leave one out"));
        }
        let (mut observer, seen) = session.plane(Depth::Host).await?;
        let name = self.chosen(&seen)?;
        let sources = self.sources(name.as_deref(), &seen);
        let params = LogParams {
            previous: self.previous,
            since_seconds: self.since.map(|since| since.0.as_secs().max(1).cast_signed()),
            tail_lines: self.tail.map(i64::from),
            ..LogParams::default()
        };
        let (mut logs, readable) = Logs::open(&observer.host, &sources, params).await;
        if readable == 0 && !self.follow {
            let why = if seen.is_paused() { ", because the plane is paused" } else { "" };
            return Err(Failure::new(Reason::NotFound, format!("no such pod has a log to show{why}"))
                .hint(seen.scope.see_status()));
        }
        let is_one_pod = sources.iter().any(|source| Some(&source.pod) == name.as_ref());
        let (mut kept, show) = (Vec::new(), |line: &Line| {
            let time = line.time.filter(|_| self.timestamps).map(|time| format!("{time:.6} ")).unwrap_or_default();
            session.ui.log_line((!is_one_pod).then_some(&line.source.pod), &format!("{time}{}", line.text))
        });
        while let Some(line) = logs.next_written().await {
            if !is_text {
                kept.push(line);
            } else if let Err(error) = show(&line) {
                return unwritable(&error);
            }
        }
        if !self.follow {
            return Ok(Outcome::report(SuccessReason::Listed, json!({"lines": kept}), Page::default()));
        }
        loop {
            logs.follow(self.sources(name.as_deref(), &observer.observe(Depth::Host, Read::Cached).await?)).await;
            let deadline = Instant::now() + LOOK_FOR_PODS_EVERY;
            while let Ok(line) = timeout_at(deadline, logs.next_followed()).await {
                if let Err(error) = show(&line) {
                    return unwritable(&error);
                }
            }
            observer.change(Duration::ZERO).await;
        }
    }

    /// The name of a component or of a pod.
    fn chosen(&self, seen: &Observed) -> Result<Option<String>, Failure> {
        let Some(asked) = self.component.as_deref().map(|asked| asked.trim_start_matches("pod/")) else {
            return Ok(None);
        };
        let all = Vec::from_iter(
            seen.spec().into_iter().flat_map(|spec| spec.workloads().chain(spec.repository().map(|_| &SNAPSHOT))),
        );
        let is_there = seen.pods.iter().any(|pod| pod.name() == asked || pod.component == asked);
        match component(asked, &all).map(|component| component.name).or(is_there.then_some(asked)) {
            Some(name) => Ok(Some(name.to_owned())),
            None => Err(Failure::new(Reason::NotFound, format!("the plane has no component or pod {asked:?}"))
                .hint(format!("it has {}", listed(all.iter().map(|component| component.key))))),
        }
    }

    fn sources(&self, name: Option<&str>, seen: &Observed) -> Vec<Source> {
        let of = |pod: &Object| {
            let has = |name: &&str| pod.items("/spec/containers").iter().any(|container| container["name"] == *name);
            let containers = self
                .container
                .as_deref()
                .map_or_else(|| own_containers(pod), |asked| Vec::from_iter(Some(asked).filter(has)));
            Vec::from_iter(containers.into_iter().map(|container| Source {
                pod: pod.name().to_owned(),
                container: container.to_owned(),
                uid: pod.uid(),
            }))
        };
        seen.of(Kind::Pod)
            .filter(|pod| name.is_none_or(|name| [pod.name(), pod.component()].contains(&name)))
            .flat_map(of)
            .collect()
    }
}

/// A reader that has seen enough is no failure.
fn unwritable(error: &io::Error) -> Result<Outcome, Failure> {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Ok(Outcome::Exit(0)),
        _ => Err(Failure::new(Reason::Failed, format!("the log cannot be written: {error}"))),
    }
}
