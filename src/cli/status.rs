use clap::Args;
use jiff::Timestamp;
use serde_json::json;

use super::{
    Session,
    fleet::{self, Selection},
};
use crate::{
    failure::Failure,
    observed::Depth,
    report::{Status, SuccessReason, metrics},
    ui::{Format, Outcome, Page, pages},
};

/// Show a plane's health, members and claims
///
/// It exits with 6 if the plane is not healthy, and names the command that mends it.
#[derive(Args)]
#[command(after_help = "Examples:\n  ctl status\n  ctl status -n team-a -o json\n  ctl status -A -o prometheus")]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
}

fn reason(is_healthy: bool) -> SuccessReason {
    if is_healthy { SuccessReason::Healthy } else { SuccessReason::Unhealthy }
}

fn metrics(planes: &[(&str, Option<&Status>)]) -> Page {
    Page::default().verbatim(Default::default(), metrics::text(planes, Timestamp::now()))
}

impl Arguments {
    pub async fn run(self, session: &Session) -> Result<Outcome, Failure> {
        let wants_metrics = session.options.borrow().output == Format::Prometheus;
        let Some(fleet) = self.selection.fleet(session).await? else {
            let (observer, seen) = session.plane(Depth::Plane).await?;
            let status = Status::of(&seen);
            let page = match wants_metrics {
                true => metrics(&[(&seen.scope.namespace, Some(&status))]),
                false => pages::status(&status, &observer.host, seen.now),
            };
            return Ok(Outcome::report(reason(status.healthy), json!(status), page));
        };
        let all = fleet.read(session, Depth::Plane, Status::of).await;
        let readable = Vec::from_iter(all.iter().filter_map(|(_, status)| status.as_ref().ok()));
        let page = match wants_metrics {
            true => metrics(&Vec::from_iter(
                all.iter().map(|(namespace, status)| (namespace.as_str(), status.as_ref().ok())),
            )),
            false => pages::fleet::statuses(&readable, Timestamp::now()),
        };
        let whole = reason(readable.iter().all(|status| status.healthy));
        let endings = all
            .into_iter()
            .map(|(namespace, status)| (namespace, status.map(|status| (reason(status.healthy), json!(status)))));
        Ok(fleet::outcome(endings.collect(), whole, page))
    }
}
