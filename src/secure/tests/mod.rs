mod sasl;
mod tls;

use super::{Credentials, jaas};

/// Settings as a look-up. Later ones win.
fn getter<'a>(settings: &'a [(&str, &str)]) -> impl Fn(&str) -> Option<String> + 'a {
    |key| settings.iter().rfind(|(name, _)| *name == key).map(|(_, value)| value.to_string())
}

#[test]
fn a_jaas_line_may_have_any_quotes_blanks_and_comments() {
    let line = " a.B$C REQUIRED /* x */ username = \"al \\\"ice\\\\\" // y\r\n password='p;=\"' debug=true \"user_a b\"=\"\";";
    let parsed = jaas::parse(line).unwrap();
    assert_eq!(parsed.module, "a.B$C");
    let values = ["username", "password", "debug", "user_a b"].map(|name| parsed.get(name).unwrap());
    assert_eq!(values, ["al \"ice\\", "p;=\"", "true", ""]);
    assert!(!format!("{parsed:?}").contains("p;="));
    assert!(jaas::parse("M required").unwrap().options.is_empty());
}

#[test]
fn a_malformed_jaas_line_is_not_repeated() {
    for line in [
        "",
        "hunter2",
        "M hunter2",
        "M required p=\"hunter2",
        "M required p=a hunter2;",
        "M required; hunter2",
    ] {
        assert!(!jaas::parse(line).unwrap_err().contains("hunter2"), "{line}");
    }
}

fn credentials(text: &str) -> Result<Credentials, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    Credentials::from_file(file.path())
}

#[test]
fn a_client_file_says_what_it_does_not_use_and_shows_no_secret() {
    let text = "\u{FEFF}security.protocol = sasl_plaintext \r\nsasl.mechanism=PLAIN\r\nlinger.ms=5\r\n\
                sasl.jaas.config=M required \\\r\n  username=\"alice\" password=\"hunter2\";\r\nHunter2==\r\n";
    let read = credentials(text).unwrap();
    assert_eq!(read.sasl.as_ref().unwrap().user(), Some("alice"));
    assert_eq!(read.unused, ["linger.ms", "line 6"]);
    assert!(read.tls.is_none() && !format!("{read:?}").contains("hunter2"));
}

#[test]
fn an_incomplete_client_file_is_told_what_it_lacks() {
    for (text, cure) in [
        ("security.protocol=TLS", "must be one of PLAINTEXT, SSL"),
        ("security.protocol=SASL_PLAINTEXT", "set sasl.mechanism"),
        ("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=GSSAPI", "must be one of PLAIN"),
        ("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=SCRAM-SHA-512", "ScramLoginModule required"),
        ("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER", "token.endpoint.url"),
        ("security.protocol=SSL\nssl.truststore.location=/no/such", "\"/no/such\": cannot read it"),
    ] {
        let error = credentials(text).unwrap_err();
        assert!(error.contains(cure), "{error}");
    }
}
