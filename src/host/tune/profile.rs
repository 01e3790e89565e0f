//! The profiles, read from the files in `tuning/` that sysctl, systemd-tmpfiles and udev read at boot.
//!
//! Only the syntax that those files use is understood. They are compiled in, so anything else is a bug.

use regex::Regex;
use serde::Serialize;

use crate::host::Tree;

const UDEV_RULES: &str = include_str!("../../../tuning/udev.rules");

#[derive(Clone, Copy, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Profile {
    Throughput,
    Latency,
}

/// A file, and the value that a profile has for it.
pub(in crate::host) struct Wish {
    /// Still has its `*` if nothing matches.
    pub(in crate::host) path: String,
    pub(in crate::host) value: &'static str,
}

impl Profile {
    pub(super) fn wishes(self, tree: &Tree) -> Vec<Wish> {
        let (sysctl, tmpfiles) = match self {
            Self::Throughput => (
                include_str!("../../../tuning/throughput/sysctl.conf"),
                include_str!("../../../tuning/throughput/tmpfiles.conf"),
            ),
            Self::Latency => (
                include_str!("../../../tuning/latency/sysctl.conf"),
                include_str!("../../../tuning/latency/tmpfiles.conf"),
            ),
        };
        let disks = tree.list("/sys/block").unwrap_or_default();
        let wishes =
            lines(sysctl).map(sysctl_wish).chain(lines(tmpfiles).flat_map(|line| file_wishes(tree, line)));
        wishes.chain(disks.iter().flat_map(|disk| disk_wishes(tree, disk))).collect()
    }
}

fn lines(file: &str) -> impl Iterator<Item = &str> {
    file.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
}

fn sysctl_wish(line: &'static str) -> Wish {
    let (name, value) = line.trim_start_matches('-').split_once(" = ").expect("NAME = VALUE");
    Wish { path: format!("/proc/sys/{}", name.replace('.', "/")), value }
}

fn file_wishes(tree: &Tree, line: &'static str) -> Vec<Wish> {
    let ["w-", pattern, "-", "-", "-", "-", value] = Vec::from_iter(line.split_whitespace())[..] else {
        panic!("expected `w- PATH - - - - VALUE`: {line}");
    };
    let mut paths = vec![String::new()];
    for part in pattern.split('/').skip(1) {
        let wanted = glob(part);
        let matches = |dir: &String| {
            let names = tree.list(format!("{dir}/")).unwrap_or_default();
            Vec::from_iter(
                names.iter().filter(|name| wanted.is_match(name)).map(|name| format!("{dir}/{name}")),
            )
        };
        paths = paths.iter().flat_map(matches).collect();
    }
    if paths.is_empty() {
        paths.push(pattern.into());
    }
    paths.into_iter().map(|path| Wish { path, value }).collect()
}

/// What the udev rules set on a disk in `/sys/block`.
pub(in crate::host) fn disk_wishes(tree: &Tree, disk: &str) -> Vec<Wish> {
    let mut wishes = Vec::new();
    for rule in lines(UDEV_RULES) {
        for term in rule.split(", ") {
            let (key, value) = term.trim_end_matches('"').split_once("=\"").expect("KEY=\"VALUE\"");
            let attribute = key.strip_prefix("ATTR{").and_then(|rest| rest.split_once('}'));
            let attribute = attribute.map(|(file, operator)| (format!("/sys/block/{disk}/{file}"), operator));
            let holds = match (key, attribute) {
                ("ACTION=" | "SUBSYSTEM=" | "ENV{DEVTYPE}=", _) => true,
                ("KERNEL=", _) => glob(value).is_match(disk),
                (_, Some((path, "="))) => tree.read(path).is_ok_and(|text| glob(value).is_match(&text)),
                (_, Some((path, ""))) => {
                    wishes.push(Wish { path, value });
                    true
                }
                _ => panic!("an unknown term of a udev rule: {term}"),
            };
            if !holds {
                break;
            }
        }
    }
    wishes
}

/// With `*` for any text, and `|` between alternatives.
fn glob(pattern: &str) -> Regex {
    let pattern = regex::escape(pattern).replace(r"\*", ".*").replace(r"\|", "|");
    Regex::new(&format!("^(?:{pattern})$")).expect("all else is escaped")
}
