use std::{
    env,
    ffi::OsString,
    io::{self, Write},
    os::unix::process::ExitStatusExt,
};

use anyhow::Context;
use clap::Args;
use rustix::process::Pid;
use tempfile::NamedTempFile;
use tokio::process::Command;

use super::Session;
use crate::{
    failure::{Failure, Reason},
    format::{Installer, Keys, names},
    observed::Depth,
    pki::{Subject, access},
    spec::HumanDuration,
    ui::{Outcome, Page},
    world::host::plane_api::PlaneApi,
};

/// Run a command, or a shell, against the plane
///
/// KUBECONFIG is set to a tunnel through the host's API, so no route to a node is needed. It exits with
/// the command's code, or 125 if it could not connect.
#[derive(Args)]
#[command(after_help = "Examples:\n  ctl connect -- kubectl get namespaces\n  ctl connect -n team-a")]
pub struct Arguments {
    #[arg(hide = true)]
    misplaced: Vec<String>,
    /// What to run [default: $SHELL]
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Arguments {
    pub async fn run(self, session: &Session) -> Result<Outcome, Failure> {
        if !self.misplaced.is_empty() {
            return Err(Failure::invalid(format!("{:?} is not an option of connect", self.misplaced.join(" ")))
                .hint("put -- before the command to run"));
        }
        let (_tunnel, file) = session
            .unless_silent(open(session))
            .await
            .map_err(|failure| Failure { reason: Reason::ConnectFailed, ..failure })?;
        let shell = env::var_os("SHELL").filter(|shell| !shell.is_empty()).unwrap_or_else(|| "sh".into());
        if self.command.is_empty() {
            session.ui.show(&Page::new("In this shell, KUBECONFIG leads to the plane. Leave it with exit."));
        }
        let program = self.command.first().unwrap_or(&shell);
        let mut command = Command::new(program);
        command.args(self.command.iter().skip(1)).env("KUBECONFIG", file.path());
        // The tunnel is on loopback, which Go programs never proxy, but others do.
        for name in ["NO_PROXY", "no_proxy"] {
            command.env(
                name,
                [env::var("NO_PROXY").or(env::var("no_proxy")).unwrap_or_default(), "127.0.0.1".into()]
                    .join(",")
                    .trim_start_matches(','),
            );
        }
        let unstartable = |error: io::Error| {
            let reason = if error.kind() == io::ErrorKind::NotFound {
                Reason::CommandNotFound
            } else {
                Reason::CommandNotRunnable
            };
            Failure::new(reason, format!("{} cannot be run: {error}", program.display()))
        };
        let mut child = command.spawn().map_err(unstartable)?;
        session.child.set(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));
        let status = child.wait().await.context("waiting for the command")?;
        Ok(Outcome::Exit(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8))
    }
}

async fn open(session: &Session) -> Result<(PlaneApi, NamedTempFile), Failure> {
    let (observer, seen) = session.plane(Depth::Host).await?;
    let down = |why: &str| {
        Failure::refused(format!("the plane in {} cannot be reached: {why}", seen.scope.namespace))
            .hint(seen.scope.see_status())
    };
    let ((id, spec), keys) =
        seen.id.as_ref().zip(seen.spec()).zip(seen.keys()).ok_or_else(|| down("its record or its keys are missing"))?;
    if !seen.pods_of(spec.profile.api_server().name).any(|pod| pod.ready) {
        return Err(down("no API server is ready"));
    }
    let plane = PlaneApi::connect(&observer.host, id, spec.profile, &Keys::from(keys)).await?;
    if let Err(error) = plane.api.get("/version").await {
        observer.host.require_answer().await?;
        return Err(down(&plane.gateway.failure().unwrap_or(error.to_string())));
    }
    let subject = match seen.installer() == Installer::Karmadactl || plane.allows_admins().await.unwrap_or(true) {
        true => access::admin(&seen),
        false => {
            session.warn(format!(
                "{} has lost its rights, so this goes around RBAC; mend it with: {}",
                names::ADMINS,
                seen.scope.command("init")
            ));
            Subject::client(names::ADMIN, Some("system:masters"))
        }
    };
    let config =
        access::issue(&seen, &format!("https://127.0.0.1:{}", plane.gateway.port), &subject, HumanDuration::days(7))?;
    let mut file =
        tempfile::Builder::new().prefix("ctl-kubeconfig-").tempfile().context("making a temporary kubeconfig")?;
    file.write_all(config.to_string().as_bytes()).context("writing a temporary kubeconfig")?;
    Ok((plane, file))
}
