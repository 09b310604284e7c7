use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Context;
use clap::Args;
use serde_json::json;

use super::Session;
use crate::{
    failure::Failure,
    observed::{Depth, Observed},
    pki::{Subject, access},
    render,
    report::SuccessReason,
    spec::HumanDuration,
    ui::{Outcome, Page},
    world::files,
};

/// Print a kubeconfig for the plane's outside address
///
/// The default user is an administrator. Only a rotation ends one such kubeconfig, so prefer access grant for people.
#[derive(Args)]
#[command(after_help = "Examples:
  ctl kubeconfig --file plane.kubeconfig
  ctl kubeconfig --user ci --group deployers --ttl 12h")]
pub struct Arguments {
    /// Write it here, with mode 0600
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
    /// Another user, with only the rights that you bind to it
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    user: Option<String>,
    /// The user's groups
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = clap::builder::NonEmptyStringValueParser::new())]
    group: Vec<String>,
    /// How long it works [default: as the plane's certificates]
    #[arg(long, value_name = "DURATION")]
    ttl: Option<HumanDuration>,
    /// Hold no secret, and log in with kubectl oidc-login
    #[arg(long, conflicts_with_all = ["user", "group", "ttl"])]
    oidc: bool,
    /// Another address, such as https://api.example.com
    #[arg(long, value_name = "URL", value_parser = server)]
    server: Option<http::Uri>,
}

pub fn server(text: &str) -> Result<http::Uri, String> {
    text.parse()
        .ok()
        .filter(|url: &http::Uri| url.scheme_str() == Some("https") && url.host().is_some())
        .ok_or_else(|| "write a URL like https://api.example.com:6443".to_owned())
}

/// The one that was named, or else the plane's own.
pub fn address(session: &Session, seen: &Observed, named: Option<&http::Uri>) -> Result<String, Failure> {
    let (record, spec) = seen
        .record
        .as_ref()
        .zip(seen.spec())
        .ok_or_else(|| Failure::refused("the plane has no record").hint(seen.scope.see_status()))?;
    let chosen = named.map(|url| url.to_string().trim_end_matches('/').to_owned()).or(record.outside_url());
    Ok(chosen.unwrap_or_else(|| {
        session.warn(format!(
            "the plane has no outside address, so this works only inside the host; from here use: {}",
            seen.scope.command("connect")
        ));
        spec.inside_url(&seen.scope.namespace)
    }))
}

impl Arguments {
    pub async fn run(self, session: &Session) -> Result<Outcome, Failure> {
        let (_, seen) = session.plane(Depth::Host).await?;
        let server = address(session, &seen, self.server.as_ref())?;
        let subject = match (self.user, self.group) {
            _ if self.oidc => Subject::client("oidc", None),
            (None, groups) if groups.is_empty() => access::admin(&seen),
            (user, groups) => Subject { name: user.unwrap_or_else(|| "user".into()), groups, hosts: Vec::new() },
        };
        let validity =
            self.ttl.or(seen.spec().map(|spec| spec.certificates.validity)).unwrap_or(HumanDuration::days(365));
        let config = if self.oidc {
            access::for_oidc(&seen, &server)?
        } else {
            access::issue(&seen, &server, &subject, validity)?
        };
        let text = render::yaml(&config);
        let Some(path) = self.file else {
            return Ok(Outcome::Document { text, fields: json!({"kubeconfig": config}) });
        };
        write(&path, &text)?;
        let page = Page::new(format!("Wrote {}, for {} at {server}.", path.display(), subject.name));
        Ok(Outcome::report(SuccessReason::Issued, json!({"file": path, "server": server, "user": subject.name}), page))
    }
}

pub fn require_writable(path: &Path) -> Result<(), Failure> {
    if path.exists() && !path.is_file() {
        return Err(Failure::invalid(format!(
            "{} is not a plain file; name one, or leave --file out to print it",
            path.display()
        )));
    }
    if let Some(other) = fs::read_to_string(path).ok().and_then(|text| access::foreign_context(&text)) {
        return Err(Failure::refused(format!(
            "{} is a kubeconfig with the context {other}, which would be lost",
            path.display()
        ))
        .hint("name another file"));
    }
    Ok(())
}

pub fn write(path: &Path, text: &str) -> Result<(), Failure> {
    require_writable(path)?;
    Ok(files::replace(path, text.as_bytes()).with_context(|| format!("{} cannot be written", path.display()))?)
}
