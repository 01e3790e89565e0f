//! `corelog-bench compare`: runs side by side, with a list of whatever was not the same between them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};

use super::result::RunResult;
use super::table::{self, Rows};
use super::{chart, files, page, plain, print};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Directories that `run` wrote. Ratios are to the first
    #[arg(value_name = "DIR", required = true, num_args = 2..=chart::MAX_RUNS)]
    directories: Vec<PathBuf>,
    /// Write one self-contained page with the percentile curves and the tables
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write the percentile curves alone, for a light or a dark background
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

pub(super) struct Comparison {
    pub(super) figures: Rows,
    /// `None` if the runs had the same settings and hardware.
    pub(super) differences: Option<Rows>,
    pub(super) shared: Rows,
    pub(super) warnings: Vec<String>,
}

pub(crate) fn compare(args: &Args) -> Result<()> {
    let runs = args.directories.iter().map(|directory| files::read(directory)).collect::<Result<Vec<_>>>()?;
    let comparison = Comparison::new(&runs.iter().map(|run| &run.result).collect::<Vec<_>>());
    let chart = chart::draw(&runs);
    if let Some(path) = &args.html {
        files::save(path, page::render(&comparison, &chart).as_bytes())?;
    }
    if let Some(path) = &args.svg {
        files::save(path, chart.as_bytes())?;
    }
    print(&comparison.text())
}

impl Comparison {
    fn new(results: &[&RunResult]) -> Self {
        let conditions: Vec<_> = results.iter().map(|result| conditions(result)).collect();
        let mut differences = vec![table::heading("Setting", results)];
        let mut shared = vec![vec!["Setting".into(), "Value".into()]];
        for name in conditions.iter().flat_map(BTreeMap::keys).collect::<BTreeSet<_>>() {
            let values = conditions.iter().map(|run| run.get(name).map_or("-", String::as_str));
            let row: Vec<String> = [name.as_str()].into_iter().chain(values).map(Into::into).collect();
            if row[1..].iter().all(|value| *value == row[1]) {
                shared.push(row[..2].into());
            } else {
                differences.push(row);
            }
        }
        let warnings = results
            .iter()
            .flat_map(|result| result.warnings().map(|warning| format!("{}: {warning}.", result.label)));
        Self {
            figures: table::side_by_side(results),
            differences: (differences.len() > 1).then_some(differences),
            shared,
            warnings: warnings.collect(),
        }
    }

    fn text(&self) -> String {
        let differences = match &self.differences {
            Some(rows) => format!("The runs differ in their settings:\n{}", table::render(rows)),
            None => "The runs had the same settings and hardware.\n".into(),
        };
        let warnings: String =
            self.warnings.iter().map(|text| format!("Warning: {}\n", plain(text))).collect();
        format!("{}\n{differences}{warnings}", table::render(&self.figures))
    }
}

/// Everything that was given rather than measured, under dotted names.
fn conditions(result: &RunResult) -> BTreeMap<String, String> {
    let broker = json!({ "nodes": result.broker.nodes, "overrides": result.broker.overrides });
    let mut flat = BTreeMap::new();
    flatten("", &json!(result.settings), &mut flat);
    flatten("", &json!({ "hardware": result.hardware, "broker": broker }), &mut flat);
    flat
}

fn flatten(name: &str, value: &Value, flat: &mut BTreeMap<String, String>) {
    match value {
        Value::Null => {}
        Value::Object(fields) => {
            let prefix = if name.is_empty() { String::new() } else { format!("{name}.") };
            fields.iter().for_each(|(key, value)| flatten(&format!("{prefix}{key}"), value, flat));
        }
        other => {
            flat.insert(name.into(), other.as_str().map_or_else(|| other.to_string(), Into::into));
        }
    }
}
