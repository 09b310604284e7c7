//! Runs the checks that need a pod.

use super::{external, host::OverQuota, retry};
use crate::{
    event::Event,
    failure::{Failure, Reason},
    format::Scope,
    observed::{Manifest, PodError},
    operation::Preflight,
    render::NO_SPACE,
    world::host::{Helper, Host},
};

pub async fn run(host: &Host, scope: &Scope, check: &Preflight) -> Result<(), Failure> {
    let image_hint = |failure: Failure| {
        let amend = scope.command("upgrade --helper-image IMAGE");
        failure.or_hint(format!("nothing was stopped; name an image that the host can pull: {amend}"))
    };
    let outcome = match check {
        Preflight::ExternalEtcd(check) => {
            retry::until_it_works(host, "checking the external etcd", async || external::check(host, check).await).await
        }
        Preflight::Images(pod) => {
            let what = "checking that the helper's images can be pulled";
            retry::until_it_works(host, what, async || {
                unless_it_cannot_run(host, what, retry::run_pod(host, pod).await)
            })
            .await
            .map_err(image_hint)
        }
        Preflight::Snapshot(pod) => {
            let what = "checking that the snapshot can be read";
            retry::until_it_works(host, what, async || {
                unless_it_cannot_run(host, what, retry::run_pod(host, pod).await)
            })
            .await
            .map_err(|failure| {
                Failure { message: format!("the snapshot cannot be read: {}", failure.message), ..failure }
                    .or_hint("nothing was stopped; name an earlier snapshot, or try again")
            })
        }
        Preflight::Repository(pod) => {
            retry::until_it_works(host, "checking the repository", async || retry::run_pod(host, pod).await)
                .await
                .map_err(|failure| {
                    Failure { message: format!("snapshots cannot be saved: {}", failure.message), ..failure }.or_hint(
                        "check the repository's URL, and RESTIC_PASSWORD and the store's variables in the Secret",
                    )
                })
        }
        Preflight::FreeSpace { claim, pod } => {
            let what = format!("checking that claim {claim} has room");
            retry::until_it_works(host, &what, async || {
                unless_it_cannot_run(host, &what, has_room(host, claim, pod).await)
            })
            .await
            .map_err(|failure| match failure.hint {
                Some(hint) => Failure { hint: Some(format!("nothing was stopped; {hint}")), ..failure },
                None => image_hint(failure),
            })
        }
    };
    outcome.map_err(|failure| match failure.reason {
        Reason::Stuck | Reason::TimedOut => Failure { reason: Reason::CheckFailed, ..failure },
        _ => failure,
    })
}

/// These checks run beside the plane. The work itself runs once the plane has stopped, and so fits where they do not.
fn unless_it_cannot_run(host: &Host, what: &str, outcome: anyhow::Result<()>) -> anyhow::Result<()> {
    match outcome {
        Err(error) if error.is::<OverQuota>() || error.is::<retry::SharesNoLevel>() => {
            (host.api.events)(Event::Warning(format!("skipped {what}: {error}")));
            Ok(())
        }
        other => other,
    }
}

pub async fn has_room(host: &Host, claim: &str, pod: &Manifest) -> anyhow::Result<()> {
    Helper::with(host, pod, async |helper: &Helper| {
        let Err(error) = helper.finished().await else { return Ok(()) };
        anyhow::ensure!(!helper.has_met_selinux().await, retry::SharesNoLevel);
        if !matches!(helper.pod().await?.error, Some(PodError::Crash { exit_code: NO_SPACE, .. })) {
            return Err(error);
        }
        let measured = helper.last_line("space").await.map(|line| format!(": {line}")).unwrap_or_default();
        let failure =
            Failure::stuck(format!("claim {claim} has too little room for the restored data beside its own{measured}"));
        Err(failure.hint("grow it with upgrade --etcd-pvc-size, or use init --from-backup in another namespace").into())
    })
    .await
}
