use std::io::{IoSlice, Read, Write};
use std::{net, thread};

use bytes::BytesMut;
use futures_util::FutureExt;
use futures_util::future::join_all;

use super::*;
use crate::env::{Access, BLOCK_BYTES, Disk, File, Listener, Stream};

/// On a thread of its own, since `run` pins it.
fn on_ring(main: impl AsyncFnOnce(Uring) + Send + 'static) {
    let cpu = crate::config::usable_cpus()[0];
    thread::spawn(move || run(cpu, 1 << 20, main).unwrap()).join().unwrap();
}

#[test]
fn more_operations_than_the_ring_holds_all_complete() {
    on_ring(async |env| {
        let dir = tempfile::tempdir().unwrap();
        let file = env.open(&dir.path().join("file"), Access::Direct).await.unwrap();
        let write = async |number: usize| {
            let mut buffer = file.buffer(BLOCK_BYTES);
            buffer.as_mut().fill(number as u8);
            file.write_at(buffer, (number * BLOCK_BYTES) as u64).await.unwrap();
        };
        join_all((0..3000).map(write)).await;
        file.truncate(3000 * BLOCK_BYTES as u64 - 1).await.unwrap();
        let data = file.read_at(0, 3001 * BLOCK_BYTES).await.unwrap();
        assert_eq!(data.len(), 3000 * BLOCK_BYTES - 1);
        assert!(data.iter().enumerate().all(|(at, &byte)| byte == (at / BLOCK_BYTES) as u8));
    });
}

#[test]
fn a_dropped_write_keeps_its_buffer_and_file_until_it_is_done() {
    on_ring(async |env| {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("file");
        let file = env.open(&path, Access::Direct).await.unwrap();
        let mut buffer = file.buffer(BLOCK_BYTES);
        buffer.as_mut().fill(1);
        assert!(file.write_at(buffer, 0).now_or_never().is_none());
        file.buffer(BLOCK_BYTES).as_mut().fill(2);
        drop(file);
        while std::fs::metadata(&path).unwrap().len() == 0 {
            env.sleep(Duration::from_millis(1)).await;
        }
        assert_eq!(std::fs::read(&path).unwrap(), [1; BLOCK_BYTES]);
    });
}

#[test]
fn a_close_that_arrives_with_the_last_bytes_is_seen_and_a_dropped_stream_closes() {
    const REPLY_BYTES: usize = 32 << 20;
    let socket = net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut client = net::TcpStream::connect(socket.local_addr().unwrap()).unwrap();
    client.write_all(b"last words").unwrap();
    client.shutdown(net::Shutdown::Write).unwrap();
    let reader = thread::spawn(move || client.read_to_end(&mut Vec::new()).unwrap());
    on_ring(async move |env| {
        let (mut stream, _) = TcpListener::new(&env, socket).unwrap().accept().await.unwrap();
        let mut buffer = BytesMut::with_capacity(100);
        while poll_fn(|cx| stream.poll_read(cx, &mut buffer)).await.unwrap() > 0 {}
        assert_eq!(&buffer[..], b"last words");
        let (reply, mut sent) = (vec![0; REPLY_BYTES], 0);
        while sent < REPLY_BYTES {
            sent += poll_fn(|cx| stream.poll_write(cx, &[IoSlice::new(&reply[sent..])])).await.unwrap();
        }
        drop(stream);
        while !reader.is_finished() {
            env.sleep(Duration::from_millis(1)).await;
        }
        assert_eq!(reader.join().unwrap(), REPLY_BYTES);
    });
}

#[test]
fn a_busy_task_does_not_keep_timers_from_firing() {
    on_ring(async |env| {
        let fired = Rc::new(Cell::new(false));
        let (sleeper, flag) = (env.clone(), fired.clone());
        let deadline = env.now() + Duration::from_millis(2);
        env.spawn(async move {
            sleeper.sleep_until(deadline).await;
            flag.set(true);
        });
        while !fired.get() {
            env.yield_if_needed().await;
        }
        assert!(env.now() >= deadline);
    });
}

#[test]
fn a_connection_by_name_or_address_carries_bytes_and_a_closed_port_refuses() {
    on_ring(async |env| {
        let socket = net::TcpListener::bind("127.0.0.1:0").unwrap();
        let port = socket.local_addr().unwrap().port();
        let listener = TcpListener::new(&env, socket).unwrap();
        for host in ["127.0.0.1", "localhost"] {
            let mut near = env.connect(host, port).await.unwrap();
            let (mut far, _) = listener.accept().await.unwrap();
            poll_fn(|cx| far.poll_write(cx, &[IoSlice::new(b"x")])).await.unwrap();
            let mut buffer = BytesMut::with_capacity(8);
            poll_fn(|cx| near.poll_read(cx, &mut buffer)).await.unwrap();
            assert_eq!(&buffer[..], b"x");
        }
        // Bound, so that no other test takes the port, but not listening.
        let closed = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        closed.bind(&net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        let port = closed.local_addr().unwrap().as_socket().unwrap().port();
        let error = env.connect("127.0.0.1", port).await.err().unwrap();
        assert_eq!(error.kind(), io::ErrorKind::ConnectionRefused);
    });
}
