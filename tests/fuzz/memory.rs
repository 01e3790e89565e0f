//! An allocator that fails once an input has taken more than its target allows. The process then aborts.
//!
//! It does not see what C code allocates, which is zstd's window. libFuzzer's limit on resident memory does.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

struct Capped {
    used_bytes: AtomicUsize,
    limit_bytes: AtomicUsize,
}

#[cfg_attr(fuzzing, global_allocator)]
static ALLOCATOR: Capped =
    Capped { used_bytes: AtomicUsize::new(0), limit_bytes: AtomicUsize::new(usize::MAX) };

pub(super) fn within(more_bytes: usize, work: impl FnOnce()) {
    ALLOCATOR.limit_bytes.store(ALLOCATOR.used_bytes.load(Relaxed) + more_bytes, Relaxed);
    work();
    ALLOCATOR.limit_bytes.store(usize::MAX, Relaxed);
}

// SAFETY: every block comes from `System` and goes back to it.
unsafe impl GlobalAlloc for Capped {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let used_bytes = self.used_bytes.fetch_add(layout.size(), Relaxed) + layout.size();
        // A backtrace takes memory too.
        if used_bytes > self.limit_bytes.load(Relaxed) && !std::thread::panicking() {
            self.limit_bytes.store(usize::MAX, Relaxed);
            return std::ptr::null_mut();
        }
        // SAFETY: the caller's promises are those that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.used_bytes.fetch_sub(layout.size(), Relaxed);
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}
