//! What commands report, as plain data. The field names are those of `-o json`, and scripts depend on them.

mod access;
mod drill;
pub mod metrics;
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
    Paused,
    Resumed,
    Drifted,
    /// Of one plane among many.
    Skipped,
}

impl SuccessReason {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Unhealthy | Self::Expiring => 6,
            Self::Drifted => 7,
            _ => 0,
        }
    }
}
