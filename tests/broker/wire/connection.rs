//! Frames on one TCP connection.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use rustls::{ClientConfig, ClientConnection};

use super::login::acting;
use crate::common::PATIENCE;

/// Its own `Read` and `Write` go through TLS, if it has that.
pub(crate) struct Connection {
    pub(crate) stream: TcpStream,
    pub(crate) tls: Option<Box<ClientConnection>>,
    sent: i32,
    received: i32,
}

/// Puts the length in front.
pub(crate) fn frame(parts: &[&[u8]]) -> Vec<u8> {
    let payload = parts.concat();
    [&(payload.len() as i32).to_be_bytes()[..], &payload].concat()
}

/// A request header without tagged fields, with no client id.
pub(crate) fn header(key: i16, version: i16) -> Vec<u8> {
    [&key.to_be_bytes()[..], &version.to_be_bytes(), &[0, 0, 0, 1, 0xff, 0xff]].concat()
}

/// A whole frame.
pub(crate) fn request_bytes<R: Request>(version: i16, correlation_id: i32, request: &R) -> Vec<u8> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some("test".into()));
    let mut bytes = Vec::new();
    header.encode(&mut bytes, R::header_version(version)).unwrap();
    request.encode(&mut bytes, version).unwrap();
    frame(&[&bytes])
}

impl Connection {
    pub(crate) fn open(address: &str) -> Connection {
        Connection::try_open(address).unwrap()
    }

    /// As the client that acts on this thread, if one does.
    pub(crate) fn try_open(address: &str) -> io::Result<Connection> {
        let Some(client) = acting() else { return Connection::plain(address) };
        client.try_connect(address).map_err(|refusal| io::Error::other(format!("{refusal:?}")))
    }

    /// Only TCP, whoever acts.
    pub(crate) fn plain(address: &str) -> io::Result<Connection> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Ok(Connection { stream, tls: None, sent: 0, received: 0 })
    }

    pub(crate) fn start_tls(&mut self, config: ClientConfig) -> io::Result<()> {
        let mut tls = ClientConnection::new(Arc::new(config), self.stream.peer_addr()?.ip().into()).unwrap();
        while tls.is_handshaking() || tls.wants_write() {
            tls.complete_io(&mut self.stream)?;
        }
        self.tls = Some(Box::new(tls));
        Ok(())
    }

    /// The certificate that the server showed.
    pub(crate) fn server_certificate(&self) -> &[u8] {
        &self.tls.as_ref().expect("a connection with TLS").peer_certificates().unwrap()[0]
    }

    #[track_caller]
    pub(crate) fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.send(version, request);
        self.receive::<R>(version)
    }

    #[track_caller]
    pub(crate) fn send<R: Request>(&mut self, version: i16, request: &R) {
        self.try_send(version, request).expect("send a request");
    }

    pub(crate) fn try_send<R: Request>(&mut self, version: i16, request: &R) -> io::Result<()> {
        self.sent += 1;
        self.write_all(&request_bytes(version, self.sent, request))
    }

    /// Sends a request that must get no reply.
    pub(crate) fn send_one_way<R: Request>(&mut self, version: i16, request: &R) {
        self.write_all(&request_bytes(version, -1, request)).unwrap();
    }

    /// The next reply, which must answer the oldest open request.
    #[track_caller]
    pub(crate) fn receive<R: Request>(&mut self, version: i16) -> R::Response {
        self.try_receive::<R>(version).expect("receive a reply")
    }

    pub(crate) fn try_receive<R: Request>(&mut self, version: i16) -> io::Result<R::Response> {
        let mut bytes = self.read_frame()?;
        let header = ResponseHeader::decode(&mut bytes, R::Response::header_version(version)).unwrap();
        self.received += 1;
        assert_eq!(header.correlation_id, self.received, "replies are out of order");
        let response = R::Response::decode(&mut bytes, version).unwrap();
        assert!(bytes.is_empty(), "{} bytes follow the reply", bytes.len());
        Ok(response)
    }

    pub(crate) fn read_frame(&mut self) -> io::Result<Bytes> {
        let mut length = [0; 4];
        self.read_exact(&mut length)?;
        let mut bytes = vec![0; u32::from_be_bytes(length) as usize];
        self.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }

    /// Waits until the server replies or closes the connection, and says which.
    pub(crate) fn closes_without_reply(&mut self) -> bool {
        match self.read(&mut [0]) {
            Ok(count) => count == 0,
            Err(error) => {
                // The last two are how TLS reports an end without a goodbye, and an alert.
                [ErrorKind::ConnectionReset, ErrorKind::UnexpectedEof, ErrorKind::InvalidData]
                    .contains(&error.kind())
            }
        }
    }
}

impl Read for Connection {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => rustls::Stream::new(&mut **tls, &mut self.stream).read(bytes),
            None => self.stream.read(bytes),
        }
    }
}

impl Write for Connection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.stream.write(bytes) };
        let count = tls.writer().write(bytes)?;
        while tls.wants_write() {
            tls.write_tls(&mut self.stream)?;
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
