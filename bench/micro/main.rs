//! Times the broker's hot functions, and counts their allocations: `cargo bench --features micro`.
//!
//! The cases are in `cases.rs`, which is compiled into the library because they use its private items.

use corelog as _;

#[global_allocator]
static ALLOCATOR: divan::AllocProfiler<mimalloc::MiMalloc> = divan::AllocProfiler::new(mimalloc::MiMalloc);

fn main() {
    divan::main();
}
