//! The HTTP server, and a client for it that can send any request.

mod console;
mod description;
mod monitor;
mod own;
mod rest;
mod server;

use std::io::{BufRead, BufReader, Read, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::common::broker::Broker;
use crate::common::secured::{Client, OAUTHBEARER};
use crate::wire::Connection;

pub(crate) const JSON: (&str, &str) = ("Content-Type", "application/json");

/// Each request has a connection of its own.
#[derive(Clone)]
pub(crate) struct Http {
    address: String,
    client: Option<Client>,
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) text: String,
    headers: Vec<(String, String)>,
}

impl Http {
    pub(crate) fn of(broker: &Broker) -> Http {
        Http::at(&broker.http_address())
    }

    pub(crate) fn at(address: &str) -> Http {
        Http { address: address.to_owned(), client: None }
    }

    /// With the client's TLS and certificate. Its login becomes the Authorization header.
    pub(crate) fn secured(broker: &Broker, client: &Client) -> Http {
        Http { client: Some(client.clone()), ..Http::of(broker) }
    }

    pub(crate) fn url(&self, path: &str) -> String {
        let scheme = if self.client.as_ref().is_some_and(Client::has_tls) { "https" } else { "http" };
        format!("{scheme}://{}{path}", self.address)
    }

    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> Reply {
        self.send("GET", path, &[], b"")
    }

    #[track_caller]
    pub(crate) fn delete(&self, path: &str) -> Reply {
        self.send("DELETE", path, &[], b"")
    }

    #[track_caller]
    pub(crate) fn post(&self, path: &str, body: Value) -> Reply {
        self.send("POST", path, &[JSON], body.to_string().as_bytes())
    }

    #[track_caller]
    pub(crate) fn put(&self, path: &str, body: Value) -> Reply {
        self.send("PUT", path, &[JSON], body.to_string().as_bytes())
    }

    /// `headers` replace those that it would send by itself.
    #[track_caller]
    pub(crate) fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Reply {
        let size = body.len().to_string();
        let is_chunked = headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("Transfer-Encoding"));
        let length = (!is_chunked).then_some(("Content-Length", size.as_str()));
        let mut connection = self.begin(method, path, &Vec::from_iter(headers.iter().copied().chain(length)));
        connection.write_all(body).expect("send the body");
        Reply::read(&mut connection)
    }

    /// Sends a request up to its body. Of two headers with one name, the first counts.
    #[track_caller]
    pub(crate) fn begin(&self, method: &str, path: &str, headers: &[(&str, &str)]) -> Connection {
        let login = self.client.as_ref().and_then(|client| client.login.as_ref());
        let authorization = login.map(|login| match login.mechanism {
            OAUTHBEARER => format!("Bearer {}", login.password),
            _ => format!("Basic {}", STANDARD.encode(format!("{}:{}", login.user, login.password))),
        });
        let usual = [("Host", self.address.as_str())].into_iter();
        let usual = usual.chain(authorization.as_deref().map(|value| ("Authorization", value)));
        let mut all = Vec::from_iter(headers.iter().copied().chain(usual));
        all.sort_by_key(|(name, _)| name.to_lowercase());
        all.dedup_by_key(|(name, _)| name.to_lowercase());
        let lines = String::from_iter(all.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        let mut connection = self.connect();
        connection
            .write_all(format!("{method} {path} HTTP/1.1\r\n{lines}\r\n").as_bytes())
            .expect("send the head");
        connection
    }

    #[track_caller]
    pub(crate) fn connect(&self) -> Connection {
        let mut connection = Connection::plain(&self.address).expect("connect to the HTTP port");
        if let Some(client) = self.client.as_ref().filter(|client| client.has_tls()) {
            connection.start_tls(client.tls_config(rustls::ALL_VERSIONS)).expect("shake hands");
        }
        connection
    }
}

impl Reply {
    #[track_caller]
    pub(crate) fn read(connection: &mut Connection) -> Reply {
        let mut input = BufReader::new(connection);
        let status = line(&mut input).split(' ').nth(1).expect("a reply").parse().unwrap();
        let mut reply = Reply { status, text: String::new(), headers: Vec::new() };
        while let Some((name, value)) = line(&mut input).split_once(':') {
            reply.headers.push((name.to_owned(), value.trim().to_owned()));
        }
        let mut body = Vec::new();
        if reply.header("Transfer-Encoding") == Some("chunked") {
            while let size @ 1.. = u64::from_str_radix(&line(&mut input), 16).unwrap() {
                input.by_ref().take(size).read_to_end(&mut body).unwrap();
                line(&mut input);
            }
        } else {
            let size = reply.header("Content-Length").map_or(0, |size| size.parse().unwrap());
            input.take(size).read_to_end(&mut body).unwrap();
        }
        Reply { text: String::from_utf8(body).unwrap(), ..reply }
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find(|(other, _)| other.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.as_str())
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        let parsed = serde_json::from_str(&self.text);
        assert!(parsed.is_ok(), "not JSON: {self:?}");
        parsed.unwrap()
    }

    /// The body of a success, or null if it has none.
    #[track_caller]
    pub(crate) fn ok(&self) -> Value {
        assert!((200..300).contains(&self.status), "{}: {}", self.status, self.text);
        if self.text.is_empty() { Value::Null } else { self.json() }
    }

    /// The message of a failure that must have this status.
    #[track_caller]
    pub(crate) fn refusal(&self, status: u16) -> String {
        assert_eq!(self.status, status, "{}", self.text);
        let body = self.json();
        assert!(body["error_code"].to_string().starts_with(&status.to_string()), "{body}");
        body["message"].as_str().expect("a message").to_owned()
    }

    #[track_caller]
    pub(crate) fn assert_refused(&self, status: u16, cause: &str) {
        let message = self.refusal(status);
        assert!(message.contains(cause), "{message:?} lacks {cause:?}");
    }
}

#[track_caller]
fn line(input: &mut impl BufRead) -> String {
    let mut line = String::new();
    input.read_line(&mut line).expect("read a reply");
    line.trim_end().to_owned()
}

#[track_caller]
pub(crate) fn read_until(connection: &mut Connection, text: &str) {
    let mut seen = Vec::new();
    while !seen.ends_with(text.as_bytes()) {
        let mut byte = [0];
        let outcome = connection.read_exact(&mut byte);
        assert!(outcome.is_ok(), "no {text:?} in {:?}", String::from_utf8_lossy(&seen));
        seen.extend(byte);
    }
}
