//! The simulated network cuts bytes anywhere, and has windows from 1 KiB to 4 MiB.

use futures_util::future::join;
use rustls::RootCertStore;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::version::{TLS12, TLS13};

use super::*;
use crate::env::sim::{Sim, SimStream};
use crate::env::{Env, Listener};
use crate::secure::provider;

type End = Secured<SimStream>;

/// Both ends after their handshake. The server's certificate is for `far`.
fn shake_hands(seed: u64, host: &str) -> (Sim, io::Result<End>, io::Result<End>) {
    // With many names the certificate spans records.
    let others = (0..if seed.is_multiple_of(3) { 2000 } else { 0 }).map(|number| format!("other{number}"));
    let made = rcgen::generate_simple_self_signed(Vec::from_iter(others.chain(["far".into()]))).unwrap();
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    let server = ServerConfig::builder_with_provider(provider().into()).with_safe_default_protocol_versions();
    let server =
        server.unwrap().with_no_client_auth().with_single_cert(vec![made.cert.der().clone()], key.into());
    let mut roots = RootCertStore::empty();
    roots.add(made.cert.der().clone()).unwrap();
    let version = if seed.is_multiple_of(2) { &TLS13 } else { &TLS12 };
    let client = ClientConfig::builder_with_provider(provider().into()).with_protocol_versions(&[version]);
    let client = client.unwrap().with_root_certificates(roots).with_no_client_auth();

    let sim = Sim::new(seed);
    let listener = sim.add_machine("far").listen(1);
    let dial = async { Secured::connect(sim.connect("far", 1).await?, client.into(), host).await };
    let accept = async {
        let mut stream = Secured::server(listener.accept().await?.0, server.unwrap().into())?;
        poll_fn(|cx| stream.poll_handshake(cx)).await.map(|()| stream)
    };
    let (client, server) = sim.run(join(dial, accept)).unwrap();
    (sim, client, server)
}

fn any_size(sim: &Sim) -> usize {
    sim.pick(1..=sim.choose(&[10, 5000, 40_000, 600_000]))
}

async fn write_all(sim: &Sim, stream: &mut End, mut bytes: &[u8]) {
    while !bytes.is_empty() {
        let mut rest = bytes;
        let mut cut = |_| rest.split_off(..any_size(sim).min(rest.len())).map(IoSlice::new);
        let slices = Vec::from_iter((0..4).filter_map(&mut cut));
        bytes = &bytes[poll_fn(|cx| stream.poll_write(cx, &slices)).await.unwrap()..];
        assert!(stream.held_bytes() <= WRITE_BYTES + OVERHEAD_BYTES);
    }
    poll_fn(|cx| stream.poll_flush(cx)).await.unwrap();
}

/// Stops early at the stream's end.
async fn read(sim: &Sim, stream: &mut End, len_bytes: usize) -> io::Result<Vec<u8>> {
    let mut all = Vec::new();
    while all.len() < len_bytes {
        let room_bytes = any_size(sim);
        let mut buffer = BytesMut::with_capacity(room_bytes);
        let read_bytes = poll_fn(|cx| stream.poll_read(cx, &mut buffer)).await?;
        assert_eq!((buffer.len(), buffer.capacity()), (read_bytes, room_bytes));
        assert!(stream.held_bytes() <= 2 * SEALED_RECORD_BYTES);
        if read_bytes == 0 {
            break;
        }
        all.extend_from_slice(&buffer);
    }
    Ok(all)
}

#[test]
fn bytes_pass_unchanged_however_they_are_cut_and_an_idle_stream_holds_none() {
    for seed in 0..24 {
        let (sim, client, server) = shake_hands(seed, "far");
        let (mut from, mut to) = (client.unwrap(), server.unwrap());
        for _ in 0..4 {
            let mut bytes = vec![0; any_size(&sim)];
            fastrand::Rng::with_seed(seed).fill(&mut bytes);
            let both = join(write_all(&sim, &mut from, &bytes), read(&sim, &mut to, bytes.len()));
            assert!(sim.run(both).unwrap().1.unwrap() == bytes, "seed {seed}");
            assert_eq!((from.held_bytes(), to.held_bytes()), (0, 0));
            std::mem::swap(&mut from, &mut to);
        }
    }
}

#[test]
fn what_is_written_before_a_close_arrives_before_the_end() {
    for seed in 0..6 {
        let (sim, client, server) = shake_hands(seed, "far");
        let (mut client, mut server) = (client.unwrap(), server.unwrap());
        sim.run(write_all(&sim, &mut server, b"last words"));
        drop(server);
        assert_eq!(sim.run(read(&sim, &mut client, 100)).unwrap().unwrap(), b"last words");
    }
}

#[test]
fn a_failed_handshake_tells_both_sides_why() {
    for seed in 0..6 {
        let (_sim, client, server) = shake_hands(seed, "elsewhere");
        let [client, server] = [client, server].map(|end| end.err().expect("the name is wrong"));
        assert!(client.to_string().contains("is not for elsewhere"), "{client}");
        assert!(server.to_string().contains("refuses our certificate"), "{server}");
    }
}

#[test]
fn a_damaged_record_ends_the_stream() {
    for seed in 0..2 {
        let (sim, client, server) = shake_hands(seed, "far");
        let (Secured::Tls(mut client), mut server) = (client.unwrap(), server.unwrap()) else { panic!() };
        let mut record = [0; 100];
        let len_bytes = client.session.seal(b"some words", &mut record).unwrap();
        record[len_bytes - 1] ^= 1;
        client.session.unsent.extend_from_slice(&record[..len_bytes]);
        sim.run(poll_fn(|cx| client.poll_flush(cx))).unwrap().unwrap();
        assert_eq!(sim.run(read(&sim, &mut server, 1)).unwrap().unwrap_err().kind(), ErrorKind::InvalidData);
        assert!(sim.run(poll_fn(|cx| server.poll_write(cx, &[IoSlice::new(b"more")]))).unwrap().is_err());
    }
}
