//! A reader can get to every page, and follow every link.

use std::fs;
use std::path::Path;

use crate::manual::page::{Page, ROOT};

fn pages_in_docs() -> Vec<Page> {
    let files = fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|kind| kind == "md")).map(Page::read).collect()
}

fn resolves(page: &Page, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
    target.exists() && (anchor.is_empty() || Page::read(target).has_anchor(anchor))
}

#[test]
fn every_link_resolves_and_the_readme_lists_every_page() {
    let (readme, docs) = (Page::read("README.md"), pages_in_docs());
    let mut faults = Vec::new();
    for page in docs.iter().chain([&readme]) {
        let broken = page.links().filter(|link| !link.contains("://") && !resolves(page, link));
        faults.extend(broken.map(|link| format!("{}: {link} leads nowhere", page.path.display())));
    }
    for page in &docs {
        if !readme.links().any(|link| Path::new(ROOT).join(link) == page.path) {
            faults.push(format!("the README does not list {}", page.path.display()));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
