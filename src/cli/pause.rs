use clap::Args;

use super::{
    fleet::{Request, Rollout},
    options::Confirmation,
    session::Session,
};
use crate::{failure::Failure, operation::Operation, report::SuccessReason, ui::Outcome};

/// Stop every pod, and keep the data, the keys and the address
#[derive(Args)]
#[command(after_help = "Examples:\n  ctl pause -n team-a\n  ctl pause -l env=dev --max-parallel 4")]
pub struct Pause {
    #[command(flatten)]
    rollout: Rollout,
    #[command(flatten)]
    confirmation: Confirmation,
}

/// Start a plane that is paused, or was scaled to zero by hand
#[derive(Args)]
#[command(after_help = "Examples:\n  ctl resume -n team-a\n  ctl resume -l env=dev --max-parallel 4")]
pub struct Resume {
    #[command(flatten)]
    rollout: Rollout,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Pause {
    pub async fn run(self, session: &Session) -> Result<Outcome, Failure> {
        let request = Request::new("pause", Operation::Pause, SuccessReason::Paused, self.confirmation);
        self.rollout.run(session, request, "The plane is paused.").await
    }
}

impl Resume {
    pub async fn run(self, session: &Session) -> Result<Outcome, Failure> {
        let request = Request::new("resume", Operation::Resume, SuccessReason::Resumed, self.confirmation);
        self.rollout.run(session, request, "The plane serves again.").await
    }
}
