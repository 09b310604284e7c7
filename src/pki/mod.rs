//! Authorities, certificates and kubeconfigs. No I/O: the caller gives the time.

pub mod access;
mod credentials;
mod expiry;
mod keys;
mod kubeconfig;
mod names;
mod pkcs8;
mod x509;

pub use self::{
    credentials::Credentials,
    expiry::{Expiry, expiries},
    keys::{Pair, Subject, random_word},
    kubeconfig::kubeconfig,
    x509::{certificates, expiry, hosts, issued_to, public_keys},
};
