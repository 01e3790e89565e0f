//! The one list of the figures that runs are compared by, and their median and range over repeats.

use super::input::Run;
use super::latency::{Kind, milliseconds_at};
use super::result::{Percentiles, RunResult};
use super::series::{Series, Step};

/// In the order of `Percentiles::NAMES`.
const QUANTILES: [f64; 6] = [0.5, 0.9, 0.99, 0.999, 0.9999, 1.0];

#[derive(Clone, Copy)]
pub(super) enum Figure {
    /// With an index into `QUANTILES`.
    Latency(Kind, usize),
    Reported(&'static Reported),
}

/// A figure that only `result.json` has.
pub(super) struct Reported {
    /// Its name in `--fail-on`, if it can be better or worse.
    id: Option<&'static str>,
    name: &'static str,
    unit: &'static str,
    higher_is_better: bool,
    pub(super) of: fn(&RunResult) -> Option<f64>,
}

impl Reported {
    const fn new(name: &'static str, unit: &'static str, of: fn(&RunResult) -> Option<f64>) -> Self {
        Self { id: None, name, unit, higher_is_better: false, of }
    }

    const fn cost(self, id: &'static str) -> Self {
        Self { id: Some(id), ..self }
    }

    const fn gain(self, id: &'static str) -> Self {
        Self { id: Some(id), higher_is_better: true, ..self }
    }
}

const WRITTEN: Reported =
    Reported::new("Written", "MB/s", |run| Some(run.rates.megabytes_per_second)).gain("throughput");
const DRAINED: Reported =
    Reported::new("Backlog drained", "MB/s", |run| Some(run.drain.as_ref()?.megabytes_per_second))
        .gain("drain");
const GAP: Reported =
    Reported::new("Longest gap in acks", "ms", |run| Some(run.longest_gap.as_ref()?.milliseconds))
        .cost("gap");
const CPU: Reported =
    Reported::new("Broker CPU", "s/GB", |run| run.usage.broker_cpu_seconds_per_gb).cost("cpu");
/// The kernel only samples a core's time, so that can come out below the exact time of the process on it.
const CORES_BUSY: Reported = Reported::new("Broker's cores busy", "s/GB", |run| {
    Some(run.usage.broker_core_busy_seconds_per_gb?.max(run.usage.broker_cpu_seconds_per_gb.unwrap_or(0.0)))
})
.cost("cores");
const MEMORY: Reported =
    Reported::new("Broker peak memory", "MB", |run| Some(run.usage.broker_peak_resident_bytes? as f64 / 1e6))
        .cost("memory");

const COMMITS: Reported =
    Reported::new("Commits a second", "", |run| Some(run.transactions?.commits_per_second)).gain("commits");
const COMMIT_P99: Reported =
    Reported::new("Commit p99", "ms", |run| run.latency_ns.commit.as_ref()?.milliseconds()[2])
        .cost("commit-p99");
const TRANSACTION_P99: Reported = Reported::new("Whole transaction p99", "ms", |run| {
    run.latency_ns.transaction.as_ref()?.milliseconds()[2]
})
.cost("transaction-p99");

/// A run's own table has these among its percentiles.
static OF_TRANSACTIONS: [Reported; 4] = [
    Reported::new("Commit p50", "ms", |run| run.latency_ns.commit.as_ref()?.milliseconds()[0])
        .cost("commit-p50"),
    COMMIT_P99,
    Reported::new("Whole transaction p50", "ms", |run| {
        run.latency_ns.transaction.as_ref()?.milliseconds()[0]
    })
    .cost("transaction-p50"),
    TRANSACTION_P99,
];

pub(super) static REPORTED: [Reported; 16] = [
    Reported::new("Measured", "s", |run| Some(run.measured_seconds)),
    Reported::new("Data sent", "GB", |run| Some(run.totals.sent_bytes as f64 / 1e9)),
    Reported::new("Requests a second", "", |run| Some(run.rates.requests_per_second)),
    Reported::new("Records a second", "", |run| Some(run.rates.records_per_second)),
    COMMITS,
    WRITTEN,
    Reported::new("Read", "MB/s", |run| Some(run.rates.read_megabytes_per_second)).gain("read"),
    DRAINED,
    Reported::new("Backlog drained in", "s", |run| Some(run.drain.as_ref()?.seconds)),
    GAP,
    Reported::new("Broker CPU", "cores", |run| run.usage.broker_cores),
    CPU,
    CORES_BUSY,
    MEMORY,
    Reported::new("Generator CPU", "cores", |run| Some(run.usage.generator_cores)),
    Reported::new("Generator CPU", "s/GB", |run| run.usage.generator_cpu_seconds_per_gb),
];

/// Of one figure over repeats.
#[derive(Clone, Copy)]
pub(super) struct Spread {
    pub(super) low: f64,
    pub(super) median: f64,
    pub(super) high: f64,
}

impl Spread {
    pub(super) fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let (&low, &high, count) = (values.first()?, values.last()?, values.len());
        Some(Self { low, median: values[(count - 1) / 2].midpoint(values[count / 2]), high })
    }
}

impl Figure {
    pub(super) const THROUGHPUT: Self = Self::Reported(&WRITTEN);
    pub(super) const COMMITS: Self = Self::Reported(&COMMITS);
    pub(super) const COMMIT_P99: Self = Self::Reported(&COMMIT_P99);
    pub(super) const TRANSACTION_P99: Self = Self::Reported(&TRANSACTION_P99);
    pub(super) const DRAIN: Self = Self::Reported(&DRAINED);
    pub(super) const GAP: Self = Self::Reported(&GAP);
    pub(super) const CPU: Self = Self::Reported(&CPU);
    pub(super) const MEMORY: Self = Self::Reported(&MEMORY);

    pub(super) fn p50(kind: Kind) -> Self {
        Self::Latency(kind, 0)
    }

    pub(super) fn p99(kind: Kind) -> Self {
        Self::Latency(kind, 2)
    }

    /// With kernel workers and interrupts, if every run that has its broker's CPU has those too. The kernel
    /// samples a core's time at its tick, which a load at a fixed rate can keep in step with, so that is not
    /// trusted.
    pub(super) fn fullest_cpu(all: &[Series]) -> Self {
        let busy = Self::Reported(&CORES_BUSY);
        let mut measured = all.iter().flat_map(Series::runs).filter(|run| Self::CPU.of(run).is_some());
        if measured.all(|run| run.rate().is_none() && busy.of(run).is_some()) { busy } else { Self::CPU }
    }

    pub(super) fn all() -> impl Iterator<Item = Self> {
        let percentiles = |kind| (0..QUANTILES.len()).map(move |index| Self::Latency(kind, index));
        let reported = OF_TRANSACTIONS.iter().chain(&REPORTED).map(Self::Reported);
        Kind::BOTH.into_iter().flat_map(percentiles).chain(reported)
    }

    pub(super) fn id(self) -> Option<String> {
        match self {
            Self::Latency(kind, index) => Some(format!("{}-{}", kind.id(), Percentiles::NAMES[index])),
            Self::Reported(reported) => reported.id.map(Into::into),
        }
    }

    pub(super) fn name(self, all: &[Series]) -> String {
        match self {
            Self::Latency(kind, index) => {
                format!("{} {}", latency_name(kind, all), Percentiles::NAMES[index])
            }
            Self::Reported(reported) => reported.name.into(),
        }
    }

    pub(super) fn unit(self) -> &'static str {
        match self {
            Self::Latency(..) => "ms",
            Self::Reported(reported) => reported.unit,
        }
    }

    pub(super) fn name_and_unit(self, all: &[Series]) -> String {
        if self.unit().is_empty() { self.name(all) } else { format!("{}, {}", self.name(all), self.unit()) }
    }

    pub(super) fn higher_is_better(self) -> bool {
        matches!(self, Self::Reported(reported) if reported.higher_is_better)
    }

    pub(super) fn of(self, run: &Run) -> Option<f64> {
        match self {
            Self::Latency(kind, index) => match &run.result {
                Some(RunResult { latency_ns, .. }) => {
                    [&latency_ns.ack, &latency_ns.e2e][kind as usize].milliseconds()[index]
                }
                None => milliseconds_at(&run.latency(kind)?.total_ns, QUANTILES[index]),
            },
            Self::Reported(reported) => (reported.of)(run.result.as_ref()?),
        }
    }

    pub(super) fn values(self, step: &Step) -> Vec<f64> {
        step.runs.iter().filter_map(|run| self.of(run)).collect()
    }

    pub(super) fn over(self, step: &Step) -> Option<Spread> {
        Spread::of(self.values(step))
    }
}

/// What another tool timed is not known, so its logs alone are not said to be of acknowledgements.
pub(super) fn latency_name(kind: Kind, all: &[Series]) -> &'static str {
    let is_foreign = |run: &Run| run.result.is_none() && run.latency(Kind::EndToEnd).is_none();
    if all.iter().flat_map(Series::runs).all(is_foreign) { "Latency" } else { kind.name() }
}
