//! Memory: whether the broker's budget fits, and what could stall a shard that touches it.

use super::Host;
use super::finding::{Checked, ok, problem, size, warning};
use crate::config::cgroup_limit_bytes;
use crate::host::tree::{Unreadable, chosen};

const MEMINFO: &str = "/proc/meminfo";
const HUGE_PAGES: &str = "/sys/kernel/mm/transparent_hugepage";
/// Up to this the kernel much prefers dropping cached files.
const LOW_SWAPPINESS: u32 = 10;

fn meminfo_bytes(host: &Host, key: &str) -> Result<u64, Unreadable> {
    let kib = host.tree.field(MEMINFO, key)?.trim_end_matches(" kB").parse::<u64>();
    kib.map(|kib| kib.saturating_mul(1024)).map_err(|_| Unreadable::malformed(MEMINFO))
}

pub(super) fn allowance(host: &Host) -> Checked {
    let budget = host.config.memory_bytes;
    // Reserved huge pages are of no use to the broker.
    let machine =
        meminfo_bytes(host, "MemTotal:")?.saturating_sub(meminfo_bytes(host, "Hugetlb:").unwrap_or(0));
    let membership = host.tree.read("/proc/self/cgroup");
    let cgroup = cgroup_limit_bytes(membership.as_deref().unwrap_or(""), |path| host.tree.read(path).ok());
    let (limit, whose, raise) = match cgroup.filter(|&bytes| bytes < machine) {
        Some(bytes) => {
            (bytes, "cgroup", "raise the limit (MemoryMax= in a systemd unit, `docker run --memory`)")
        }
        None => (machine, "machine", "add memory"),
    };
    let detail = format!("memory is {}, of the {whose}'s {}", size(budget), size(limit));
    // A broker may be a tenth over its budget.
    let peak = budget.saturating_add(budget / 10);
    let remedy = format!("set memory={}M or less, or {raise}", (limit / 5 * 4) >> 20);
    if budget > limit {
        return Ok(problem(detail + ": the kernel kills the broker once its caches fill", remedy));
    }
    if peak > limit {
        return Ok(warning(detail + ", which leaves under a tenth to spare", remedy));
    }
    membership?;
    let highs = host.cgroup_files("memory", "memory.high");
    Ok(match highs.iter().filter_map(|high| high.parse::<u64>().ok()).min() {
        Some(high) if high < peak => warning(
            format!("{detail}, but the cgroup slows it down above {}", size(high)),
            "raise memory.high (MemoryHigh= in a systemd unit), or lower memory",
        ),
        _ => ok(detail),
    })
}

pub(super) fn huge_pages(host: &Host) -> Checked {
    let enabled = host.tree.read(format!("{HUGE_PAGES}/enabled"))?;
    if chosen(&enabled) == "never" {
        let remedy = "run `corelog tune --apply`";
        return Ok(warning("transparent huge pages are off, so the caches cost more page faults", remedy));
    }
    let defrag = host.tree.read(format!("{HUGE_PAGES}/defrag"))?;
    let detail = format!("transparent huge pages are {}, with defrag {}", chosen(&enabled), chosen(&defrag));
    Ok(match chosen(&defrag) {
        "always" => warning(
            detail + ": a page fault can wait for the kernel to compact memory",
            "run `corelog tune --profile latency --apply`",
        ),
        _ => ok(detail),
    })
}

pub(super) fn swap(host: &Host) -> Checked {
    let bytes = meminfo_bytes(host, "SwapTotal:")?;
    if bytes == 0 {
        return Ok(ok("there is none"));
    }
    if host.cgroup_files("memory", "memory.swap.max").iter().any(|limit| limit == "0") {
        return Ok(ok(format!("{}, of which the cgroup allows none", size(bytes))));
    }
    // In version 1 each cgroup has its own.
    let own = host.cgroup_files("memory", "memory.swappiness").first().and_then(|text| text.parse().ok());
    let swappiness: u32 = own.map_or_else(|| host.tree.number("/proc/sys/vm/swappiness"), Ok)?;
    let detail = format!("{}, with swappiness {swappiness}", size(bytes));
    if swappiness <= LOW_SWAPPINESS {
        return Ok(ok(detail));
    }
    Ok(warning(
        detail + ": one page in swap stalls all of a shard's partitions",
        match own {
            Some(_) => {
                "write 1 to the cgroup's memory.swappiness (`docker run --memory-swappiness 1`), or run `swapoff -a`"
            }
            None => "run `corelog tune --apply`, or set MemorySwapMax=0 in the systemd unit",
        },
    ))
}
