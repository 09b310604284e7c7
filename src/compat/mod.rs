//! What other installers made, shown as a plane. Only `world` imports it.

pub mod karmadactl;
