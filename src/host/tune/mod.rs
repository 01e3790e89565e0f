//! Compares the kernel's settings with a profile, changes them, and puts them back.
//!
//! No setting changes before its old value is on disk, and that stays there until it is back in force. So
//! whatever fails or is killed half-way can be reverted.

mod profile;
mod saved;

use std::io::{ErrorKind, Write};

use anyhow::{Result, ensure};
use rustix::fs::OFlags;
use serde::Serialize;

use super::Tree;
use super::tree::{Unreadable, chosen};
pub(crate) use profile::Profile;
use profile::Wish;
pub(super) use profile::disk_wishes;
use saved::Saved;
pub(crate) use saved::path as saved_path;

/// Limits, of which a profile gives the least. Each of several numbers counts alone.
const ONLY_RAISED: [&str; 7] = [
    "somaxconn",
    "tcp_max_syn_backlog",
    "netdev_max_backlog",
    "rmem_max",
    "wmem_max",
    "tcp_rmem",
    "tcp_wmem",
];

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Outcome {
    WouldChange,
    Changed,
    /// It has the value already, or a better one.
    Kept,
    /// This machine does not have the setting, or the choice.
    Skipped,
    Failed,
}

#[derive(Serialize)]
pub(crate) struct Step {
    pub(crate) path: String,
    pub(crate) from: Option<String>,
    pub(crate) to: String,
    pub(crate) outcome: Outcome,
    pub(crate) reason: Option<String>,
}

#[derive(Default)]
pub(crate) struct Report {
    pub(crate) steps: Vec<Step>,
    /// Values that were saved before the last reboot have been discarded.
    pub(crate) discarded_stale: bool,
}

pub(crate) fn plan(tree: &Tree, profile: Profile) -> Result<Report> {
    let step = |Wish { path, value }| Step::new(tree, path, value, target);
    let steps = Vec::from_iter(profile.wishes(tree).into_iter().map(step));
    ensure!(
        steps.iter().any(|step| step.outcome != Outcome::Skipped),
        "none of the profile's settings is there: mount /proc and /sys, or give --root a directory that \
         holds proc and sys"
    );
    Ok(Report { steps, discarded_stale: false })
}

pub(crate) fn apply(tree: &Tree, profile: Profile) -> Result<Report> {
    // A wrong directory is refused before anything is made in it.
    plan(tree, profile)?;
    let mut saved = Saved::lock(tree)?;
    let mut steps = plan(tree, profile)?.steps;
    for step in steps.iter().filter(|step| step.outcome == Outcome::WouldChange) {
        let from = step.from.clone().expect("what is to change was read");
        saved.values.entry(step.path.clone()).or_insert(from);
    }
    saved.store()?;
    steps.iter_mut().for_each(|step| step.take(tree));
    Ok(Report { steps, discarded_stale: saved.is_stale })
}

pub(crate) fn revert(tree: &Tree) -> Result<Report> {
    if !Saved::exists(tree) {
        return Ok(Report::default());
    }
    let mut saved = Saved::lock(tree)?;
    let mut steps = Vec::new();
    saved.values.retain(|path, old| {
        let mut step = Step::new(tree, path.clone(), old, |_, _, old| old.into());
        step.take(tree);
        let is_back = matches!(step.outcome, Outcome::Changed | Outcome::Kept);
        steps.push(step);
        // What is skipped may only be out of sight, as from a container.
        !is_back
    });
    saved.store()?;
    Ok(Report { steps, discarded_stale: saved.is_stale })
}

impl Step {
    /// `target` makes the value to write from the path, the value in force and `wanted`.
    fn new(tree: &Tree, path: String, wanted: &str, target: fn(&str, &str, &str) -> String) -> Self {
        let text = match tree.read(&path) {
            Ok(text) => text,
            Err(error) => return Self::unread(path, wanted, &error),
        };
        let from = chosen(&text);
        let to = target(&path, from, wanted);
        let (outcome, reason) = if from.split_whitespace().eq(to.split_whitespace()) {
            (Outcome::Kept, None)
        } else if from != text && !choices(&text).any(|choice| choice == to) {
            (Outcome::Skipped, Some(format!("this kernel does not offer {to}")))
        } else {
            (Outcome::WouldChange, None)
        };
        Self { path, from: Some(from.into()), to, outcome, reason }
    }

    fn unread(path: String, wanted: &str, error: &Unreadable) -> Self {
        let (outcome, reason) = match error.is_absent() {
            true => (Outcome::Skipped, "there is no such setting here".into()),
            false if error.is_busy() && path.ends_with("/scaling_governor") => {
                (Outcome::Skipped, "its CPUs are offline".into())
            }
            false => (Outcome::Failed, error.to_string()),
        };
        Self { path, from: None, to: wanted.into(), outcome, reason: Some(reason) }
    }

    fn take(&mut self, tree: &Tree) {
        if self.outcome == Outcome::WouldChange {
            self.reason = write(tree, &self.path, &self.to).err();
            self.outcome = if self.reason.is_some() { Outcome::Failed } else { Outcome::Changed };
        }
    }
}

fn choices(text: &str) -> impl Iterator<Item = &str> {
    text.split_whitespace().map(|choice| choice.trim_matches(['[', ']']))
}

/// The profile's value, or the one in force where that goes further the same way.
fn target(path: &str, now: &str, wanted: &str) -> String {
    let numbers =
        |text: &str| text.split_whitespace().map(|word| word.parse().ok()).collect::<Option<Vec<u64>>>();
    let better: fn(u64, u64) -> u64 = match path.rsplit('/').next().unwrap_or(path) {
        name if ONLY_RAISED.contains(&name) => u64::max,
        "swappiness" => u64::min,
        // It gives the allocator its huge pages too, and other programs may count on it.
        "enabled" if now == "always" => return now.into(),
        // Here "n/a" allows no delay at all, and 0 allows any.
        "pm_qos_resume_latency_us" if now == "n/a" => return now.into(),
        "pm_qos_resume_latency_us" if now != "0" => u64::min,
        _ => return wanted.into(),
    };
    match numbers(now).zip(numbers(wanted)) {
        Some((now, wanted)) if now.len() == wanted.len() => {
            Vec::from_iter(now.into_iter().zip(wanted).map(|(a, b)| better(a, b).to_string())).join("\t")
        }
        _ => wanted.into(),
    }
}

/// Writes a value and reads it back.
fn write(tree: &Tree, path: &str, value: &str) -> Result<(), String> {
    let before = tree.read(path).map_err(|error| error.to_string())?;
    let written = tree.open(path, OFlags::WRONLY | OFlags::TRUNC).and_then(|mut file| {
        // In a copy no kernel moves the brackets.
        let is_copied_list =
            chosen(&before) != before && rustix::fs::fstatfs(&file)?.f_type != libc::SYSFS_MAGIC;
        let mark = |choice| if choice == value { format!("[{choice}]") } else { String::from(choice) };
        let text =
            if is_copied_list { Vec::from_iter(choices(&before).map(mark)).join(" ") } else { value.into() };
        file.write_all((text + "\n").as_bytes())
    });
    written.map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => format!("{error}: run as root, and not in a container"),
        ErrorKind::ReadOnlyFilesystem => format!("{error}: run on the host, not in a container"),
        _ => format!("the value was refused: {error}"),
    })?;
    let after = tree.read(path).map_err(|error| error.to_string())?;
    let holds = chosen(&after).split_whitespace().eq(value.split_whitespace());
    if holds { Ok(()) } else { Err(format!("the kernel made it {}", chosen(&after))) }
}
