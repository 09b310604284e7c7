use clap::Args;
use serde_json::json;

use super::Session;
use crate::{
    failure::Failure,
    observed::Depth,
    report::{Status, SuccessReason},
    ui::{Outcome, pages},
};

/// Show a plane's health, members and claims
///
/// It exits with 6 if the plane is not healthy, and names the command that mends it.
#[derive(Args)]
#[command(after_help = "Examples:\n  ctl status\n  ctl status -n team-a -o json")]
pub struct Arguments {}

impl Arguments {
    pub async fn run(self, session: &Session) -> Result<Outcome, Failure> {
        let (observer, seen) = session.plane(Depth::Plane).await?;
        let status = Status::of(&seen);
        let reason = if status.healthy { SuccessReason::Healthy } else { SuccessReason::Unhealthy };
        Ok(Outcome::report(reason, json!(status), pages::status(&status, &observer.host, seen.now)))
    }
}
