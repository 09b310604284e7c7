//! The ways a command can end badly. Scripts depend on each reason's name and exit code.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Reason {
    Failed,
    HostUnreachable,
    BadKubeconfig,
    TimedOut,
    Stuck,
    RolledBack,
    LockLost,
    InvalidInput,
    Declined,
    ConfirmationRequired,
    CheckFailed,
    Protected,
    NewerFormat,
    NotFound,
    Locked,
    ConnectFailed,
    CommandNotRunnable,
    CommandNotFound,
    Interrupted,
    Terminated,
}

impl Reason {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Failed | Self::HostUnreachable | Self::TimedOut | Self::Stuck | Self::RolledBack | Self::LockLost => {
                1
            }
            Self::InvalidInput | Self::BadKubeconfig => 2,
            Self::Declined | Self::ConfirmationRequired | Self::CheckFailed | Self::Protected | Self::NewerFormat => 3,
            Self::NotFound => 4,
            Self::Locked => 5,
            Self::ConnectFailed => 125,
            Self::CommandNotRunnable => 126,
            Self::CommandNotFound => 127,
            Self::Interrupted => 130,
            Self::Terminated => 143,
        }
    }
}

/// What happened, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub reason: Reason,
    pub message: String,
    pub hint: Option<String>,
}

impl Failure {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), hint: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Reason::InvalidInput, message)
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(Reason::CheckFailed, message)
    }

    pub fn stuck(message: impl Into<String>) -> Self {
        Self::new(Reason::Stuck, message)
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn and_hint(self, more: String) -> Self {
        Self { hint: Some(self.hint.map_or(more.clone(), |hint| format!("{hint}\n{more}"))), ..self }
    }

    /// Adds a hint unless there is a more specific one already.
    pub fn or_hint(self, hint: impl Into<String>) -> Self {
        if self.hint.is_some() { self } else { self.hint(hint) }
    }

    /// One failure for all of `problems`, so that the user can fix them in one go.
    pub fn all_of(reason: Reason, problems: Vec<String>) -> Result<(), Self> {
        match problems.as_slice() {
            [] => Ok(()),
            [only] => Err(Self::new(reason, only)),
            many => Err(Self::new(reason, format!("{} checks failed:\n- {}", many.len(), many.join("\n- ")))),
        }
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        match error.downcast_ref::<Self>() {
            Some(failure) => failure.clone(),
            None => Self::new(Reason::Failed, format!("{error:#}")),
        }
    }
}
