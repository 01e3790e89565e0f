//! A properties file, read as the broker reads its settings.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::LazyLock;

use rustix::fs::{MemfdFlags, memfd_create};

use super::Target;
use crate::config::{self, BrokerConfig};
use crate::secure::properties;

/// A mapping rule's regular expression may compile to 10 MiB, twice.
pub(super) const PROPERTIES: Target = Target { run, seeds, memory_mib: 128 };

/// The settings in the command's help, with "1" for those that have no default.
static DEFAULTS: LazyLock<BTreeMap<String, String>> = LazyLock::new(|| {
    let help = config::settings_help();
    let lines = help.lines().filter_map(|line| line.strip_prefix("  ")).filter(|line| !line.starts_with(' '));
    let pairs = lines.map(|line| line.trim_end_matches(']').split_once(" [default: ").unwrap_or((line, "1")));
    pairs.map(|(key, default)| (key.to_owned(), default.to_owned())).collect()
});

fn with_file<T>(content: &[u8], work: impl FnOnce(&Path) -> T) -> T {
    let mut file = File::from(memfd_create("settings", MemfdFlags::empty()).unwrap());
    file.write_all(content).unwrap();
    work(Path::new(&format!("/proc/self/fd/{}", file.as_raw_fd())))
}

fn pairs(content: &[u8]) -> Option<Vec<(String, String)>> {
    Some(with_file(content, properties::read).ok()?.into_iter().map(|it| (it.key, it.value)).collect())
}

fn escaped(text: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    text.encode_utf16().map(escape).collect()
}

/// The pairs survive being written with escapes, and no message about them holds a control character.
fn run(input: &[u8]) {
    let Some(found) = pairs(input) else { return };
    let again: String =
        found.iter().map(|(key, value)| format!("{}={}\n", escaped(key), escaped(value))).collect();
    assert_eq!(pairs(again.as_bytes()).as_ref(), Some(&found));
    // The one setting that makes loading open a file.
    if found.iter().any(|(key, _)| key.ends_with("password.file")) {
        return;
    }
    // Finding the nearest name for an unknown key takes as long as a hundred other inputs.
    let is_known = |key: &str| DEFAULTS.keys().any(|known| key.ends_with(known));
    if !found.iter().all(|(key, _)| is_known(key)) && !input.len().is_multiple_of(128) {
        return;
    }
    let messages = match with_file(input, |path| BrokerConfig::load(Some(path), &[])) {
        Ok((config, warnings)) => {
            assert!(!config.describe_broker().is_empty());
            warnings
        }
        Err(error) => vec![error.to_string()],
    };
    assert!(!messages.concat().contains(char::is_control), "{messages:?}");
}

fn seeds() -> Vec<Vec<u8>> {
    let secured = "listeners=A://127.0.0.1:9092\nlistener.security.protocol.map=A:SASL_PLAINTEXT\n\
                   sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256\nsuper.users=User:a;User:b\n\
                   listener.name.a.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule \\\n\
                   required username=\"a\" password='b' /* c */ user_a=\"\\\"b\";\n\
                   ssl.principal.mapping.rules=RULE:^CN=(.*)$/$1/L,DEFAULT\n";
    let cluster = "node.id=1\nprocess.roles=broker,controller\ncontroller.listener.names=CONTROLLER\n\
                   controller.quorum.voters=1@127.0.0.1:9093,2@[::1]:9094\n\
                   listeners=PLAINTEXT://127.0.0.1:9092,CONTROLLER://127.0.0.1:9093\n";
    let utf16 = "\u{FEFF}broker.rack : \\u00e9\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let settings = DEFAULTS.iter().map(|(key, default)| format!("{key}={default}\n"));
    settings.chain([secured, cluster].map(str::to_owned)).map(String::into_bytes).chain([utf16]).collect()
}
