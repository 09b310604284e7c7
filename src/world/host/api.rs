//! Requests to a Kubernetes API, repeated for as long as their failure may pass.

use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, header};
use kube::client::Body;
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
    pub client: kube::Client,
    pub server: String,
    /// How long one request is repeated.
    pub timeout: Duration,
    pub events: Events,
}

#[derive(Clone)]
pub struct Call {
    pub method: Method,
    pub path: String,
    pub content_type: &'static str,
    pub accept: &'static str,
    pub body: Bytes,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{message}")]
    Status { code: u16, message: String },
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
        let other_object = |message: &str| message.contains("metadata.uid") || message.contains("UID in precondition");
        matches!(self, Self::Status { code, message } if matches!(code, 404 | 409) || other_object(message))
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

impl Call {
    pub fn get(path: String) -> Self {
        Self { method: Method::GET, path, content_type: "application/json", accept: "*/*", body: Bytes::new() }
    }

    pub fn send(method: Method, path: String, body: Value) -> Self {
        Self { method, body: body.to_string().into(), ..Self::get(path) }
    }

    pub fn apply(path: &str, body: Value) -> Self {
        let path = format!("{path}?fieldManager={}&force=true", crate::format::names::MANAGER);
        Self { content_type: "application/apply-patch+yaml", ..Self::send(Method::PATCH, path, body) }
    }

    pub fn merge(path: String, patch: Value) -> Self {
        Self { content_type: "application/merge-patch+json", ..Self::send(Method::PATCH, path, patch) }
    }
}

impl Api {
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// Returns within the timeout once the server has stopped answering, whatever else is under way.
    pub async fn silence(&self) -> ApiError {
        let pause = self.timeout / 8;
        let api = self.with_timeout(self.timeout - pause);
        loop {
            sleep(pause).await;
            if let Err(error @ ApiError::Unreachable { .. }) =
                api.fetch(&Call::get("/version".into()), ApiError::is_retryable).await
            {
                return error;
            }
        }
    }

    pub async fn get(&self, path: &str) -> Result<Option<Value>, ApiError> {
        match self.call(Call::get(path.to_owned())).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            other => other.map(Some),
        }
    }

    pub async fn call(&self, call: Call) -> Result<Value, ApiError> {
        let bytes = self.fetch(&call, ApiError::is_retryable).await?;
        serde_json::from_slice(&bytes)
            .map_err(|_| ApiError::Garbled(format!("{} does not answer like a Kubernetes API", self.server)))
    }

    pub async fn fetch(&self, call: &Call, is_retryable: impl Fn(&ApiError) -> bool) -> Result<Bytes, ApiError> {
        let deadline = Instant::now() + self.timeout;
        let mut pause = Duration::from_millis(25);
        let mut refusals = 0;
        loop {
            let attempt = async { self.read(self.open(call).await?).await };
            let limit = deadline.min(Instant::now() + ATTEMPT.min(self.timeout / 2).max(Duration::from_secs(1)));
            let error = match timeout_at(limit, attempt).await {
                Ok(Ok(bytes)) => return Ok(bytes),
                Ok(Err(error)) => error,
                Err(_) => self.unreachable("it does not answer"),
            };
            refusals += u32::from(error.code().is_some_and(|code| code < 502 && code != 429));
            if !is_retryable(&error) || refusals >= MOST_REFUSALS || Instant::now() + pause >= deadline {
                return Err(error);
            }
            (self.events)(Event::Detail(format!("repeating {} {}: {error}", call.method, call.path)));
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_secs(1));
        }
    }

    /// One attempt, with the body still to be read.
    pub async fn open(&self, call: &Call) -> Result<Body, ApiError> {
        let request = Request::builder()
            .method(&call.method)
            .uri(&call.path)
            .header(header::CONTENT_TYPE, call.content_type)
            .header(header::ACCEPT, call.accept)
            .body(Body::from(call.body.clone()))
            .map_err(|error| ApiError::Garbled(format!("{} is not a request: {error}", call.path)))?;
        let response = self.client.send(request).await.map_err(|error| self.broken(&error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response.into_body());
        }
        let answer: Value = serde_json::from_slice(&self.read(response.into_body()).await?).unwrap_or_default();
        let message =
            answer["message"].as_str().map_or_else(|| format!("{} answered {status}", self.server), str::to_owned);
        Err(ApiError::Status { code: status.as_u16(), message })
    }

    async fn read(&self, body: Body) -> Result<Bytes, ApiError> {
        body.collect_bytes().await.map_err(|error| self.broken(&error))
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
