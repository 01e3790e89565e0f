//! The settings for access control, the first user, and the limits on connections that are not yet trusted.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use super::given::{Given, Remarks};
use super::kind::items;
use super::listener_security::{self, ListenerSecurity};
use super::{ClusterConfig, ConfigError, ListenerConfig, interval, quoted};
use crate::auth::authorizer::Authorizer;
use crate::auth::{Principal, users};
use crate::secure::Secret;

const AUTHORIZERS: [&str; 2] =
    ["org.apache.kafka.metadata.authorizer.StandardAuthorizer", "kafka.security.authorizer.AclAuthorizer"];
const USER: &str = "initial.user";
const PASSWORD: &str = "initial.user.password";
const PASSWORD_FILE: &str = "initial.user.password.file";
const MAX_PASSWORD_FILE_BYTES: u64 = 4096;
const OVERRIDES: &str = "max.connections.per.ip.overrides";

#[derive(Clone, Debug)]
pub(crate) struct SecurityConfig {
    /// Those that the node binds, and the controller listener that it dials.
    pub(crate) listeners: Vec<ListenerSecurity>,
    /// Empty on a node that no other can join.
    pub(crate) controller_listener: String,
    pub(crate) has_authorizer: bool,
    pub(crate) super_users: Vec<Principal>,
    pub(crate) allow_everyone: bool,
    /// None for the broker's log.
    pub(crate) audit_log: Option<PathBuf>,
    /// A name and a password.
    pub(crate) initial_user: Option<(String, Secret)>,
    pub(crate) max_connections_per_ip: Option<usize>,
    /// By host name or address.
    pub(crate) per_ip_overrides: Vec<(String, usize)>,
    pub(crate) sasl_max_receive_bytes: usize,
    pub(crate) failed_authentication_delay: Duration,
    pub(crate) max_handshake: Duration,
}

impl SecurityConfig {
    /// It has a say only with `has_authorizer`.
    #[inline]
    pub(crate) fn authorizer(&self) -> Authorizer<'_> {
        Authorizer { super_users: &self.super_users, allow_everyone: self.allow_everyone }
    }

    pub(super) fn read(
        given: &Given,
        clients: &[ListenerConfig],
        cluster: &ClusterConfig,
        remarks: &mut Remarks,
    ) -> Result<Self, ConfigError> {
        let config = Self {
            listeners: listener_security::read(given, clients, cluster, remarks)?,
            controller_listener: listener_security::controller_listener(given, cluster),
            has_authorizer: has_authorizer(given)?,
            super_users: super_users(given, remarks)?,
            allow_everyone: given.parsed("allow.everyone.if.no.acl.found"),
            audit_log: Some(given.text("audit.log.file")).filter(|path| !path.is_empty()).map(PathBuf::from),
            initial_user: initial_user(given)?,
            max_connections_per_ip: given.get("max.connections.per.ip").and_then(|count| count.parse().ok()),
            per_ip_overrides: per_ip_overrides(given)?,
            sasl_max_receive_bytes: given.parsed("sasl.server.max.receive.size"),
            failed_authentication_delay: interval(given, "connection.failed.authentication.delay.ms"),
            max_handshake: interval(given, "connections.max.handshake.ms"),
        };
        if config.max_connections_per_ip == Some(0) && config.per_ip_overrides.is_empty() {
            let problem = format!("nobody could connect: raise it, or set {OVERRIDES}");
            return Err(given.error("max.connections.per.ip", problem));
        }
        // Between nodes, super.users counts without an authorizer too.
        let idle = ["allow.everyone.if.no.acl.found", if cluster.is_alone() { "super.users" } else { "" }];
        for name in idle.into_iter().filter(|name| !config.has_authorizer && given.get(name).is_some()) {
            let problem = "it has no effect, and every client may do anything: set authorizer.class.name";
            remarks.warnings.push(given.error(name, problem).0);
        }
        Ok(config)
    }
}

fn has_authorizer(given: &Given) -> Result<bool, ConfigError> {
    match given.text("authorizer.class.name") {
        "" => Ok(false),
        class if AUTHORIZERS.contains(&class) => Ok(true),
        _ => {
            let problem = format!("corelog loads no Java classes: set it to {} for ACLs", AUTHORIZERS[0]);
            Err(given.error("authorizer.class.name", problem))
        }
    }
}

fn super_users(given: &Given, remarks: &mut Remarks) -> Result<Vec<Principal>, ConfigError> {
    let names = given.text("super.users").split(';').map(str::trim).filter(|name| !name.is_empty());
    let mut principals = Vec::new();
    for name in names {
        let principal = Principal::parse(name).map_err(|cause| given.error("super.users", cause))?;
        // A comma belongs to a certificate's subject, so it cannot separate.
        if principal.name().contains("User:") {
            return Err(given.error("super.users", "separate the principals with semicolons"));
        }
        if !name.starts_with("User:") {
            let problem = format!("{} is nobody, since every principal begins with User:", quoted(name));
            remarks.warnings.push(given.error("super.users", problem).0);
        }
        principals.push(principal);
    }
    Ok(principals)
}

fn initial_user(given: &Given) -> Result<Option<(String, Secret)>, ConfigError> {
    let password = match (given.text(USER), given.text(PASSWORD), given.text(PASSWORD_FILE)) {
        ("", "", "") => return Ok(None),
        ("", "", _) => return Err(given.error(PASSWORD_FILE, format!("it needs {USER}"))),
        ("", _, _) => return Err(given.error(PASSWORD, format!("it needs {USER}"))),
        (_, "", "") => return Err(given.error(USER, format!("it needs {PASSWORD} or {PASSWORD_FILE}"))),
        (_, password, "") => password.to_owned(),
        (_, "", path) => read_password(path).map_err(|cause| given.error(PASSWORD_FILE, cause))?,
        _ => return Err(given.error(PASSWORD_FILE, format!("{PASSWORD} is set too: remove one"))),
    };
    users::check_name(given.text(USER)).map_err(|cause| given.error(USER, cause))?;
    Ok(Some((given.text(USER).to_owned(), Secret::new(password))))
}

fn read_password(path: &str) -> Result<String, String> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(MAX_PASSWORD_FILE_BYTES + 1).read_to_string(&mut text))
        .map_err(|error| {
            format!("cannot read it: {error}: once the user exists, the {USER} settings can go")
        })?;
    let password = text.trim_start_matches('\u{FEFF}').trim();
    if text.len() as u64 > MAX_PASSWORD_FILE_BYTES
        || password.is_empty()
        || password.contains(['\n', '\r', '\0'])
    {
        return Err("expected a file of up to 4 KiB with a password on one line".to_owned());
    }
    Ok(password.to_owned())
}

fn per_ip_overrides(given: &Given) -> Result<Vec<(String, usize)>, ConfigError> {
    let parse = |item: &str| {
        let (host, count) = item.rsplit_once(':')?;
        let host = Some(host.trim().trim_matches(['[', ']'])).filter(|host| !host.is_empty())?;
        Some((host.to_owned(), count.trim().parse::<u32>().ok()? as usize))
    };
    let refuse = |item| given.error(OVERRIDES, format!("{} is not HOST:COUNT", quoted(item)));
    items(given.text(OVERRIDES)).map(|item| parse(item).ok_or_else(|| refuse(item))).collect()
}
