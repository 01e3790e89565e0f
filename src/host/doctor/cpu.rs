//! The CPUs: how many the broker may use, how fast they run, and what reading the clock costs.

use std::collections::BTreeSet;

use super::Host;
use super::finding::{Checked, Verdict, ok, unchecked, warning};
use crate::host::devices::cpu_list;
use crate::host::tree::Unreadable;

const STATUS: &str = "/proc/self/status";
const CLOCKS: &str = "/sys/devices/system/clocksource/clocksource0";
/// Reading one of these takes a system call, and most take an access to a device too.
const SLOW_CLOCKS: [&str; 6] = ["hpet", "acpi_pm", "jiffies", "refined-jiffies", "pit", "xen"];

fn allowed(host: &Host) -> Result<BTreeSet<u16>, Unreadable> {
    let cpus = cpu_list(&host.tree.field(STATUS, "Cpus_allowed_list:")?);
    cpus.filter(|cpus| !cpus.is_empty()).ok_or_else(|| Unreadable::malformed(STATUS))
}

/// The CPUs that shards are pinned to.
pub(super) fn of_shards(host: &Host) -> Result<BTreeSet<u16>, Verdict> {
    let count = usize::from(host.config.shards).min(quota(host).map_or(usize::MAX, |cpus| cpus as usize));
    Ok(allowed(host)?.into_iter().take(count.max(1)).collect())
}

/// The tightest cgroup's, in CPUs. No quota is `max` in version 2, and -1 in version 1.
fn quota(host: &Host) -> Option<f64> {
    let files = |name| host.cgroup_files("cpu", name);
    let first = files("cpu.cfs_quota_us").into_iter().zip(files("cpu.cfs_period_us"));
    let both = first.map(|(quota, period)| format!("{quota} {period}")).chain(files("cpu.max"));
    let cpus = |text: String| {
        let (quota, period) = text.split_once(' ')?;
        Some(quota.parse::<u64>().ok()? as f64 / period.parse::<u64>().ok()? as f64)
    };
    both.filter_map(cpus).min_by(f64::total_cmp)
}

pub(super) fn allowance(host: &Host) -> Checked {
    let (shards, cpus) = (usize::from(host.config.shards), allowed(host)?.len());
    let detail = format!("shards={shards}, and the affinity mask allows {cpus}");
    if shards > cpus {
        return Ok(warning(detail + ", so shards wait for each other", format!("set shards={cpus}")));
    }
    // Without it there is no telling whether there is a quota.
    host.tree.read("/proc/self/cgroup")?;
    Ok(match quota(host) {
        Some(quota) if quota < shards as f64 => warning(
            format!("{detail}, but the cgroup's quota is {quota:.2} CPUs: under load, every shard is paused"),
            format!(
                "raise the quota to {shards} or more (CPUQuota= in a systemd unit, `docker run --cpus`), or lower shards"
            ),
        ),
        Some(quota) => ok(format!("{detail}. The cgroup's quota is {quota:.2} CPUs")),
        None => ok(detail + ". No cgroup sets a quota"),
    })
}

pub(super) fn governor(host: &Host) -> Checked {
    let mut slow = BTreeSet::new();
    for cpu in of_shards(host)? {
        match host.tree.read(format!("/sys/devices/system/cpu/cpu{cpu}/cpufreq/scaling_governor")) {
            Ok(governor) if governor == "performance" => {}
            Ok(governor) => drop(slow.insert(governor)),
            Err(error) if error.is_absent() => {
                let remedy =
                    "in a virtual machine, check the host's; otherwise, the firmware's power profile";
                return Ok(unchecked("the kernel shows no control of the CPUs' frequency", remedy));
            }
            Err(error) => return Err(error.into()),
        }
    }
    if slow.is_empty() {
        return Ok(ok("performance"));
    }
    let detail =
        format!("{}: a shard that has been idle starts at a low frequency", Vec::from_iter(slow).join(", "));
    Ok(warning(detail, "run `corelog tune --apply`, which sets performance"))
}

pub(super) fn clock_source(host: &Host) -> Checked {
    let clock = host.tree.read(format!("{CLOCKS}/current_clocksource"))?;
    if !SLOW_CLOCKS.contains(&clock.as_str()) {
        return Ok(ok(clock));
    }
    let available = host.tree.read(format!("{CLOCKS}/available_clocksource")).unwrap_or_default();
    let remedy = match available.split_whitespace().find(|clock| !SLOW_CLOCKS.contains(clock)) {
        Some(fast) => {
            format!("write {fast} to {CLOCKS}/current_clocksource, and boot with clocksource={fast}")
        }
        None => "the kernel offers no faster one: `dmesg | grep -i tsc` says why".into(),
    };
    Ok(warning(format!("{clock} is slow to read, and a shard reads the clock for every request"), remedy))
}
