//! TLS, SASL, ACLs and quotas.

mod acls;
mod cli;
mod clients;
mod cluster;
mod http;
mod limits;
mod matrix;
mod quotas;
mod reload;
pub(crate) mod rig;
mod sasl;
mod settings;
mod state;
mod tls;
mod tokens;
