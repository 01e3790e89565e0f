//! Progress on standard error: a bar on a terminal, and a line for each phase anywhere else.

use indicatif::{ProgressBar, ProgressStyle};

pub(super) struct Progress {
    bar: ProgressBar,
    shown_ns: u64,
    shown_bytes: u64,
}

impl Progress {
    pub(super) fn new() -> Self {
        let style = ProgressStyle::with_template("{prefix:10} {bar:40} {elapsed:>3}  {msg}");
        let bar = ProgressBar::new(1).with_style(style.expect("the template is valid"));
        Self { bar, shown_ns: 0, shown_bytes: 0 }
    }

    pub(super) fn enter(&self, phase: &'static str) {
        if self.bar.is_hidden() {
            eprintln!("{phase}");
        }
        self.bar.set_prefix(phase);
    }

    pub(super) fn show(&mut self, now_ns: u64, end_ns: u64, acknowledged_bytes: u64) {
        let rate =
            (acknowledged_bytes - self.shown_bytes) as f64 * 1e3 / (now_ns - self.shown_ns).max(1) as f64;
        (self.shown_ns, self.shown_bytes) = (now_ns, acknowledged_bytes);
        self.bar.update(|state| {
            state.set_len(end_ns);
            state.set_pos(now_ns);
        });
        self.bar.set_message(format!("{rate:.1} MB/s"));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
