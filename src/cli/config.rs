use clap::Subcommand;
use serde_json::json;

use super::Session;
use crate::{
    failure::Failure,
    observed::Depth,
    render,
    spec::{file, schema},
    ui::Outcome,
};

/// Print a plane's settings as a file for --config, or its schema
#[derive(Subcommand)]
#[command(after_help = "Examples:\n  ctl config show")]
pub enum Command {
    /// Print the recorded settings, as --config takes them
    #[command(after_help = "Examples:\n  ctl config show > plane.yaml")]
    Show,
    /// Print the file's JSON Schema
    #[command(after_help = "Examples:\n  ctl config schema > plane.schema.json")]
    Schema,
}

impl Command {
    pub async fn run(self, session: &Session) -> Result<Outcome, Failure> {
        let Self::Show = self else {
            let schema = schema::schema();
            return Ok(Outcome::Document { text: format!("{schema:#}\n"), fields: json!({"schema": schema}) });
        };
        let (_, seen) = session.plane(Depth::Host).await?;
        let config =
            file::document(seen.spec().ok_or_else(|| Failure::refused("the plane has no record, and so no settings"))?);
        Ok(Outcome::Document { text: render::yaml(&config), fields: json!({"config": config}) })
    }
}
