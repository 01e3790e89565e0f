//! The kernel's limits on sockets, in this network namespace.

use super::Host;
use super::finding::{Checked, ok, size, warning};
use crate::host::tree::Unreadable;

/// The kernel's default since Linux 5.4.
const AMPLE_BACKLOG: u64 = 4096;
/// The kernel's default for sending. It fills 10 Gbit/s at a round trip of 3 ms.
const AMPLE_BUFFER_BYTES: u64 = 4 << 20;

/// A container has its own values, which tuning its host does not change.
fn tune_or_docker(setting: &str) -> String {
    format!("run `corelog tune --apply`, or for a container `docker run --sysctl {setting}`")
}

pub(super) fn backlog(host: &Host) -> Checked {
    let backlog: u64 = host.tree.number("/proc/sys/net/core/somaxconn")?;
    let detail = format!("net.core.somaxconn is {backlog}");
    if backlog >= AMPLE_BACKLOG {
        return Ok(ok(detail));
    }
    let detail = detail + ": if more clients than that connect at once, the rest wait a second or more";
    Ok(warning(detail, tune_or_docker(&format!("net.core.somaxconn={AMPLE_BACKLOG}"))))
}

pub(super) fn buffers(host: &Host) -> Checked {
    let send = buffer(host, "send", "wmem", host.config.socket_send_buffer_bytes)?;
    let receive = buffer(host, "receive", "rmem", host.config.socket_receive_buffer_bytes)?;
    let detail = format!("{}; {}", send.0, receive.0);
    let mut remedies = Vec::from_iter(send.1.into_iter().chain(receive.1));
    remedies.dedup();
    Ok(if remedies.is_empty() { ok(detail) } else { warning(detail, remedies.join("; ")) })
}

/// How large a buffer gets, and the remedy if that is too small.
fn buffer(
    host: &Host,
    direction: &str,
    sysctl: &str,
    fixed_bytes: Option<usize>,
) -> Result<(String, Option<String>), Unreadable> {
    let Some(wanted) = fixed_bytes.map(|bytes| bytes as u64) else {
        let path = format!("/proc/sys/net/ipv4/tcp_{sysctl}");
        let most = host.tree.read(&path)?.split_whitespace().nth(2).and_then(|most| most.parse().ok());
        let most = most.ok_or_else(|| Unreadable::malformed(path))?;
        let remedy = (most < AMPLE_BUFFER_BYTES)
            .then(|| tune_or_docker(&format!("net.ipv4.tcp_{sysctl}='4096 131072 {AMPLE_BUFFER_BYTES}'")));
        return Ok((format!("{direction} buffers grow to {}", size(most)), remedy));
    };
    let setting = format!("socket.{direction}.buffer.bytes");
    let automatic = format!("set {setting}=-1, so that the kernel sizes them");
    let detail = format!("{setting} fixes {direction} buffers at {}", size(wanted));
    if wanted < AMPLE_BUFFER_BYTES {
        return Ok((detail, Some(automatic)));
    }
    let cap: u64 = host.tree.number(format!("/proc/sys/net/core/{sysctl}_max"))?;
    if cap >= wanted {
        return Ok((detail, None));
    }
    let remedy = format!("run `sysctl -w net.core.{sysctl}_max={wanted}`, or {automatic}");
    Ok((format!("{detail}, but the kernel grants {}", size(cap)), Some(remedy)))
}
