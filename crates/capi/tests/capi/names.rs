//! The public names of the Rust and C APIs with their types, against snapshots.
//!
//! `PRECAST_TEST_UPDATE=1` adds new lines to a snapshot. Nothing takes one away, since a line that
//! changes or goes breaks a user's program.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::programs::shell;

type Names = BTreeSet<String>;

fn of_crate(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(name)
}

fn check(found: &Names, snapshot: &Path) {
    let kept: Names = fs::read_to_string(snapshot).unwrap().lines().map(String::from).collect();
    let [gone, new] = [kept.difference(found), found.difference(&kept)].map(Vec::from_iter);
    assert!(gone.is_empty(), "users rely on these, which have changed or gone: {gone:#?}");
    if env::var_os("PRECAST_TEST_UPDATE").is_some() {
        return fs::write(snapshot, found.iter().flat_map(|name| [name, "\n"]).collect::<String>()).unwrap();
    }
    assert!(new.is_empty(), "to promise these for good, run this again with PRECAST_TEST_UPDATE=1: {new:#?}");
}

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ").replace("( ", "(").replace(", )", ")")
}

/// What a file of Rust makes public. The file is as rustfmt leaves it, so indentation tells items
/// and their members from the code inside them.
fn rust_names(source: &str) -> Names {
    let (mut names, mut lines) = (Names::new(), source.lines());
    // The public item that members belong to, and the attributes of what comes next.
    let (mut owner, mut attributes) = (None::<String>, Vec::new());
    while let Some(line) = lines.next() {
        let (mut text, depth) = (line.trim().to_owned(), (line.len() - line.trim_start().len()) / 4);
        if text.starts_with("#[") {
            attributes.push(text);
            continue;
        } else if text.is_empty() || text.starts_with("//") || depth > 1 {
            continue;
        }
        let is_use = text.starts_with("pub use");
        while if is_use { !text.ends_with(';') } else { text.starts_with("pub fn") && !text.ends_with('{') } {
            text = format!("{text} {}", lines.next().unwrap());
        }
        let attributes = std::mem::take(&mut attributes);
        let text = one_line(text.trim_end_matches(['{', '}', ';', ','])).replace("(mut self", "(self");
        let name = match &owner {
            _ if depth == 0 => {
                let is_public = text.starts_with("pub ") || text.ends_with('!');
                let is_kept = is_public || text.starts_with("impl");
                // The fields of a tuple structure are private.
                let end = text.find('(').filter(|_| text.starts_with("pub struct")).unwrap_or(text.len());
                owner = is_kept.then(|| text[..end].to_owned());
                owner.clone().filter(|owner| owner.starts_with("pub ") || owner.contains(" for "))
            }
            Some(owner) if text.is_empty() || owner.contains(" for ") => None,
            Some(owner) if owner.ends_with('!') => {
                text.split(' ').next().map(|first| format!("{owner} {first}"))
            }
            Some(owner) => (owner.starts_with("pub enum") || text.starts_with("pub "))
                .then(|| format!("{owner}: {text}")),
            None => None,
        };
        let Some(name) = name else { continue };
        let features = attributes
            .iter()
            .filter(|attribute| attribute.starts_with("#[cfg") || *attribute == "#[non_exhaustive]");
        let name = features.fold(name, |name, attribute| format!("{name} {attribute}"));
        let derived =
            attributes.iter().filter_map(|attribute| attribute.strip_prefix("#[derive(")?.strip_suffix(")]"));
        let derived = derived.flat_map(|traits| traits.split(", "));
        names.extend(derived.map(|derived| format!("{name}: derives {derived}")));
        match name.split_once("::").filter(|_| is_use) {
            Some((_, exports)) => {
                let (exports, feature) = exports.split_at(exports.find(" #").unwrap_or(exports.len()));
                let exports = exports.split(['{', '}', ',', ' ']).filter(|export| !export.is_empty());
                names.extend(exports.map(|export| format!("pub use {export}{feature}")));
            }
            None => drop(names.insert(name)),
        }
    }
    names
}

/// Each declaration of a header, with the fields of a structure in their places.
fn c_names(header: &str) -> Names {
    let code: String =
        header.split("/*").map(|part| part.split_once("*/").map_or(part, |(_, code)| code)).collect();
    let lines = code.lines().filter(|line| !line.starts_with('#') && !["extern \"C\" {", "}"].contains(line));
    let (mut names, mut declaration, mut depth) = (Names::new(), String::new(), 0);
    for character in lines.flat_map(|line| line.chars().chain([' '])) {
        depth += i32::from(character == '{') - i32::from(character == '}');
        if character != ';' || depth > 0 {
            declaration.push(character);
            continue;
        }
        let whole = one_line(&std::mem::take(&mut declaration));
        match whole.split_once('{').map(|(head, body)| (head.trim(), body.rsplit_once('}').unwrap())) {
            Some(("enum", (constants, _))) => names.extend(constants.split(',').map(one_line)),
            Some((_, (fields, name))) => {
                let fields = fields.trim().split_terminator(';').enumerate();
                names.extend(fields.map(|(n, field)| format!("struct{name}, {n}: {}", field.trim())));
            }
            None => drop(names.insert(whole)),
        }
    }
    names
}

fn header() -> Names {
    c_names(include_str!("../../include/precast.h"))
}

#[test]
fn no_rust_name_has_changed_or_gone() {
    let files = fs::read_dir(of_crate("precast").join("src")).unwrap();
    let names = files.flat_map(|file| rust_names(&fs::read_to_string(file.unwrap().path()).unwrap()));
    check(&names.collect(), &of_crate("precast").join("public_names.txt"));
}

#[test]
fn no_c_name_has_changed_or_gone() {
    check(&header(), &of_crate("capi").join("public_names.txt"));
}

#[test]
fn the_library_exports_what_the_header_declares_and_nothing_else() {
    let function = |line: &String| Some(line.split_once('(')?.0.rsplit([' ', '*']).next()?.to_owned());
    let declared: Names =
        header().iter().filter(|line| !line.starts_with("struct")).filter_map(function).collect();
    let symbols = shell(r#"nm --dynamic --defined-only --format=posix "$PREFIX/lib/libprecast.so""#);
    assert_eq!(
        symbols.lines().map(|line| line.split(' ').next().unwrap().to_owned()).collect::<Names>(),
        declared
    );
}

#[test]
#[should_panic = "have changed or gone"]
fn a_name_that_goes_fails() {
    let header =
        include_str!("../../include/precast.h").replace("void precast_model_free", "static void gone");
    // A copy, since the other test may be writing the list.
    let snapshot = tempfile::NamedTempFile::new().unwrap();
    fs::write(&snapshot, include_str!("../../public_names.txt")).unwrap();
    check(&c_names(&header), snapshot.path());
}
