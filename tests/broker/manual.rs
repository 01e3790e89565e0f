//! The manual holds together: its links lead somewhere, and its index has every page.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::common::files_under;
use crate::common::programs::source;

fn pages(dir: &str) -> Vec<PathBuf> {
    files_under(&source(dir)).into_iter().filter(|path| path.extension() == Some("md".as_ref())).collect()
}

/// Without its fenced code, where a comment would pass for a heading.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// What GitHub makes of a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|&c| c.is_alphanumeric() || "-_".contains(c)).collect::<String>()
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_within_the_source_leads_to_a_file_and_a_heading() {
    let link = Regex::new(r"\]\(([^):#\s]*)(?:#([^)]*))?\)").unwrap();
    let (mut count, mut broken) = (0, Vec::new());
    for page in [pages("docs"), pages("tuning"), vec![source("README.md")]].concat() {
        for found in link.captures_iter(&prose(&page)) {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let has = |anchor: regex::Match<'_>| anchors(&target).iter().any(|it| it == anchor.as_str());
            if !(target.exists() && found.get(2).is_none_or(has)) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
            count += 1;
        }
    }
    assert!(count > 100, "only {count} links were found");
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_index_lists_every_page() {
    let index = prose(&source("docs/README.md"));
    for page in pages("docs") {
        let name = page.file_name().unwrap().to_str().unwrap();
        assert!(name == "README.md" || index.contains(&format!("]({name})")), "docs/README.md lacks {name}");
    }
}
