//! etcd, through a tunnel with mutual TLS.

mod client;
mod keys;
mod messages;
mod probe;

pub use self::{
    client::{Client, Identity},
    probe::Members,
};
