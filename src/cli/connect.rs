use std::{
    env,
    ffi::OsString,
    io::{self, Write},
    os::unix::process::ExitStatusExt,
};

use anyhow::Context;
use clap::Args;
use rustix::process::Pid;
use tokio::process::Command;

use super::Session;
use crate::{
    failure::{Failure, Reason},
    format::{Installer, Keys, names},
    observed::{Depth, Observed},
    pki::{Subject, access},
    spec::HumanDuration,
    ui::{Outcome, Page},
    world::host::{CONNECTED, plane_api::PlaneApi},
};

/// Run a command, or a shell, against the plane
///
/// KUBECONFIG is set to a tunnel through the host's API, so no route to a node is needed. It exits with
/// the command's code, or 125 if it could not connect.
#[derive(Args)]
#[command(after_help = "Examples:\n  ctl connect -- kubectl get namespaces\n  ctl connect -n team-a")]
pub struct Arguments {
    #[command(flatten)]
    program: Program,
}

/// What to run through a tunnel.
#[derive(Args)]
pub struct Program {
    #[arg(hide = true)]
    misplaced: Vec<String>,
    /// What to run [default: $SHELL]
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// A tunnel, and the variables that lead a program to it.
pub struct Connection {
    pub variables: Vec<(&'static str, OsString)>,
    /// What to tell someone who gets a shell.
    pub greeting: &'static str,
    /// The tunnels and files, which go with this.
    pub _kept: Box<dyn std::any::Any>,
}

impl Arguments {
    pub async fn run(self, session: &Session) -> Result<Outcome, Failure> {
        self.program.run(session, open(session)).await
    }
}

impl Program {
    pub async fn run(
        self,
        session: &Session,
        open: impl Future<Output = Result<Connection, Failure>>,
    ) -> Result<Outcome, Failure> {
        if !self.misplaced.is_empty() {
            return Err(Failure::invalid(format!("{:?} is not an option of connect", self.misplaced.join(" ")))
                .hint("put -- before the command to run"));
        }
        let connection = session
            .unless_silent(open)
            .await
            .map_err(|failure| Failure { reason: Reason::ConnectFailed, ..failure })?;
        let shell = env::var_os("SHELL").filter(|shell| !shell.is_empty()).unwrap_or_else(|| "sh".into());
        if self.command.is_empty() {
            session.ui.show(&Page::new(format!("In this shell, {}. Leave it with exit.", connection.greeting)));
        }
        let program = self.command.first().unwrap_or(&shell);
        let mut command = Command::new(program);
        command.args(self.command.iter().skip(1)).envs(connection.variables.iter().cloned());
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

pub fn unreachable(why: &str, seen: &Observed) -> Failure {
    let failure =
        |why: &str| Failure::refused(format!("the plane in {} cannot be reached: {why}", seen.scope.namespace));
    match seen.is_paused() {
        true => failure("it is paused").hint(format!("first run: {}", seen.start_command())),
        false => failure(why).hint(seen.scope.see_status()),
    }
}

async fn open(session: &Session) -> Result<Connection, Failure> {
    let (observer, seen) = session.plane(Depth::Host).await?;
    let down = |why: &str| unreachable(why, &seen);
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
    let file = temporary("ctl-kubeconfig-", &config.to_string())?;
    let variables = ["KUBECONFIG", CONNECTED].map(|name| (name, file.path().into())).into();
    Ok(Connection { variables, greeting: "KUBECONFIG leads to the plane", _kept: Box::new((plane, file)) })
}

/// Only the user can read it.
pub fn temporary(prefix: &str, text: &str) -> anyhow::Result<tempfile::NamedTempFile> {
    let mut file = tempfile::Builder::new().prefix(prefix).tempfile().context("making a temporary file")?;
    file.write_all(text.as_bytes()).context("writing a temporary file")?;
    Ok(file)
}
