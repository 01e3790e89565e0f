//! Follows a path to its mount, the mount to its disks, and a disk or network card to its PCI device.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::tree::{Tree, Unreadable};

const MOUNTS: &str = "/proc/self/mountinfo";
/// Of devices upon devices, and of directories between a device and its bus. A copy may hold a loop.
const MAX_DEPTH: usize = 8;

pub(super) struct Mount {
    pub(super) point: PathBuf,
    pub(super) file_system: String,
    /// Those of the mount and those of the file system.
    pub(super) options: Vec<String>,
    source: String,
    /// `MAJOR:MINOR`.
    number: String,
}

impl Mount {
    pub(super) fn holding(tree: &Tree, path: &Path) -> Result<Self, Unreadable> {
        let table = tree.read(MOUNTS)?;
        let above = table.lines().filter_map(Self::parse).filter(|mount| path.starts_with(&mount.point));
        // Of two mounts on one point this takes the later, which hides the other.
        above
            .max_by_key(|mount| mount.point.components().count())
            .ok_or_else(|| Unreadable::malformed(MOUNTS))
    }

    fn parse(line: &str) -> Option<Self> {
        let (front, back) = line.split_once(" - ")?;
        let [_, _, number, _, point, options, ..] = Vec::from_iter(front.split(' '))[..] else { return None };
        let [file_system, source, more, ..] = Vec::from_iter(back.split(' '))[..] else { return None };
        let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
        Some(Self {
            point: escapes.iter().fold(point.to_owned(), |text, (from, to)| text.replace(from, to)).into(),
            file_system: file_system.into(),
            options: options.split(',').chain(more.split(',')).map(String::from).collect(),
            source: source.into(),
            number: number.into(),
        })
    }

    /// The names in `/sys/block` of the whole disks at the bottom of any partitions, device-mapper and md.
    pub(super) fn disks(&self, tree: &Tree) -> Result<BTreeSet<String>, Unreadable> {
        let mut disks = BTreeSet::new();
        for device in self.devices(tree) {
            descend(tree, &device, MAX_DEPTH, &mut disks)?;
        }
        Ok(disks)
    }

    fn devices(&self, tree: &Tree) -> Vec<PathBuf> {
        if !self.number.starts_with("0:") {
            return vec![Path::new("/sys/dev/block").join(&self.number)];
        }
        // Btrfs has a number of no device, and names one of its devices as the source.
        let Some(source) = self.source.strip_prefix("/dev/") else { return Vec::new() };
        let is_source = |name: &String| match source.strip_prefix("mapper/") {
            Some(mapped) => tree.read(format!("/sys/block/{name}/dm/name")).is_ok_and(|name| name == mapped),
            None => name == source,
        };
        let pools = tree.list("/sys/fs/btrfs").unwrap_or_default();
        let mut pools = pools.iter().filter_map(|id| tree.list(format!("/sys/fs/btrfs/{id}/devices")).ok());
        let names = pools.find(|names| names.iter().any(is_source)).unwrap_or_default();
        names.iter().map(|name| Path::new("/sys/class/block").join(name)).collect()
    }
}

fn descend(tree: &Tree, device: &Path, depth: usize, disks: &mut BTreeSet<String>) -> Result<(), Unreadable> {
    let whole =
        if tree.read(device.join("partition")).is_ok() { device.join("..") } else { device.to_owned() };
    let name = tree.field(whole.join("uevent"), "DEVNAME=")?.replace('/', "!");
    let below = Path::new("/sys/block").join(&name).join("slaves");
    let parts = tree.list(&below).unwrap_or_default();
    if parts.is_empty() {
        disks.insert(name);
        return Ok(());
    }
    let depth = depth.checked_sub(1).ok_or_else(|| Unreadable::malformed(&below))?;
    parts.iter().try_for_each(|part| descend(tree, &below.join(part), depth, disks))
}

/// A disk or a network card, with the directory of the PCI device that it is or hangs on.
pub(super) struct Card {
    pub(super) name: String,
    pub(super) pci: PathBuf,
}

impl Card {
    /// `class` is `/sys/block` or `/sys/class/net`. None for a device that is only software.
    pub(super) fn find(tree: &Tree, class: &str, name: &str) -> Option<Self> {
        let device = Path::new(class).join(name).join("device");
        // With multipath an NVMe disk belongs to a subsystem, which links to its controllers.
        let is_controller =
            |name: &String| name.strip_prefix("nvme").is_some_and(|n| n.parse::<u32>().is_ok());
        let controller = tree.list(&device).ok()?.into_iter().find(is_controller);
        let start = controller.map_or(device.clone(), |controller| device.join(controller));
        let mut upward = std::iter::successors(Some(start), |dir| Some(dir.join(".."))).take(MAX_DEPTH);
        Some(Self { name: name.into(), pci: upward.find(|dir| tree.read(dir.join("irq")).is_ok())? })
    }

    pub(super) fn network(tree: &Tree) -> Vec<Self> {
        let is_up = |name: &&String| {
            !tree.read(format!("/sys/class/net/{name}/operstate")).is_ok_and(|s| s == "down")
        };
        let names = tree.list("/sys/class/net").unwrap_or_default();
        names.iter().filter(is_up).filter_map(|name| Self::find(tree, "/sys/class/net", name)).collect()
    }
}

/// Reads a list such as `0-3,8`.
pub(super) fn cpu_list(text: &str) -> Option<BTreeSet<u16>> {
    let mut cpus = BTreeSet::new();
    for range in text.split(',').filter(|range| !range.is_empty()) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<u16>().ok()?..=last.parse().ok()?);
    }
    Some(cpus)
}
