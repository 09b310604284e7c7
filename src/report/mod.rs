//! What commands report, as plain data. The field names are those of `-o json`, and scripts depend on them.

mod holding;
mod status;

use serde::Serialize;

pub use self::{
    holding::{Holding, Outliving, Usage, outliving},
    status::{Status, Summary},
};

pub const FORMAT_VERSION: u32 = 1;

/// The ways a command can end without failing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Verdict {
    Planned,
    Unchanged,
    Installed,
    Upgraded,
    Deleted,
    Retained,
    Replaced,
    Defragmented,
    Recovered,
    Restored,
    Renewed,
    BackedUp,
    Pruned,
    Rebound,
    Healthy,
    Unhealthy,
    Expiring,
    Listed,
    Rendered,
    Issued,
}

impl Verdict {
    pub fn exit_code(self) -> u8 {
        if matches!(self, Self::Unhealthy | Self::Expiring) { 6 } else { 0 }
    }
}
