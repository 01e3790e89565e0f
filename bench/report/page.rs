//! The comparison as one HTML page, with no script and nothing to fetch.

use super::compare::Comparison;
use super::escape;
use super::table::Rows;

const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>corelog-bench comparison</title>
<style>
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif; }
body { max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
svg { width: 100%; height: auto; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .2rem .8rem; border-bottom: 1px solid #8884; text-align: right; }
td { white-space: nowrap; }
tr > :first-child { padding-left: 0; text-align: left; }
.warning { padding: .3rem .8rem; border-left: 4px solid #d9730d; background: #d9730d1a; }
</style>
<h1>corelog-bench comparison</h1>
"#;

pub(super) fn render(comparison: &Comparison, chart: &str) -> String {
    let warnings: String = comparison
        .warnings
        .iter()
        .map(|text| format!("<p class=\"warning\">{}</p>\n", escape(text)))
        .collect();
    let differences = comparison.differences.as_ref().map_or_else(|| "<p>Nowhere.</p>\n".into(), table);
    format!(
        "{HEAD}{warnings}{chart}\
         <p>Latency is timed from when each request was due. Lower is better.</p>\n\
         <h2>Figures</h2>\n<p>Ratios are to the first column.</p>\n{}\
         <h2>Where the settings differ</h2>\n{differences}\
         <h2>Shared settings</h2>\n{}</html>\n",
        table(&comparison.figures),
        table(&comparison.shared)
    )
}

fn table(rows: &Rows) -> String {
    let mut html = String::from("<div class=\"scroll\"><table>\n");
    for (index, row) in rows.iter().enumerate() {
        let tag = if index == 0 { "th" } else { "td" };
        let cells: String = row.iter().map(|cell| format!("<{tag}>{}</{tag}>", escape(cell))).collect();
        html += &format!("<tr>{cells}</tr>\n");
    }
    html + "</table></div>\n"
}
