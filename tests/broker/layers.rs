//! The source tree keeps to the layers in docs/architecture.md.

use std::collections::BTreeSet;
use std::fs;

use crate::common::{files_under, programs::source};

/// From the bottom up. A module may import its own layer, without a cycle, and those below.
const LAYERS: &[&[&str]] = &[
    &["types", "env", "secure"],
    &["metadata", "protocol", "record", "config", "auth", "metrics"],
    &["controller", "group", "plan", "replica", "txn"],
    &["client", "guard", "log", "mailbox"],
    &["shard", "io", "quorum", "admin", "http"],
    &["cli", "host", "node", "simulation", "lib", "main"],
];

struct SourceFile {
    path: String,
    /// The top-level module.
    module: String,
    /// How many `super`s lead from this file to the crate's root.
    depth: usize,
    code: String,
}

fn source_files() -> Vec<SourceFile> {
    let root = source("src");
    let rust = files_under(&root).into_iter().filter(|path| path.extension().is_some_and(|e| e == "rs"));
    let read = |file: std::path::PathBuf| {
        let path = file.strip_prefix(&root).unwrap().to_str().unwrap().to_owned();
        let modules: Vec<&str> = path.trim_end_matches(".rs").trim_end_matches("/mod").split('/').collect();
        let text = fs::read_to_string(&file).unwrap();
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>();
        SourceFile { module: modules[0].into(), depth: modules.len(), code: code.join("\n"), path }
    };
    rust.map(read).collect()
}

fn layer(module: &str) -> Option<usize> {
    LAYERS.iter().position(|modules| modules.contains(&module))
}

fn leading_word(text: &str) -> &str {
    text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
}

/// The first names of the paths at the start of `text`: `a::b` gives a; `{a::{b, c}, d}` gives a and d.
fn path_heads(text: &str) -> Vec<&str> {
    if !text.starts_with('{') {
        return vec![leading_word(text)];
    }
    let (mut heads, mut depth) = (Vec::new(), 0);
    for (at, c) in text.char_indices() {
        depth += i32::from(c == '{') - i32::from(c == '}');
        match (depth, c) {
            (0, _) => break,
            (1, '{' | ',') => heads.push(leading_word(&text[at + 1..])),
            _ => {}
        }
    }
    heads
}

/// The other top-level modules that a file names.
fn imports(file: &SourceFile) -> BTreeSet<&str> {
    let roots = ["crate::".to_owned(), "super::".repeat(file.depth)];
    let paths = roots.iter().flat_map(|root| file.code.split(root.as_str()).skip(1));
    paths.flat_map(path_heads).filter(|name| layer(name).is_some() && *name != file.module).collect()
}

#[test]
fn imports_go_downward_only() {
    let files = source_files();
    let mut edges = BTreeSet::new();
    for file in &files {
        assert!(layer(&file.module).is_some(), "add {} to LAYERS", file.module);
        for import in imports(file) {
            assert!(layer(import) <= layer(&file.module), "src/{} imports {import} from above", file.path);
            edges.insert((file.module.as_str(), import));
        }
    }
    // Peeling off modules that import nothing leaves only cycles and what leads to them.
    for _ in LAYERS.concat() {
        let importers: BTreeSet<&str> = edges.iter().map(|&(from, _)| from).collect();
        edges.retain(|(_, to)| importers.contains(to));
    }
    assert!(edges.is_empty(), "these imports hold a cycle: {edges:?}");
}

#[test]
fn the_import_scan_sees_groups_and_relative_paths() {
    let code =
        "use crate::{io::{log, x}, node};\nuse super::super::shard::Y;\nuse super::cli;\ncrate::types::f();";
    let file = SourceFile { path: String::new(), module: "record".into(), depth: 2, code: code.into() };
    assert_eq!(Vec::from_iter(imports(&file)), ["io", "node", "shard", "types"]);
}

#[test]
fn only_io_drives_the_ring() {
    for file in source_files() {
        let names_it = file.code.contains("io_uring::");
        assert!(!names_it || file.module == "io", "src/{} names the io_uring crate", file.path);
    }
}

/// `corelog-bench` compiles these files too.
#[test]
fn secure_imports_nothing_of_the_library() {
    for file in source_files().iter().filter(|file| file.module == "secure") {
        assert!(imports(file).is_empty() && !file.code.contains("crate::"), "src/{}", file.path);
    }
}
