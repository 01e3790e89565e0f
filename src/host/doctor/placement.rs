//! Where things are: on which CPUs the disks and network cards interrupt, and on which NUMA nodes.

use std::collections::BTreeSet;

use super::finding::{Checked, ok, unchecked, warning};
use super::{Host, cpu};
use crate::host::devices::{Card, cpu_list};
use crate::host::tree::Unreadable;

const NODES: &str = "/sys/devices/system/node";
/// A card with one queue has up to three: for input, output and control.
const SEVERAL_QUEUES: usize = 4;

fn read_cpus(host: &Host, path: &str) -> Result<BTreeSet<u16>, Unreadable> {
    cpu_list(&host.tree.read(path)?).ok_or_else(|| Unreadable::malformed(path))
}

/// The CPUs of each interrupt that is in use.
fn interrupts_of(host: &Host, card: &Card) -> Result<Vec<BTreeSet<u16>>, Unreadable> {
    let mut all = Vec::new();
    for irq in host.tree.list(card.pci.join("msi_irqs")).unwrap_or_default() {
        let effective = read_cpus(host, &format!("/proc/irq/{irq}/effective_affinity_list"));
        match effective.or_else(|_| read_cpus(host, &format!("/proc/irq/{irq}/smp_affinity_list"))) {
            Err(error) if error.is_absent() => {}
            cpus => all.extend(Some(cpus?).filter(|cpus| !cpus.is_empty())),
        }
    }
    Ok(all)
}

pub(super) fn interrupts(host: &Host, cards: &[Card]) -> Checked {
    let (mut parts, mut crowded) = (Vec::new(), Vec::new());
    for card in cards {
        let interrupts = interrupts_of(host, card)?;
        let cpus = BTreeSet::from_iter(interrupts.iter().flatten());
        match Vec::from_iter(cpus)[..] {
            [] => {}
            [only] if interrupts.len() >= SEVERAL_QUEUES && host.config.shards > 1 => {
                crowded.push(format!(
                    "all {} interrupts of {} go to CPU {only}",
                    interrupts.len(),
                    card.name
                ));
            }
            [only] => parts.push(format!("{} interrupts CPU {only}", card.name)),
            ref cpus => parts.push(format!("{} interrupts {} CPUs", card.name, cpus.len())),
        }
    }
    Ok(if !crowded.is_empty() {
        let remedy = "run irqbalance, or write a different CPU to each /proc/irq/N/smp_affinity_list";
        warning(crowded.join("; "), remedy)
    } else if parts.is_empty() {
        let detail = "no data disk or network card shows its interrupts";
        unchecked(detail, "look at /proc/interrupts on the host")
    } else {
        ok(parts.join("; "))
    })
}

pub(super) fn numa(host: &Host, cards: &[Card]) -> Checked {
    let names = host.tree.list(NODES)?;
    let nodes =
        Vec::from_iter(names.iter().filter_map(|name| name.strip_prefix("node")?.parse::<u16>().ok()));
    if nodes.len() < 2 {
        return Ok(ok("one node"));
    }
    let (shard_cpus, mut used) = (cpu::of_shards(host)?, BTreeSet::new());
    for &node in &nodes {
        if !read_cpus(host, &format!("{NODES}/node{node}/cpulist"))?.is_disjoint(&shard_cpus) {
            used.insert(node);
        }
    }
    let detail = format!("the shards are on {} of {} nodes", used.len(), nodes.len());
    // A card of no particular node has -1.
    let node_of = |card: &Card| host.tree.number::<u16>(card.pci.join("numa_node")).ok();
    let remote = |card| node_of(card).filter(|node| !used.contains(node)).map(|node| (card, node));
    if let Some((card, node)) = cards.iter().find_map(remote)
        && !cards.iter().filter_map(node_of).any(|node| used.contains(&node))
    {
        return Ok(warning(
            format!("{detail}, and {} is on node {node}, where none is", card.name),
            format!(
                "start the broker under `numactl --cpunodebind={node}`, or with CPUAffinity= in its unit"
            ),
        ));
    }
    if host.tree.number::<u32>("/proc/sys/kernel/numa_balancing").is_ok_and(|mode| mode != 0) {
        let detail = detail + ". NUMA balancing makes their pages fault, though pinned shards never move";
        return Ok(warning(detail, "run `corelog tune --apply`, which sets kernel.numa_balancing=0"));
    }
    Ok(ok(detail))
}
