//! What commands report, as plain data. The field names are those of `-o json`, and scripts depend on them.

mod access;
mod drill;
mod status;
mod volumes;

use serde::Serialize;

pub use self::{
    access::GrantReport,
    drill::{DrillContents, Verification},
    status::{Status, Summary, Survives},
    volumes::{LeftoverVolume, Usage, VolumeReport, leftover_volumes},
};

pub const FORMAT_VERSION: u32 = 1;

/// The ways a command can end without failing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum SuccessReason {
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
    Verified,
    RotationStarted,
    Rotated,
    Revoked,
}

impl SuccessReason {
    pub fn exit_code(self) -> u8 {
        if matches!(self, Self::Unhealthy | Self::Expiring) { 6 } else { 0 }
    }
}
