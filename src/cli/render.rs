use clap::Args;
use serde_json::json;

use super::{Session, settings::Settings};
use crate::{
    failure::Failure,
    format::{PlaneId, Record},
    render::{self, RenderContext, Renderer, images},
    report::SuccessReason,
    spec::{Minor, validate},
    ui::{Outcome, Page},
};

/// Print the manifests for review, without a cluster
///
/// The keys and the record are left out, and the plane's identity is a placeholder.
#[derive(Args)]
#[command(after_help = "Examples:\n  ctl render --etcd-replicas 3 --host-version 1.25")]
pub struct Manifests {
    #[command(flatten)]
    settings: Settings,
    /// The host's Kubernetes version
    #[arg(long, value_name = "X.Y", default_value = "1.34", hide_default_value = true, help_heading = "Plane")]
    host_version: Minor,
}

/// List every image that a plane needs, without a cluster
#[derive(Args)]
#[command(after_help = "Examples:\n  ctl images --image-registry mirror.example.com/planes")]
pub struct Images {
    #[command(flatten)]
    settings: Settings,
}

impl Manifests {
    pub fn run(self, session: &Session) -> Result<Outcome, Failure> {
        let spec = self.settings.gather(session)?.settings.request.resolve(None)?;
        if self.host_version < Minor::OLDEST_HOST {
            return Err(Failure::invalid(format!(
                "a host with Kubernetes {} is too old; use {} or later",
                self.host_version,
                Minor::OLDEST_HOST
            )));
        }
        validate::warnings(&spec).into_iter().for_each(|warning| session.warn(warning));
        let namespace = session.namespace().unwrap_or_else(|| spec.profile.default_namespace().to_owned());
        let context = RenderContext {
            namespace,
            host_version: Some(self.host_version),
            native_retention: self.host_version >= Minor::NATIVE_RETENTION,
            ids: Some(RenderContext::DEFAULT_IDS),
            ..RenderContext::default()
        };
        let mut record = Record { target: Some(spec.clone()), ..Record::new(PlaneId("placeholder".into())) };
        record.bootstrap(spec.members());
        let mut items: Vec<_> = Renderer { spec: &spec, record: &record, context: &context }
            .everything(|_| String::new())?
            .into_iter()
            .map(|manifest| manifest.body)
            .collect();
        items.iter_mut().for_each(|item| item["metadata"]["namespace"] = json!(context.namespace));
        let text: String = items.iter().map(|item| format!("---\n{}", render::yaml(item))).collect();
        Ok(Outcome::Document { text, fields: json!({"apiVersion": "v1", "kind": "List", "items": items}) })
    }
}

impl Images {
    pub fn run(self, session: &Session) -> Result<Outcome, Failure> {
        let images = images::all(&self.settings.gather(session)?.settings.request.resolve(None)?);
        Ok(Outcome::report(SuccessReason::Listed, json!({"images": images}), Page::new(images.join("\n"))))
    }
}
