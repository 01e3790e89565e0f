//! Axes: where a value falls between the two ends, and which round values get a line and a label.

use crate::report::figure;

/// Values beyond these are drawn at them, so that no input gives an axis without end.
const SMALLEST: f64 = 1e-6;
const LARGEST: f64 = 1e15;
const MAX_TICKS: usize = 7;

pub(super) struct Axis {
    low: f64,
    high: f64,
    is_log: bool,
    pub(super) ticks: Vec<(f64, String)>,
}

fn extent(values: impl Iterator<Item = f64>) -> (f64, f64) {
    let values = values.filter(|&value| value > 0.0).map(|value| value.clamp(SMALLEST, LARGEST));
    values.map(|value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or((1.0, 1.0))
}

/// 1, 2 and 5 times each power of ten, rising.
fn round_values() -> impl DoubleEndedIterator<Item = f64> {
    (-7..=16).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power)))
}

fn round_up(value: f64) -> f64 {
    round_values().find(|&round| round >= value).unwrap_or(LARGEST)
}

impl Axis {
    /// Each nine is as wide as the last, as in HdrHistogram's plots. Its values are counts of nines.
    pub(super) fn percentiles() -> Self {
        let ticks = (0..).map(f64::from).zip(["0%", "90%", "99%", "99.9%", "99.99%"].map(Into::into));
        Self { low: 0.0, high: 4.0, is_log: false, ticks: ticks.collect() }
    }

    pub(super) fn from_zero(values: impl Iterator<Item = f64>, label: fn(f64) -> String) -> Self {
        let (_, most) = extent(values);
        let step = round_up(most / 5.0);
        Self::stepped((most / step).ceil() * step, step, label)
    }

    /// Ends where the values do, with ticks at round seconds, minutes or hours.
    pub(super) fn time(values: impl Iterator<Item = f64>) -> Self {
        let (_, end) = extent(values);
        let (unit, label): (f64, fn(f64) -> String) = match end {
            ..=300.0 => (1.0, |seconds| format!("{} s", short(seconds))),
            ..=18_000.0 => (60.0, |seconds| format!("{} min", short(seconds / 60.0))),
            _ => (3600.0, |seconds| format!("{} h", short(seconds / 3600.0))),
        };
        Self::stepped(end, round_up(end / unit / 5.0) * unit, label)
    }

    fn stepped(high: f64, step: f64, label: fn(f64) -> String) -> Self {
        let values = (0..=(high / step + 1e-9) as u32).map(|count| f64::from(count) * step);
        Self { low: 0.0, high, is_log: false, ticks: values.map(|value| (value, label(value))).collect() }
    }

    pub(super) fn log(values: impl Iterator<Item = f64>, label: fn(f64) -> String) -> Self {
        let (least, most) = extent(values);
        let low = round_values().rfind(|&round| round <= least).unwrap_or(SMALLEST);
        let high = round_up(most.max(low * 1.5));
        let mut ticks: Vec<_> = round_values().filter(|round| (low..=high).contains(round)).collect();
        if ticks.len() > MAX_TICKS {
            ticks.retain(|round| (round.log10() - round.log10().round()).abs() < 1e-9);
        }
        let stride = ticks.len().div_ceil(MAX_TICKS);
        let ticks = ticks.into_iter().step_by(stride).map(|value| (value, label(value))).collect();
        Self { low, high, is_log: true, ticks }
    }

    /// Logarithmic if a straight axis would crowd the lower values together.
    pub(super) fn fitting(values: impl Iterator<Item = f64> + Clone, label: fn(f64) -> String) -> Self {
        let (least, most) = extent(values.clone());
        if most > least * 25.0 { Self::log(values, label) } else { Self::from_zero(values, label) }
    }

    pub(super) fn is_log(&self) -> bool {
        self.is_log
    }

    /// From 0 at the low end to 1 at the high.
    pub(super) fn share(&self, value: f64) -> f64 {
        let value = value.clamp(self.low, self.high);
        if self.is_log { (value / self.low).ln() / (self.high / self.low).ln() } else { value / self.high }
    }
}

/// Such as 0.5, 20 or 100k.
pub(super) fn short(value: f64) -> String {
    let units = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (scale, suffix) = units.into_iter().find(|&(scale, _)| value >= scale).unwrap_or((1.0, ""));
    let digits = figure(value / scale);
    let digits =
        if digits.contains('.') { digits.trim_end_matches('0').trim_end_matches('.') } else { &digits };
    format!("{digits}{suffix}")
}

pub(in crate::report) fn duration(milliseconds: f64) -> String {
    let units = [(1e3, "s"), (1.0, "ms"), (1e-3, "µs")];
    let (scale, unit) =
        units.into_iter().find(|&(scale, _)| milliseconds >= scale * 0.9995).unwrap_or((1e-6, "ns"));
    format!("{} {unit}", short(milliseconds / scale))
}
