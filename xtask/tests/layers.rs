//! Keeps the layers inside the crates, by reading which modules each file names.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};

/// A module or an item, from its crate's root.
type ModulePath = Vec<String>;

/// The text of each file of a crate.
type Files = BTreeMap<ModulePath, String>;

/// Which of a module's children names which.
type Imports = BTreeMap<String, BTreeSet<String>>;

fn files(name: &str) -> Files {
    fn visit(folder: &Path, module: &[String], files: &mut Files) {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let (stem, mut module) = (path.file_stem().unwrap().to_str().unwrap(), module.to_vec());
            module.extend((!["lib", "mod"].contains(&stem)).then(|| stem.to_owned()));
            if path.is_dir() {
                visit(&path, &module, files);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                files.insert(module, fs::read_to_string(&path).unwrap());
            }
        }
    }
    let mut files = Files::new();
    visit(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates").join(name).join("src"), &[], &mut files);
    files
}

/// Every path in `tokens`, one for each leaf of a `use`, after `prefix`. Comments and strings have none.
fn paths(tokens: TokenStream, prefix: &[String]) -> Vec<ModulePath> {
    let (mut found, mut path, mut colons) = (Vec::new(), prefix.to_vec(), 0);
    for token in tokens {
        if matches!(&token, TokenTree::Punct(punct) if punct.as_char() == ':') {
            colons += 1;
            continue;
        }
        if std::mem::take(&mut colons) != 2 && path != prefix {
            found.push(std::mem::replace(&mut path, prefix.to_vec()));
        }
        match token {
            TokenTree::Ident(name) => path.push(name.to_string()),
            TokenTree::Group(group) => found.extend(paths(group.stream(), &path)),
            _ => {}
        }
    }
    found.extend((path != prefix).then_some(path));
    found
}

/// What the file of `module` names in its own crate, from the root.
fn named(files: &Files, module: &[String]) -> Vec<ModulePath> {
    let absolute = |path: ModulePath| {
        let ups = path.iter().take_while(|name| *name == "super").count();
        match &*path[0] {
            "crate" => Some(path[1..].to_vec()),
            "self" => Some([module, &path[1..]].concat()),
            "super" => Some([&module[..module.len().saturating_sub(ups)], &path[ups..]].concat()),
            _ => (path.len() > 1 && files.contains_key(&[module, &path[..1]].concat()))
                .then(|| [module, &path].concat()),
        }
    };
    paths(files[module].parse().unwrap(), &[]).into_iter().filter_map(absolute).collect()
}

/// How the children of `parent` import each other. An item that `parent` takes from a child and
/// passes on counts as that child's.
fn imports(files: &Files, parent: &[String]) -> Imports {
    let (depth, passed_on) = (parent.len(), named(files, parent));
    let child = |path: &ModulePath| {
        let name = path.strip_prefix(parent)?.first()?;
        let is_source = |other: &&ModulePath| {
            other.len() > depth + 1 && other.starts_with(parent) && other.last() == Some(name)
        };
        let source =
            if files.contains_key(&path[..=depth]) { path } else { passed_on.iter().find(is_source)? };
        Some(source[depth].clone())
    };
    let mut imports = Imports::new();
    for module in files.keys().filter(|module| module.len() > depth && module.starts_with(parent)) {
        let others = named(files, module)
            .iter()
            .filter_map(child)
            .filter(|other| *other != module[depth])
            .collect::<Vec<_>>();
        imports.entry(module[depth].clone()).or_default().extend(others);
    }
    imports
}

/// What is left when the modules at the top and at the bottom are taken away again and again.
fn circles(mut imports: Imports) -> Imports {
    loop {
        let before = imports.clone();
        imports.values_mut().for_each(|others| others.retain(|other| before.contains_key(other)));
        imports
            .retain(|name, others| !others.is_empty() && before.values().any(|named| named.contains(name)));
        if imports == before {
            return imports;
        }
    }
}

#[test]
fn modules_import_each_other_one_way() {
    for (name, deepest) in [("compiler", 0), ("emit", usize::MAX), ("gpu", usize::MAX)] {
        let files = files(name);
        for parent in files.keys().filter(|module| module.len() <= deepest) {
            let circles = circles(imports(&files, parent));
            assert!(circles.is_empty(), "in {name}, children of {parent:?} import each other: {circles:#?}");
        }
    }
}

#[test]
fn back_ends_do_not_know_each_other() {
    let imports = imports(&files("compiler"), &["backend".into()]);
    assert!(imports.len() > 2);
    for (name, others) in imports {
        assert!(others.iter().all(|other| other == "interface"), "backend/{name} names {others:?}");
    }
}

#[test]
fn only_back_ends_ask_for_the_architecture() {
    for (module, text) in
        files("compiler").into_iter().filter(|(module, _)| !module.starts_with(&["backend".into()]))
    {
        let paths = paths(text.parse().unwrap(), &[]);
        assert!(
            paths.iter().flatten().all(|name| name != "Arch" && name != "arch"),
            "{module:?} names the architecture"
        );
    }
}

#[test]
fn a_circle_is_found_through_braces_subfolders_and_the_root() {
    let files = Files::from(
        [
            ("", "pub use a::A;"),
            ("a", "use crate::{b::{self, B}, d};"),
            ("b", "mod inner;"),
            ("b/inner", "fn f() { super::super::c::g() }"),
            ("c", "use crate::A;"),
            ("d", "// Not crate::a."),
        ]
        .map(|(path, text)| (path.split_terminator('/').map(String::from).collect(), text.to_owned())),
    );
    assert_eq!(circles(imports(&files, &[])).into_keys().collect::<Vec<_>>(), ["a", "b", "c"]);
}
