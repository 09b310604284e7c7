//! Requests to a Kubernetes API, repeated for as long as their failure may pass.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use bytes::Bytes;
use kube::{
    client::Body,
    core::{Status, request, response::StatusCause},
};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout_at};

use crate::{
    event::{Event, Events},
    failure::{Failure, Reason},
};

/// A reply that takes longer is taken for lost.
const ATTEMPT: Duration = Duration::from_secs(20);
/// A server that answers, and keeps answering with an error, means it.
const MOST_REFUSALS: u32 = 14;

#[derive(Clone)]
pub struct Api {
    /// With the time at which it got its credentials.
    client: Arc<Mutex<(kube::Client, Instant)>>,
    config: Arc<kube::Config>,
    pub server: String,
    /// How long one request is repeated.
    pub timeout: Duration,
    pub events: Events,
}

/// What the methods of `kube::core::Request` give.
pub type Call = Result<http::Request<Vec<u8>>, request::Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{message}")]
    Status { code: u16, message: String, causes: Vec<StatusCause>, retry_after: Option<Duration> },
    #[error("cannot reach {server}: {cause}")]
    Unreachable { server: String, cause: String },
    #[error("{0}")]
    Garbled(String),
}

impl ApiError {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status { code, .. } => Some(*code),
            Self::Unreachable { .. } | Self::Garbled(_) => None,
        }
    }

    /// What was read has changed or gone since, which includes a write whose first reply was lost.
    pub fn is_stale(&self) -> bool {
        // A patch that names another UID counts as a change of that field, and is invalid.
        let is_uid = |cause: &StatusCause| cause.field == "metadata.uid";
        matches!(self, Self::Status { code, causes, .. } if matches!(code, 404 | 409) || causes.iter().any(is_uid))
    }

    pub fn is_retryable(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Status { code: 408 | 429 | 500 | 502..=504, .. })
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        match &error {
            ApiError::Unreachable { .. } => Self::new(Reason::HostUnreachable, error.to_string()),
            ApiError::Status { code: 401, .. } => {
                Self::new(Reason::Failed, "the host does not accept the kubeconfig's credentials")
                    .hint("log in again, or choose others with --kubeconfig or --context")
            }
            _ => Self::new(Reason::Failed, error.to_string()),
        }
    }
}

/// For a path that is given whole, which `kube::core::Request` has no method for.
pub fn get(path: &str) -> Call {
    http::Request::get(path).body(Vec::new()).map_err(request::Error::BuildRequest)
}

impl Api {
    pub fn new(config: kube::Config, server: String, timeout: Duration, events: Events) -> anyhow::Result<Self> {
        let client = Mutex::new((super::client::connect(&config)?, Instant::now())).into();
        Ok(Self { client, config: config.into(), server, timeout, events })
    }

    pub fn client(&self) -> kube::Client {
        self.client.lock().unwrap_or_else(PoisonError::into_inner).0.clone()
    }

    /// A credential plugin's certificate can end during a run. Says whether there are newer credentials than at `sent`.
    fn log_in_again(&self, sent: Instant) -> bool {
        let mut current = self.client.lock().unwrap_or_else(PoisonError::into_inner);
        if self.config.auth_info.exec.is_some()
            && current.1 <= sent
            && let Ok(client) = super::client::connect(&self.config)
        {
            *current = (client, Instant::now());
        }
        current.1 > sent
    }

    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// Returns within the timeout once the server has stopped answering, whatever else is under way.
    pub async fn silence(&self) -> ApiError {
        let pause = self.timeout / 8;
        let api = self.with_timeout(self.timeout - pause);
        loop {
            sleep(pause).await;
            if let Err(error @ ApiError::Unreachable { .. }) = api.fetch(get("/version"), ApiError::is_retryable).await
            {
                return error;
            }
        }
    }

    pub async fn get(&self, path: &str) -> Result<Option<Value>, ApiError> {
        self.find(get(path)).await
    }

    /// `None` if it is not found.
    pub async fn find(&self, call: Call) -> Result<Option<Value>, ApiError> {
        match self.call(call).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            other => other.map(Some),
        }
    }

    pub async fn call(&self, call: Call) -> Result<Value, ApiError> {
        let bytes = self.fetch(call, ApiError::is_retryable).await?;
        serde_json::from_slice(&bytes)
            .map_err(|_| ApiError::Garbled(format!("{} does not answer like a Kubernetes API", self.server)))
    }

    pub async fn fetch(&self, call: Call, is_retryable: impl Fn(&ApiError) -> bool) -> Result<Bytes, ApiError> {
        let request = call.map_err(|error| ApiError::Garbled(error.to_string()))?.map(Bytes::from);
        let deadline = Instant::now() + self.timeout;
        let mut pause = Duration::from_millis(25);
        let (mut refusals, mut has_logged_in) = (0, false);
        loop {
            let sent = Instant::now();
            let limit = deadline.min(sent + ATTEMPT.min(self.timeout / 2).max(Duration::from_secs(1)));
            let error = match timeout_at(limit, self.attempt(request.clone())).await {
                Ok(Ok(bytes)) => return Ok(bytes),
                Ok(Err(error)) => error,
                Err(_) => self.unreachable("it does not answer"),
            };
            if error.code() == Some(401) && !has_logged_in && self.log_in_again(sent) {
                has_logged_in = true;
                continue;
            }
            let delay = match &error {
                ApiError::Status { retry_after: Some(asked), .. } => pause.max(*asked),
                _ => pause,
            };
            refusals += u32::from(error.code().is_some_and(|code| code < 502 && code != 429));
            if !is_retryable(&error) || refusals >= MOST_REFUSALS || Instant::now() + delay >= deadline {
                return Err(error);
            }
            (self.events)(Event::Detail(format!("repeating {} {}: {error}", request.method(), request.uri())));
            sleep(delay).await;
            pause = (pause * 2).min(Duration::from_secs(1));
        }
    }

    async fn attempt(&self, request: http::Request<Bytes>) -> Result<Bytes, ApiError> {
        let response = self.client().send(request.map(Body::from)).await.map_err(|error| self.broken(&error))?;
        let code = response.status();
        let seconds = response
            .headers()
            .get(http::header::RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse::<u16>().ok());
        let body = response.into_body().collect_bytes().await.map_err(|error| self.broken(&error))?;
        if code.is_success() {
            return Ok(body);
        }
        let Status { message, details, .. } = serde_json::from_slice(&body).unwrap_or_default();
        let message = if message.is_empty() { format!("{} answered {code}", self.server) } else { message };
        let causes = details.map(|details| details.causes).unwrap_or_default();
        Err(ApiError::Status {
            code: code.as_u16(),
            message,
            causes,
            retry_after: seconds.map(|seconds| Duration::from_secs(seconds.into())),
        })
    }

    fn broken(&self, error: &kube::Error) -> ApiError {
        match error {
            kube::Error::Auth(_) => ApiError::Garbled(format!(
                "the kubeconfig's credentials cannot be had: {}",
                super::kubeconfig::describe(error)
            )),
            _ => self.unreachable(&root_cause(error)),
        }
    }

    fn unreachable(&self, cause: &str) -> ApiError {
        ApiError::Unreachable { server: self.server.clone(), cause: cause.to_owned() }
    }
}

pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().map(ToString::to_string).unwrap_or_default()
}
