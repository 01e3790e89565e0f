use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::JoinHandle;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{ServerConnection, StreamOwned};

use super::super::{Channel, Credentials, TlsSettings};
use super::getter;

type Settings<'a> = &'a [(&'a str, &'a str)];
type Served = StreamOwned<ServerConnection, TcpStream>;

struct Party {
    issuer: CertifiedIssuer<'static, KeyPair>,
    key: String,
    certificate: String,
}

impl Party {
    fn new(name: &str, signer: Option<&Party>, edit: impl FnOnce(&mut CertificateParams)) -> Party {
        let (mut params, key) =
            (CertificateParams::new(["host".to_owned()]).unwrap(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, name);
        edit(&mut params);
        let pem = key.serialize_pem();
        let issuer = match signer {
            Some(signer) => CertifiedIssuer::signed_by(params, key, &signer.issuer).unwrap(),
            None => CertifiedIssuer::self_signed(params, key).unwrap(),
        };
        Party { certificate: issuer.pem(), issuer, key: pem }
    }

    fn authority(name: &str, signer: Option<&Party>) -> Party {
        Party::new(name, signer, |params| params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained))
    }

    fn issue(&self, name: &str) -> Party {
        Party::new(name, Some(self), |_| {})
    }

    /// Those of one that trusts `trusted`.
    fn settings<'a>(&'a self, trusted: &'a Party, more: Settings<'a>) -> Vec<(&'a str, &'a str)> {
        let own = [
            ("security.protocol", "SSL"),
            ("ssl.client.auth", "required"),
            ("ssl.keystore.key", &self.key),
            ("ssl.keystore.certificate.chain", &self.certificate),
            ("ssl.truststore.certificates", &trusted.certificate),
        ];
        [&own, more].concat()
    }
}

fn connect<T: Send + 'static>(
    server: Settings,
    client: Settings,
    host: &str,
    serve: impl FnOnce(Served) -> T + Send + 'static,
) -> (Result<Channel, String>, JoinHandle<T>) {
    let config = TlsSettings::read(&getter(server)).unwrap().server().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let served = StreamOwned::new(ServerConnection::new(config).unwrap(), listener.accept().unwrap().0);
    let thread = std::thread::spawn(move || serve(served));
    let channel = Channel::open(socket, host, &Credentials::read(&getter(client)).unwrap(), &|| Ok(()));
    (channel.map_err(|refusal| refusal.to_string()), thread)
}

/// The cipher suite, or what the client is told.
fn greet(server: Settings, client: Settings, host: &str) -> Result<String, String> {
    let (channel, thread) = connect(server, client, host, |mut served| {
        let suite = served.conn.complete_io(&mut served.sock).ok().and(served.conn.negotiated_cipher_suite());
        if let Some(suite) = suite {
            write!(served, "{:?}", suite.suite()).unwrap();
            served.conn.send_close_notify();
            served.flush().unwrap();
        }
        // Closing with bytes unread would reset the connection, and the alert could be lost.
        let _ = io::copy(&mut served.sock, &mut io::sink());
    });
    let outcome = channel.and_then(|channel| io::read_to_string(channel).map_err(|error| error.to_string()));
    thread.join().unwrap();
    outcome
}

#[track_caller]
fn says(outcome: Result<impl Sized, String>, text: &str) {
    let error = outcome.err().expect(text);
    assert!(error.contains(text), "{error}");
}

#[test]
fn versions_and_suites_follow_the_settings() {
    let own = Party::new("own", None, |_| {});
    let with = |server, client| greet(&own.settings(&own, server), &own.settings(&own, client), "host");
    let (old, new) =
        ([("ssl.enabled.protocols", "TLSv1.1, TLSv1.2")], [("ssl.enabled.protocols", "TLSv1.3")]);
    let chosen = [("ssl.cipher.suites", "TLS_RSA_WITH_RC4,TLS_AES_256_GCM_SHA384,TLS_AES_128_GCM_SHA256")];
    assert_eq!(with(&[], &chosen).unwrap(), "TLS13_AES_128_GCM_SHA256");
    assert_eq!(with(&chosen, &[]).unwrap(), "TLS13_AES_256_GCM_SHA384");
    assert_eq!(with(&old, &[]).unwrap(), "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256");
    says(with(&old, &new), "check ssl.enabled.protocols");
    says(TlsSettings::read(&getter(&[old[0], chosen[0]])), "must hold one of TLS_ECDHE_");
    says(TlsSettings::read(&getter(&[("ssl.enabled.protocols", "TLSv1")])), "must hold TLSv1.2");
}

#[test]
fn a_server_is_judged_by_its_issuer_its_dates_and_its_name() {
    let ca = Party::authority("ca", None);
    let client = ca.issue("client");
    let to =
        |server: &Party, host, more| greet(&server.settings(&ca, &[]), &client.settings(&ca, more), host);
    let (server, any_name) = (ca.issue("common"), [("ssl.endpoint.identification.algorithm", "")]);
    assert!(to(&server, "host", &[]).is_ok() && to(&server, "other", &any_name).is_ok());
    says(to(&server, "common", &[]), "is not for common");
    let without_names = Party::new("common", Some(&ca), |params| params.subject_alt_names.clear());
    assert!(to(&without_names, "common", &[]).is_ok());
    says(to(&without_names, "host", &[]), "is not for host");
    says(to(&Party::authority("other", None).issue("x"), "host", &any_name), "not signed by a trusted");
    let expired = Party::new("x", Some(&ca), |params| params.not_after = rcgen::date_time_ymd(2001, 1, 1));
    says(to(&expired, "host", &[]), "its certificate has expired");
    says(greet(&expired.settings(&ca, &[]), &client.settings(&expired, &[]), "host"), "has expired");
}

#[test]
fn a_listed_certificate_is_trusted_and_signs_others_only_if_it_is_an_authority() {
    let (ca, lone) = (Party::authority("ca", None), Party::new("lone", None, |_| {}));
    let forged = lone.issue("admin");
    let between = |server: &Party, client: &Party| {
        greet(&server.settings(&lone, &[]), &client.settings(&ca, &[]), "host")
    };
    assert!(between(&ca, &lone).is_ok());
    says(between(&ca, &forged), "it refuses our certificate");
    says(greet(&forged.settings(&ca, &[]), &ca.settings(&lone, &[]), "host"), "not signed by a trusted");
}

#[test]
fn a_client_certificate_is_required_or_only_requested() {
    let own = Party::new("own", None, |_| {});
    let bare = own.settings(&own, &[("ssl.keystore.key", ""), ("ssl.keystore.certificate.chain", "")]);
    says(greet(&own.settings(&own, &[]), &bare, "host"), "requires a client certificate");
    assert!(greet(&own.settings(&own, &[("ssl.client.auth", "requested")]), &bare, "host").is_ok());
}

#[test]
fn a_chain_may_be_in_any_order_and_on_one_line() {
    let ca = Party::authority("ca", None);
    let middle = Party::authority("middle", Some(&ca));
    let own = middle.issue("own");
    let chain =
        [&ca.issue("unrelated"), &middle, &own].map(|party| party.certificate.replace('\n', " ")).concat();
    let more = [("ssl.keystore.certificate.chain", &*chain)];
    assert!(greet(&own.settings(&ca, &more), &own.settings(&ca, &more), "host").is_ok());
}

#[test]
fn a_store_that_cannot_serve_says_why_without_its_key() {
    let (own, other) = (Party::new("own", None, |_| {}), Party::new("other", None, |_| {}));
    let (body, both) = (own.key.lines().nth(1).unwrap(), own.key.clone() + &other.key);
    for (setting, cause) in [
        (("ssl.keystore.key", &*other.key), "the private key does not match the certificate"),
        (("ssl.keystore.key", &both), "there are 2 private keys"),
        (("ssl.keystore.key", &own.certificate), "there is no private key"),
        (("ssl.keystore.key", &own.key[..100]), "no END line"),
        (("ssl.keystore.key", body), "must be PEM text"),
        (("ssl.keystore.key", "/dev/zero"), "it has over 4194304 bytes"),
        (("ssl.keystore.key", "/dev/null"), "neither PEM nor PKCS#12"),
        (("ssl.keystore.key", ""), "set both"),
        (("ssl.keystore.location", "a.pem"), "not both"),
        (("ssl.truststore.certificates", &own.key), "there is no certificate"),
        (("ssl.truststore.certificates", ""), "set ssl.truststore.location"),
        (("ssl.client.auth", "true"), "must be one of none, requested, required"),
    ] {
        let settings = TlsSettings::read(&getter(&own.settings(&own, &[setting])));
        assert!(!format!("{settings:?}").contains(body));
        let error = settings.and_then(|settings| settings.server()).unwrap_err();
        assert!(error.contains(cause) && !error.contains(body), "{error}");
    }
}

#[test]
fn bytes_come_back_in_order_whatever_the_sizes_and_through_new_keys() {
    const BYTES: usize = 3 << 20;
    let own = Party::new("own", None, |_| {});
    let settings = own.settings(&own, &[]);
    let (channel, thread) = connect(&settings, &settings, "host", |mut served| {
        for _ in 0..3 {
            let mut third = vec![0; BYTES / 3];
            served.read_exact(&mut third).unwrap();
            served.conn.refresh_traffic_keys().unwrap();
            served.write_all(&third).and_then(|()| served.flush()).unwrap();
        }
        let _ = io::copy(&mut served.sock, &mut io::sink());
    });
    let (mut channel, mut random) = (channel.unwrap(), fastrand::Rng::with_seed(1));
    channel.socket().set_nonblocking(true).unwrap();
    let (mut sent, mut received) = (vec![0; BYTES], vec![0; BYTES]);
    random.fill(&mut sent);
    let progress = |outcome: io::Result<usize>| match outcome {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
        other => other.unwrap(),
    };
    let (mut written, mut read) = (0, 0);
    while read < BYTES {
        let mut end = |start: usize| BYTES.min(start + (1 << random.u32(0..20)) + 3);
        written += progress(channel.write(&sent[written..end(written)]));
        read += progress(channel.read(&mut received[read..end(read)]));
    }
    assert!(sent == received);
    drop(channel);
    thread.join().unwrap();
}
