//! Finds the host as kubectl would.

use std::{env, net::IpAddr, path::PathBuf, time::Duration};

use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use serde_json::Value;

use super::{
    Api, ApiError, Host,
    api::{get, root_cause},
};
use crate::{
    event::Events,
    failure::{Failure, Reason},
};

/// `connect` sets it to the kubeconfig that it has made.
pub const CONNECTED: &str = "CTL_CONNECTED";

pub struct Target {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub timeout: Duration,
}

fn bad(message: String) -> Failure {
    Failure::new(Reason::BadKubeconfig, message)
        .hint("name a working one with --kubeconfig, and its context with --context")
}

impl Target {
    pub async fn connect(&self, events: Events) -> Result<Host, Failure> {
        let (context, config) = self.config().await?;
        let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();

        let context_namespace = config.default_namespace.clone();
        // A little is held back, to free the lock and still end within the timeout.
        let api = Api::new(config, server, self.timeout.mul_f32(0.85), events).map_err(|error| {
            let why = error.downcast_ref().map_or_else(|| format!("{error:#}"), describe);
            bad(format!("the context {context} cannot be used: {why}"))
        })?;
        // Until the host has answered once, these mean a wrong address and not a bad moment.
        let is_wrong = |cause: &str| {
            ["refused", "lookup", "certificate", "unreachable", "No route", "corrupt message"]
                .iter()
                .any(|sign| cause.contains(sign))
        };
        let is_retryable = |error: &ApiError| {
            error.is_retryable() && !matches!(error, ApiError::Unreachable { cause, .. } if is_wrong(cause))
        };
        let hint = |error: ApiError| {
            Failure::from(error)
                .or_hint(format!("check that the context {context} is the right one and that its cluster is up"))
        };
        let answer =
            api.with_timeout(api.timeout.min(Duration::from_secs(30))).fetch(get("/version"), is_retryable).await;
        let version: Value = serde_json::from_slice(&answer.map_err(hint)?).unwrap_or_default();
        Ok(Host {
            api,
            context,
            namespace: String::new(),
            context_namespace,
            version,
            jobs: Default::default(),
            tls_route_version: Default::default(),
        })
    }

    async fn config(&self) -> Result<(String, Config), Failure> {
        let paths = self.paths();
        if self.kubeconfig.is_none() && env::var_os(CONNECTED).is_some_and(|own| paths == [own]) {
            let failure = Failure::new(
                Reason::BadKubeconfig,
                "this runs inside ctl connect, where KUBECONFIG leads to the plane and not to its host",
            );
            return Err(failure.hint("run it outside, or name the host's kubeconfig with --kubeconfig"));
        }
        let mut merged: Option<Kubeconfig> = None;
        // Entries of a list may be missing. A file that was named may not.
        for path in paths.iter().filter(|path| self.kubeconfig.is_some() || path.exists()) {
            let unreadable = |error: KubeconfigError| {
                bad(format!("the kubeconfig {} cannot be read: {}", path.display(), summary(&error)))
            };
            let mut next = Kubeconfig::read_from(path).map_err(unreadable)?;
            next.current_context.take_if(|name| name.is_empty());
            merged = Some(merged.unwrap_or_default().merge(next).map_err(unreadable)?);
        }
        let Some(merged) = merged.filter(|merged| !merged.contexts.is_empty()) else {
            let tried: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
            let in_cluster = Config::incluster().ok().filter(|_| self.context.is_none() && self.kubeconfig.is_none());
            return in_cluster
                .map(|config| ("in-cluster".to_owned(), config))
                .ok_or_else(|| bad(format!("found no kubeconfig with a context at {}", tried.join(", "))));
        };
        let known: Vec<_> = merged.contexts.iter().map(|context| context.name.as_str()).collect();
        let name = match self.context.clone().or(merged.current_context.clone()).filter(|name| !name.is_empty()) {
            Some(name) if known.contains(&name.as_str()) => name,
            Some(name) => {
                return Err(bad(format!("the kubeconfig has no context {name:?}; it has {}", known.join(", "))));
            }
            None => return Err(bad(format!("the kubeconfig has no current context; it has {}", known.join(", ")))),
        };
        let options = KubeConfigOptions { context: Some(name.clone()), ..KubeConfigOptions::default() };
        let cluster = merged
            .contexts
            .iter()
            .find(|context| context.name == name)
            .and_then(|context| Some(&context.context.as_ref()?.cluster));
        let own_proxy = merged
            .clusters
            .iter()
            .find(|named| Some(&named.name) == cluster)
            .and_then(|named| named.cluster.as_ref()?.proxy_url.clone());
        match Config::from_custom_kubeconfig(merged, &options).await {
            Ok(mut config) => {
                config.proxy_url = proxy(own_proxy, &config);
                trim_token(&mut config);
                Ok((name, config))
            }
            Err(error) => Err(bad(format!("the context {name} cannot be used: {}", summary(&error)))),
        }
    }

    fn paths(&self) -> Vec<PathBuf> {
        match (&self.kubeconfig, env::var_os("KUBECONFIG").filter(|list| !list.is_empty())) {
            (Some(path), _) => vec![path.clone()],
            (None, Some(list)) => env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect(),
            (None, None) => env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
        }
    }
}

/// As in Go, and not as in kube: the cluster's own proxy ignores `NO_PROXY`, loopback ignores the
/// environment's, an exception may name a port, and a proxy without a scheme is HTTP.
fn proxy(own: Option<String>, config: &Config) -> Option<http::Uri> {
    let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    let exceptions = env::var("NO_PROXY").or(env::var("no_proxy")).unwrap_or_default();
    let is_excepted = exceptions
        .split(',')
        .any(|entry| config.cluster_url.authority().is_some_and(|server| *server == *entry.trim()));
    let inherited = config.proxy_url.as_ref().filter(|_| !is_local && !is_excepted).map(ToString::to_string);
    let chosen = own.filter(|url| !url.is_empty()).or(inherited)?;
    if chosen.contains("://") { chosen } else { format!("http://{chosen}") }.parse().ok()
}

/// kube would send a token file's last line break along. Any other file stays one, to be read again as it rotates.
fn trim_token(config: &mut Config) {
    let text = config.auth_info.token_file.as_ref().and_then(|path| std::fs::read_to_string(path).ok());
    if let Some(text) = text.filter(|text| text.trim() != text) {
        (config.auth_info.token, config.auth_info.token_file) = (Some(text.trim().into()), None);
    }
}

/// A parser's message quotes the file, and so can quote a key.
fn summary(error: &KubeconfigError) -> String {
    let text = error.to_string();
    match (error, text.find("line ")) {
        (KubeconfigError::Parse(_), Some(at)) => {
            let line: String = text[at + 5..].chars().take_while(char::is_ascii_digit).collect();
            format!("it is not a kubeconfig in YAML or JSON; see line {line}")
        }
        (KubeconfigError::Parse(_), None) => "it is not a kubeconfig in YAML or JSON".into(),
        (KubeconfigError::ReadConfig(cause, _), _) => cause.to_string(),
        _ => text,
    }
}

/// A credential plugin's output can hold a token.
pub fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Auth(kube::client::AuthError::AuthExecRun { cmd, out }) => {
            format!("its credential plugin {cmd} failed ({})", out.status)
        }
        kube::Error::Auth(kube::client::AuthError::AuthExecParse(_)) => {
            "its credential plugin gave no credentials".into()
        }
        kube::Error::Auth(cause) => cause.to_string(),
        other => root_cause(other),
    }
}
