//! Finds out whether this process may use io_uring, and what the kernel's has.

use std::io;

use io_uring::{IoUring, Probe, opcode};

/// Every operation that this module's siblings submit.
const OPERATIONS: &[(&str, u8)] = &[
    ("ASYNC_CANCEL", opcode::AsyncCancel::CODE),
    ("FALLOCATE", opcode::Fallocate::CODE),
    ("FSYNC", opcode::Fsync::CODE),
    ("OPENAT", opcode::OpenAt::CODE),
    ("POLL_ADD", opcode::PollAdd::CODE),
    ("READ", opcode::Read::CODE),
    ("WRITE", opcode::Write::CODE),
];

pub(crate) struct Support {
    /// What a shard needs and the kernel has.
    pub(crate) present: Vec<&'static str>,
    /// What a shard needs and the kernel lacks.
    pub(crate) missing: Vec<&'static str>,
    /// Completions can wait until they are asked for, as from Linux 6.1.
    pub(crate) defers_completions: bool,
}

pub(crate) fn probe() -> io::Result<Support> {
    let (ring, mut probe) = (IoUring::new(1)?, Probe::new());
    // Where the question is refused, the kernel's age answers it: all of these are older than multishot polls.
    let is_answered = ring.submitter().register_probe(&mut probe).is_ok();
    let is_recent = ring.params().is_feature_resource_tagging();
    let has = |code| if is_answered { probe.is_supported(code) } else { is_recent };
    let needs =
        OPERATIONS.iter().map(|&(name, code)| (name, has(code))).chain([("multishot polls", is_recent)]);
    let those = |wanted: bool| needs.clone().filter(|need| need.1 == wanted).map(|need| need.0).collect();
    let deferring: io::Result<IoUring> =
        IoUring::builder().setup_single_issuer().setup_defer_taskrun().build(1);
    Ok(Support { present: those(true), missing: those(false), defers_completions: deferring.is_ok() })
}
