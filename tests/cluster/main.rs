//! The binary against real hosts. Tests that are marked as ignored run with `scripts/test --all`.

mod backup;
mod claims;
mod etcd;
mod external;
mod install;
mod portable;
mod support;
mod terminal;
mod upgrade;
mod volumes;

#[path = "../support/mod.rs"]
mod binary;
