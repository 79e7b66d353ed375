//! Every relative link in the project's Markdown leads to a file, and every anchor to a heading.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

#[derive(Default)]
struct Page {
    anchors: BTreeSet<String>,
    links: Vec<String>,
}

impl Page {
    fn read(path: &Path) -> Self {
        let (mut page, mut heading) = (Self::default(), String::new());
        for event in Parser::new_ext(&fs::read_to_string(path).unwrap(), Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string());
                }
                Event::Start(Tag::Heading { .. }) => heading.clear(),
                Event::Text(text) | Event::Code(text) => heading.push_str(&text),
                Event::End(TagEnd::Heading(_)) => page.add_anchor(&heading),
                _ => {}
            }
        }
        page
    }

    /// Names the anchor as GitHub does, which numbers the repeats of a heading.
    fn add_anchor(&mut self, heading: &str) {
        let mut name = heading.to_lowercase().replace(' ', "-");
        name.retain(|c| c.is_alphanumeric() || "-_".contains(c));
        let mut candidates = [name.clone()].into_iter().chain((1..).map(|n| format!("{name}-{n}")));
        self.anchors.insert(candidates.find(|anchor| !self.anchors.contains(anchor)).unwrap());
    }
}

fn broken_links(page: &Path) -> Vec<String> {
    let resolves = |link: &str| {
        let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
        let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
        target.exists() && (anchor.is_empty() || Page::read(&target).anchors.contains(anchor))
    };
    Page::read(page).links.into_iter().filter(|link| !link.contains(':') && !resolves(link)).collect()
}

/// The Markdown files in `folder` and, but for hidden folders and cargo's, in those beneath it.
fn pages(folder: &Path) -> Vec<PathBuf> {
    let within = |entry: fs::DirEntry| match entry.file_name().to_string_lossy() {
        name if name.ends_with(".md") => vec![entry.path()],
        name if name.starts_with('.') || name == "target" => vec![],
        _ if entry.file_type().unwrap().is_dir() => pages(&entry.path()),
        _ => vec![],
    };
    fs::read_dir(folder).unwrap().map(Result::unwrap).flat_map(within).collect()
}

#[test]
fn every_link_resolves() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    // The root itself is not searched in depth, since it may hold a virtual environment.
    let top = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "fuzz/README.md"].map(|name| root.join(name));
    let rest = ["crates", "docs", "examples", "tools"].into_iter().flat_map(|name| pages(&root.join(name)));
    let mut broken = Vec::new();
    for page in top.into_iter().chain(rest) {
        broken.extend(broken_links(&page).iter().map(|link| format!("{}: {link}", page.display())));
    }
    assert!(broken.is_empty(), "these links lead nowhere:\n{}", broken.join("\n"));
}

#[test]
fn missing_files_and_headings_are_found() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("b.md"), "# A run's `inputs`\n## Same\n## Same\n```\n# Code\n```").unwrap();
    let links = "[1](b.md#a-runs-inputs) [2](b.md#same-1) [3](#own) [4](https://example.com/c.md)
        [5](b.md#code) ![6](c.svg) [7](#same)";
    fs::write(folder.path().join("a.md"), format!("# Own\n{links}")).unwrap();
    assert_eq!(broken_links(&folder.path().join("a.md")), ["b.md#code", "c.svg", "#same"]);
}
