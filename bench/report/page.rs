//! The comparison as one HTML page. It has no script, and its policy lets it fetch nothing.

use super::chart::{self, Section};
use super::comparison::{Cell, Comparison, Table};
use super::gate::Verdict;
use super::series::Series;
use super::{escape, summary};

const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">"#;
const STYLE: &str = include_str!("page.css");

pub(super) fn render(
    title: Option<&str>,
    all: &[Series],
    comparison: &Comparison,
    sections: &[Section],
    verdict: Option<&Verdict>,
) -> String {
    let title = escape(&title.map_or_else(|| summary::title(all), Into::into));
    let facts: String = summary::facts(all).iter().map(|fact| format!("<li>{}", escape(fact))).collect();
    let verdict = verdict.map_or_else(String::new, |verdict| {
        notices(if verdict.has_passed() { "passed" } else { "warnings" }, &verdict.lines())
    });
    let (cards, warnings) = (summary::cards(all), notices("warnings", &comparison.warnings));
    let sections: String = sections.iter().map(section).collect();
    let (tables, chart_style, version) = (tables(comparison), chart::style(), env!("CARGO_PKG_VERSION"));
    format!(
        "{HEAD}\n<title>{title}</title>\n<style>\n{STYLE}{chart_style}</style>\n\
         <main>\n<h1>{title}</h1>\n<ul class=facts>{facts}</ul>\n{verdict}{cards}{warnings}{sections}{tables}\
         <footer>Made by corelog-bench {version}</footer>\n</main>\n</html>\n"
    )
}

fn notices(class: &str, lines: &[String]) -> String {
    let items: String = lines.iter().map(|line| format!("<li>{}\n", escape(line))).collect();
    if lines.is_empty() { items } else { format!("<ul class=\"notices {class}\">\n{items}</ul>\n") }
}

fn section(section: &Section) -> String {
    let charts: String =
        section.charts.iter().map(|chart| format!("<figure>{}</figure>\n", chart.inline())).collect();
    format!(
        "<section><h2>{}</h2>\n<p class=note>{}</p>\n<div class=charts>\n{charts}</div></section>\n",
        section.title, section.note
    )
}

fn tables(comparison: &Comparison) -> String {
    let Comparison { figures, by_rate, differences, shared, .. } = comparison;
    let open = [figures, differences].into_iter().filter(|table| !table.rows.is_empty());
    let open = open.map(|one| format!("<section><h2>{}</h2>\n{}</section>\n", one.title, table(one)));
    let folded = by_rate.iter().chain([shared]).filter(|table| !table.rows.is_empty());
    let folded =
        folded.map(|one| format!("<details><summary>{}</summary>\n{}</details>\n", one.title, table(one)));
    open.chain(folded).collect()
}

fn table(table: &Table) -> String {
    let heading: String = table.heading.iter().map(|one| format!("<th scope=col>{}", cell(one))).collect();
    let mut html = format!("<div class=scroll tabindex=0><table>\n<tr>{heading}\n");
    for row in &table.rows {
        let cells: String = row[1..].iter().map(|one| format!("<td>{}", cell(one))).collect();
        html += &format!("<tr><th scope=row>{}{cells}\n", cell(&row[0]));
    }
    html + "</table></div>\n"
}

fn cell(cell: &Cell) -> String {
    let mut html = escape(&cell.text);
    html.extend(cell.ratio.iter().map(|ratio| format!(" <i>{ratio}×</i>")));
    html.extend(cell.range.iter().map(|range| format!("<small>{range}</small>")));
    if !cell.marks.is_empty() {
        html += &format!("<small class=mark>{}</small>", cell.marks);
    }
    html
}
