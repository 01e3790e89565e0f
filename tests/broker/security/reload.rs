//! New certificates and authorities without a restart.

use std::fs;
use std::os::unix::fs::symlink;

use kafka_protocol::messages::ApiVersionsRequest;
use rustix::process::Signal;

use super::rig::*;
use crate::common::wait_until;
use crate::wire::OK;

fn serves(broker: &Secured, identity: &Identity) -> bool {
    [0, 1].into_iter().all(|shard| {
        let connection = broker.admin().connect(&format!("127.0.0.1:{}", broker.port(shard)));
        connection.server_certificate() == identity.certificate.as_ref()
    })
}

fn is_answered(client: &Client, address: &str) -> bool {
    client.try_connect(address).is_ok_and(|mut connection| {
        connection.try_send(0, &ApiVersionsRequest::default()).is_ok()
            && connection.try_receive::<ApiVersionsRequest>(0).is_ok()
    })
}

#[test]
fn a_replaced_key_store_serves_new_connections_and_open_ones_go_on() {
    let broker = Secured::start(SASL_SSL, &[]);
    let Site { authority, key_store, .. } = &broker.site;
    let mut open = broker.admin().connect(&broker.address());
    let [written, renamed, linked] = ["node"; 3].map(|name| authority.issue(name));

    fs::write(key_store, written.pem()).unwrap();
    wait_until("the file that was written over", || serves(&broker, &written));
    fs::rename(renamed.pem_file(), key_store).unwrap();
    wait_until("the file that was renamed", || serves(&broker, &renamed));
    fs::remove_file(key_store).unwrap();
    symlink(linked.pem_file(), key_store).unwrap();
    wait_until("the file behind a link", || serves(&broker, &linked));

    assert_eq!(open.call(0, &ApiVersionsRequest::default()).error_code, OK);
    assert_eq!(open.server_certificate(), broker.site.identity.certificate.as_ref());
}

#[test]
fn bad_files_are_refused_once_each_while_the_old_certificate_serves() {
    let broker = Secured::start(SASL_SSL, &[]);
    let Site { authority, key_store, identity, .. } = &broker.site;
    let next = authority.issue("node");
    let refusals = || {
        Vec::from_iter(broker.log().lines().filter(|line| line.contains("keeps the old")).map(String::from))
    };
    let bad = [
        (Some(format!("{}{}", identity.key_pem, next.certificate_pem)), "match"),
        (Some(authority.issue_expired("node").pem()), "expired 2001-01-01"),
        (Some("not a store".to_owned()), "ssl.keystore.location"),
        (None, "No such file"),
    ];
    for (earlier, (content, cause)) in bad.iter().enumerate() {
        match content {
            Some(content) => fs::rename(authority.file("pem", content), key_store).unwrap(),
            None => fs::remove_file(key_store).unwrap(),
        }
        wait_until(cause, || refusals().len() > earlier);
        assert!(refusals()[earlier].contains(cause), "{:?}", refusals());
        assert!(serves(&broker, identity));
    }
    fs::rename(next.pem_file(), key_store).unwrap();
    wait_until("the good file", || serves(&broker, &next));
    assert_eq!(refusals().len(), bad.len());
}

#[test]
fn a_new_trust_store_decides_which_clients_get_in() {
    let broker = Secured::start(SSL, &[]);
    let (address, other) = (&broker.address(), Authority::new());
    let (old, new) = (broker.user("alice"), broker.stranger().with_identity(other.issue("alice")));
    assert!(is_answered(&old, address) && !is_answered(&new, address));
    fs::write(&broker.site.trust_store, other.pem()).unwrap();
    wait_until("the new authority", || is_answered(&new, address));
    assert!(!is_answered(&old, address));
}

#[test]
fn sighup_reads_the_files_and_opens_the_audit_log_anew() {
    let mut broker = Secured::prepare(SASL_SSL);
    let audit = broker.site.authority.file("log", "");
    broker.restart(&[AUTHORIZER, &format!("audit.log.file={}", audit.display())]);
    fs::remove_file(&audit).unwrap();
    broker.signal(Signal::HUP);
    wait_until("the reload", || broker.log().contains("listener SECURE has reloaded") && audit.exists());
    broker.admin().connect(&broker.address()).create_user("dave");
    broker.stop();
    assert!(fs::read_to_string(&audit).unwrap().contains("dave"));
}
