//! Run directories with chosen figures, made from one real run's result, and `compare` on them.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use hdrhistogram::Histogram;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::IntervalLogWriterBuilder;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common::{programs, temp_dir};

const BENCH: &str = env!("CARGO_BIN_EXE_corelog-bench");
const SAMPLES_A_SECOND: u64 = 5000;

static REAL_RESULT: LazyLock<Value> = LazyLock::new(|| {
    let dir = temp_dir();
    let flags = "run quiet --warmup 0s --duration 50ms --timeout 100s --catch-up 100s --out out --data-dir .";
    programs::output(programs::command(BENCH).current_dir(&dir).args(flags.split(' ')));
    serde_json::from_slice(&fs::read(dir.path().join("out/result.json")).unwrap()).unwrap()
});

pub(crate) struct Run {
    result: Value,
    p99_ms: f64,
    seconds: u64,
}

/// Three unmarked seconds at 1,000 requests a second, with a p50 of 0.1 ms, 100 MB/s and 2 s of CPU for each
/// GB.
pub(crate) fn run(label: &str, p99_ms: f64) -> Run {
    let mut run = Run { result: REAL_RESULT.clone(), p99_ms, seconds: 3 }
        .set("/label", label)
        .set("/marks", json!([]))
        .set("/rates/megabytes_per_second", 100)
        .set("/usage/broker_cpu_seconds_per_gb", 2)
        .set("/usage/broker_core_busy_seconds_per_gb", Value::Null);
    for kind in ["ack", "e2e"] {
        run = run.set(&format!("/latency_ns/{kind}/p50"), 100_000);
        run = run.set(&format!("/latency_ns/{kind}/p99"), (p99_ms * 1e6) as u64);
    }
    run
}

impl Run {
    pub(crate) fn set(mut self, pointer: &str, value: impl Into<Value>) -> Self {
        *self.result.pointer_mut(pointer).expect(pointer) = value.into();
        self
    }

    pub(crate) fn marked(mut self, mark: &str) -> Self {
        self.result["marks"].as_array_mut().unwrap().push(mark.into());
        self
    }

    pub(crate) fn lasting(self, seconds: u64) -> Self {
        Self { seconds, ..self }
    }

    /// In each second a tenth of the samples are slow: up to a half more than `p99_ms`, and ten times it in
    /// the second.
    fn log(&self) -> Vec<u8> {
        let (mut log, mut serializer) = (Vec::new(), V2DeflateSerializer::new());
        let mut writer = IntervalLogWriterBuilder::new().begin_log_with(&mut log, &mut serializer).unwrap();
        let mut random = fastrand::Rng::with_seed(self.p99_ms.to_bits());
        for second in 0..self.seconds {
            let slow_ns = self.p99_ms * 1e6 * if second == 1 { 10.0 } else { 1.0 + random.f64() / 2.0 };
            let mut samples = Histogram::<u64>::new(2).unwrap();
            samples.record_n(100_000, SAMPLES_A_SECOND * 9 / 10).unwrap();
            samples.record_n(slow_ns as u64, SAMPLES_A_SECOND / 10).unwrap();
            writer
                .write_histogram(&samples, Duration::from_secs(second), Duration::from_secs(1), None)
                .unwrap();
        }
        log
    }

    pub(crate) fn save(mut self, desk: &Desk, name: &str) {
        let (log, count) = (self.log(), self.seconds * SAMPLES_A_SECOND);
        for kind in ["ack", "e2e"] {
            desk.write(&format!("{name}/{kind}.hlog"), &log);
            self = self.set(&format!("/latency_ns/{kind}/count"), count);
        }
        let second = json!({ "records": 1000, "read_records": 1000, "backlog_records": 0, "broker_resident_bytes": 1 << 26 });
        self.result["seconds"] = vec![second; self.seconds as usize].into();
        desk.write(&format!("{name}/result.json"), format!("{:#}", self.result));
    }
}

/// The directory that `compare` runs in.
pub(crate) struct Desk(TempDir);

impl Desk {
    pub(crate) fn new() -> Self {
        Self(temp_dir())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).expect(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    /// Steps of a rate and a p99.
    pub(crate) fn sweep(&self, name: &str, held: &[(u32, f64)], missed: &[(u32, f64)]) {
        for (index, &(rate, p99_ms)) in held.iter().chain(missed).enumerate() {
            let step = run(name, p99_ms).set("/settings/rate", rate);
            let step = if index < held.len() { step } else { step.marked("missed_rate") };
            step.save(self, &format!("{name}/rate-{rate}"));
        }
    }

    pub(crate) fn compare(&self, arguments: &str) -> Compared {
        let mut command = programs::command(BENCH);
        let finished =
            programs::run(command.current_dir(&self.0).arg("compare").args(arguments.split(' ')), b"");
        Compared { code: finished.status.code(), output: finished.stdout + &finished.stderr }
    }
}

pub(crate) struct Compared {
    code: Option<i32>,
    pub(crate) output: String,
}

impl Compared {
    #[track_caller]
    pub(crate) fn exits_with(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.output);
        self
    }

    #[track_caller]
    pub(crate) fn says(&self, text: &str) {
        assert!(self.output.contains(text), "{text:?} is not in:\n{}", self.output);
    }

    /// Whatever the spaces between its cells.
    #[track_caller]
    pub(crate) fn has_row(&self, row: &str) {
        let mut rows = self.output.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
        assert!(rows.any(|own| own == row), "{row:?} is not a row of:\n{}", self.output);
    }
}
