//! What one check has found. Whatever is not in order has a remedy.

use serde::Serialize;

use crate::host::tree::Unreadable;
use crate::node::preflight::Obstacle;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Status {
    Ok,
    Unchecked,
    /// The broker runs, but slower or less safely than it could.
    Warning,
    /// The broker does not start, or is likely to be killed or to lose what it has acknowledged.
    Problem,
}

#[derive(Serialize)]
pub(crate) struct Finding {
    pub(crate) check: &'static str,
    /// The directory or disk, for a check that is made of each.
    pub(crate) subject: Option<String>,
    pub(crate) status: Status,
    pub(crate) detail: String,
    pub(crate) remedy: Option<String>,
}

#[derive(Clone)]
pub(super) struct Verdict {
    status: Status,
    detail: String,
    remedy: Option<String>,
}

/// The error ends a check early, with what stands in its way.
pub(super) type Checked = Result<Verdict, Verdict>;

pub(super) fn ok(detail: impl Into<String>) -> Verdict {
    Verdict { status: Status::Ok, detail: detail.into(), remedy: None }
}

pub(super) fn unchecked(detail: impl Into<String>, remedy: impl Into<String>) -> Verdict {
    Verdict { status: Status::Unchecked, detail: detail.into(), remedy: Some(remedy.into()) }
}

pub(super) fn warning(detail: impl Into<String>, remedy: impl Into<String>) -> Verdict {
    Verdict { status: Status::Warning, detail: detail.into(), remedy: Some(remedy.into()) }
}

pub(super) fn problem(detail: impl Into<String>, remedy: impl Into<String>) -> Verdict {
    Verdict { status: Status::Problem, detail: detail.into(), remedy: Some(remedy.into()) }
}

pub(super) fn not_in_a_copy() -> Verdict {
    unchecked("a copy of the files does not show this", "run `corelog doctor` on the machine, without --root")
}

impl From<Unreadable> for Verdict {
    fn from(error: Unreadable) -> Self {
        let remedy = match error.is_denied() {
            true => "run `corelog doctor` as root",
            false => "if this is a container, run `corelog doctor` on its host too",
        };
        unchecked(error.to_string(), remedy)
    }
}

impl From<Obstacle> for Verdict {
    fn from(Obstacle { cause, remedy }: Obstacle) -> Self {
        problem(cause, remedy)
    }
}

impl Finding {
    pub(super) fn new(check: &'static str, subject: Option<&str>, checked: Checked) -> Self {
        let (Ok(Verdict { status, detail, remedy }) | Err(Verdict { status, detail, remedy })) = checked;
        Self { check, subject: subject.map(String::from), status, detail, remedy }
    }
}

pub(super) fn size(bytes: u64) -> String {
    match bytes {
        ..0x10_0000 => format!("{} KiB", bytes >> 10),
        0x10_0000..0x4000_0000 => format!("{} MiB", bytes >> 20),
        _ => format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30)),
    }
}
