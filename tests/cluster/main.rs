//! The binary against real hosts. Tests that are marked as ignored run with `scripts/test --all`.

mod authority;
mod backup;
mod claims;
mod etcd;
mod external;
mod faults;
mod install;
mod karmada;
mod kills;
mod kubeconfigs;
mod manual;
mod permissions;
mod portable;
mod released;
mod repair;
mod scale;
mod support;
mod terminal;
mod upgrade;
mod volumes;

#[path = "../support/mod.rs"]
mod binary;
