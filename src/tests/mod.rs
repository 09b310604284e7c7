//! Tests that span the crate.

mod digests;
pub mod fixtures;
mod layers;
