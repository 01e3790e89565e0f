//! Asks the data directories' file systems for their space, on another thread, since that can hang.

use std::path::{Path, PathBuf};

use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, timeout_at};

/// The free bytes and all bytes.
type Space = Option<(u64, u64)>;

pub(super) struct Gauge {
    paths: Vec<PathBuf>,
    /// One question is open at a time, so a disk that hangs holds one thread. It has the end of the wait for it.
    asked: Option<(Instant, JoinHandle<Vec<Space>>)>,
    /// By directory.
    pub(super) latest: Vec<Space>,
}

impl Gauge {
    pub(super) fn new(paths: &[PathBuf]) -> Self {
        Self { paths: paths.to_vec(), asked: None, latest: vec![None; paths.len()] }
    }

    pub(super) async fn ask(&mut self, deadline: Instant, measure: fn(&Path) -> Space) {
        if self.asked.as_ref().is_some_and(|(_, answer)| answer.is_finished()) {
            self.wait().await;
        }
        self.asked.get_or_insert_with(|| {
            let paths = self.paths.clone();
            (deadline, spawn_blocking(move || paths.iter().map(|path| measure(path)).collect()))
        });
    }

    pub(super) async fn wait(&mut self) {
        if let Some((deadline, answer)) = &mut self.asked
            && let Ok(answer) = timeout_at(*deadline, answer).await
        {
            (self.asked, self.latest) = (None, answer.expect("a panic ends the process"));
        }
    }
}

pub(super) fn of_file_system(path: &Path) -> Space {
    let it = rustix::fs::statvfs(path).ok()?;
    Some((it.f_bavail.saturating_mul(it.f_frsize), it.f_blocks.saturating_mul(it.f_frsize)))
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;
    use std::time::Duration;

    use super::*;

    async fn round(gauge: &mut Gauge, patience: Duration, measure: fn(&Path) -> Space) -> Space {
        gauge.ask(Instant::now() + patience, measure).await;
        gauge.wait().await;
        gauge.latest[0]
    }

    #[tokio::test]
    #[allow(clippy::await_holding_lock, reason = "the lock is the hang")]
    async fn a_disk_that_hangs_keeps_its_last_figures_and_is_asked_once() {
        static HANG: Mutex<()> = Mutex::new(());
        let (mut gauge, long) = (Gauge::new(&["data".into()]), Duration::from_secs(120));
        assert_eq!(round(&mut gauge, long, |_| Some((1, 9))).await, Some((1, 9)));

        let hang = HANG.lock().unwrap();
        let hung = |_: &Path| HANG.lock().ok().map(|_| (2, 9));
        assert_eq!(round(&mut gauge, Duration::ZERO, hung).await, Some((1, 9)));
        assert_eq!(round(&mut gauge, long, |_| Some((3, 9))).await, Some((1, 9)));

        drop(hang);
        while round(&mut gauge, long, |_| Some((4, 9))).await != Some((4, 9)) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}
