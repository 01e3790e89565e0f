//! Reads a page of metrics, and runs promtool.

use regex::Regex;

use crate::common::programs::{self, Finished};
use crate::http::Http;

pub(super) struct Scrape(pub(super) String);

impl Scrape {
    #[track_caller]
    pub(super) fn of(http: &Http) -> Scrape {
        let reply = http.get("/metrics");
        assert_eq!(reply.status, 200, "{}", reply.text);
        Scrape(reply.text)
    }

    /// Each series as its name, its labels as written, and its value.
    pub(super) fn series(&self) -> impl Iterator<Item = (&str, &str, f64)> {
        self.0.lines().filter(|line| !line.starts_with('#')).map(|line| {
            let (series, value) = line.rsplit_once(' ').unwrap();
            let (name, labels) = series.split_once('{').unwrap_or((series, ""));
            (name, labels, value.parse().unwrap())
        })
    }

    /// Of the series of `corelog_NAME` whose labels contain `part`.
    pub(super) fn values(&self, name: &str, part: &str) -> Vec<f64> {
        let found =
            self.series().filter(|it| it.0.strip_prefix("corelog_") == Some(name) && it.1.contains(part));
        found.map(|(_, _, value)| value).collect()
    }

    #[track_caller]
    pub(super) fn sum(&self, name: &str, part: &str) -> f64 {
        let values = self.values(name, part);
        assert!(!values.is_empty(), "there is no {name} with {part}:\n{}", self.0);
        values.iter().sum()
    }

    /// The rows of the reference. Labels are known only from series, so each metric must have one.
    pub(super) fn reference(&self) -> String {
        let family = Regex::new(r"# HELP (\w+) (.*)\n# TYPE \w+ (\w+)\n(?:(corelog_.*))?").unwrap();
        let label = Regex::new(r#"(\w+)="(?:[^"\\]|\\.)*""#).unwrap();
        let row = |found: regex::Captures| {
            let series = found.get(4).unwrap_or_else(|| panic!("{} has no series", &found[1])).as_str();
            let labels =
                label.captures_iter(series).map(|it| format!("`{}`", &it[1])).filter(|it| it != "`le`");
            format!(
                "| `{}` | {} | {} | {} |\n",
                &found[1],
                &found[3],
                Vec::from_iter(labels).join(", "),
                &found[2]
            )
        };
        family.captures_iter(&self.0).map(row).collect()
    }
}

#[track_caller]
pub(super) fn promtool(arguments: &[&str], input: &str) {
    let mut command = programs::command(programs::installed("promtool"));
    command.args(arguments).current_dir(programs::source("tuning/monitoring"));
    let Finished { status, stdout, stderr } = programs::run(&mut command, input.as_bytes());
    assert!(status.success(), "promtool {arguments:?}: {stdout}{stderr}");
}
