//! The logs of a plane's pods, as one stream.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, anyhow};
use futures::{
    AsyncBufReadExt, StreamExt,
    future::join_all,
    stream::{self, LocalBoxStream, SelectAll},
};
use jiff::Timestamp;
use kube::api::LogParams;
use serde::Serialize;

use super::{Host, api::root_cause, tunnel};
use crate::{event::Event, format::Uid};

/// A node that is down does not refuse, it is silent.
const OPENING_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Source {
    pub pod: String,
    pub container: String,
    /// A member's pod comes back under the same name.
    #[serde(skip)]
    pub uid: Uid,
}

#[derive(Serialize)]
pub struct Line {
    #[serde(flatten)]
    pub source: Source,
    pub time: Option<Timestamp>,
    pub text: String,
}

async fn open(host: &Host, source: &Source, params: LogParams) -> Result<LocalBoxStream<'static, Line>> {
    let params = LogParams { container: Some(source.container.clone()), timestamps: true, ..params };
    let opened = tokio::time::timeout(OPENING_TIMEOUT, tunnel::pods(host).log_stream(&source.pod, &params)).await;
    let log = opened.context("its node does not answer")?.map_err(|error| match error {
        kube::Error::Api(status) => anyhow!(status.message),
        other => anyhow!(root_cause(&other)),
    })?;
    let lines = stream::unfold((Box::pin(log), source.clone()), async |(mut log, source)| {
        let mut bytes = Vec::new();
        log.read_until(b'\n', &mut bytes).await.ok().filter(|length| *length > 0)?;
        let whole = String::from_utf8_lossy(&bytes);
        let whole = whole.trim_end_matches(['\r', '\n']);
        let timed = whole.split_once(' ').and_then(|(time, text)| Some((Some(time.parse().ok()?), text)));
        let (time, text) = timed.unwrap_or((None, whole));
        Some((Line { source: source.clone(), time, text: text.to_owned() }, (log, source)))
    });
    Ok(lines.boxed_local())
}

pub struct Logs {
    host: Host,
    params: LogParams,
    /// The time of the last line of each that was there at the start, or has been followed since.
    positions: BTreeMap<Source, Option<Timestamp>>,
    /// What has been written so far, each with its next line.
    backlog: Vec<(Line, LocalBoxStream<'static, Line>)>,
    /// Each ends by naming its source.
    followed: SelectAll<LocalBoxStream<'static, Result<Line, Source>>>,
    open: Vec<Source>,
}

impl Logs {
    /// Also gives how many of the sources could be read. The others are warned of.
    pub async fn open(host: &Host, sources: &[Source], params: LogParams) -> (Self, usize) {
        let (mut backlog, mut readable) = (Vec::new(), 0);
        for (source, opened) in
            sources.iter().zip(join_all(sources.iter().map(|source| open(host, source, params.clone()))).await)
        {
            match opened {
                Ok(mut lines) => {
                    readable += 1;
                    backlog.extend(lines.next().await.map(|first| (first, lines)));
                }
                Err(error) => {
                    (host.api.events)(Event::Warning(format!("pod {} has no log to show: {error}", source.pod)))
                }
            }
        }
        let positions = sources.iter().map(|source| (source.clone(), None)).collect();
        (
            Self { host: host.clone(), params, positions, backlog, followed: SelectAll::new(), open: Vec::new() },
            readable,
        )
    }

    /// The oldest line that is left of what had been written at the start.
    pub async fn next_written(&mut self) -> Option<Line> {
        let oldest = (0..self.backlog.len()).min_by_key(|at| self.backlog[*at].0.time)?;
        let (line, mut rest) = self.backlog.swap_remove(oldest);
        self.backlog.extend(rest.next().await.map(|next| (next, rest)));
        self.note(&line);
        Some(line)
    }

    fn note(&mut self, line: &Line) {
        let position = self.positions.entry(line.source.clone()).or_default();
        *position = line.time.max(*position);
    }

    /// Follows those that it does not follow yet, each from where it was. One that cannot be read is left for later.
    pub async fn follow(&mut self, sources: Vec<Source>) {
        self.positions.retain(|known, _| sources.contains(known));
        let due = Vec::from_iter(sources.into_iter().filter(|source| !self.open.contains(source)));
        let params = |source: &Source| match self.positions.get(source) {
            Some(None) => LogParams { follow: true, ..self.params.clone() },
            later => LogParams { follow: true, since_time: later.copied().flatten(), ..LogParams::default() },
        };
        let opened = join_all(due.iter().map(|source| open(&self.host, source, params(source)))).await;
        for (source, lines) in due.into_iter().zip(opened).filter_map(|(source, opened)| Some((source, opened.ok()?))) {
            // The host takes whole seconds, and so repeats some lines.
            let last = self.positions.get(&source).copied().flatten();
            let new = lines.filter(move |line| std::future::ready(line.time > last)).map(Ok);
            self.followed.push(new.chain(stream::iter([Err(source.clone())])).boxed_local());
            self.open.push(source);
        }
    }

    /// Waits for a line from any that it follows.
    pub async fn next_followed(&mut self) -> Line {
        loop {
            match self.followed.next().await {
                Some(Ok(line)) => {
                    self.note(&line);
                    return line;
                }
                Some(Err(ended)) => self.open.retain(|source| *source != ended),
                None => std::future::pending().await,
            }
        }
    }
}
