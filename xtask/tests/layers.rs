//! Keeps the layers, by reading which crates each manifest names, and which modules each file names.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};

/// A module or an item, from its crate's root.
type ModulePath = Vec<String>;

/// The text of each file of a crate, but for those of unit tests, which may drive the whole of it.
type Files = BTreeMap<ModulePath, String>;

/// Which of a module's children names which.
type Imports = BTreeMap<String, BTreeSet<String>>;

fn crates() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates")
}

fn files(name: &str) -> Files {
    fn visit(folder: &Path, module: &[String], files: &mut Files) {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let (stem, mut module) = (path.file_stem().unwrap().to_str().unwrap(), module.to_vec());
            module.extend((!["lib", "mod"].contains(&stem)).then(|| stem.to_owned()));
            if path.is_dir() {
                visit(&path, &module, files);
            } else if path.extension().is_some_and(|extension| extension == "rs") && stem != "tests" {
                files.insert(module, fs::read_to_string(&path).unwrap());
            }
        }
    }
    let mut files = Files::new();
    visit(&crates().join(name).join("src"), &[], &mut files);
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

/// The modules, from their crate on, whose children still import each other. So do some within the compiler's layers.
const EXCEPTIONS: &str = "device graph graph/builder harness/bounds hexagon kernel/maths onnx remote/client \
                          remote/server runtime/session tflite";

#[test]
fn modules_import_each_other_one_way() {
    let mut found = BTreeMap::new();
    for name in fs::read_dir(crates()).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap())
    {
        let files = files(&name);
        for parent in files.keys() {
            let path = [std::slice::from_ref(&name), parent].concat().join("/");
            if !path.starts_with("compiler/") && EXCEPTIONS.split(' ').all(|other| other != path) {
                found.insert(path, circles(imports(&files, parent)));
            }
        }
    }
    found.retain(|_, circles| !circles.is_empty());
    assert!(found.is_empty(), "the children of these modules import each other: {found:?}");
}

/// The crates of precast that a crate's manifest names as dependencies, but for those of its tests.
fn dependencies(name: &str) -> Vec<String> {
    let manifest = fs::read_to_string(crates().join(name).join("Cargo.toml")).unwrap();
    let is_wanted = |title: &str| title.contains("dependencies") && !title.contains("dev-dependencies");
    let tables = manifest.split("\n[").filter(|table| table.lines().next().is_some_and(is_wanted));
    let words = tables.flat_map(|table| table.split(|c: char| !c.is_alphanumeric() && c != '-'));
    BTreeSet::from_iter(words.filter(|word| word.starts_with("precast")))
        .into_iter()
        .map(String::from)
        .collect()
}

#[test]
fn the_fronts_use_only_the_public_crate() {
    assert_eq!(dependencies("capi"), ["precast", "precast-os"]);
    assert_eq!(dependencies("cli"), ["precast", "precast-os"]);
    // The package holds the command too.
    assert_eq!(dependencies("python"), ["precast", "precast-cli"]);
}

/// The words in `text`, before its unit tests, that tie it to an operating system.
fn names_of_systems(text: &str) -> Vec<String> {
    fn conditions(tokens: TokenStream, is_condition: bool) -> Vec<String> {
        const SYSTEMS: [&str; 6] =
            ["unix", "windows", "target_os", "target_family", "target_vendor", "target_env"];
        let (mut found, mut follows_cfg) = (Vec::new(), false);
        for token in tokens {
            match token {
                TokenTree::Ident(name) => {
                    follows_cfg = name == "cfg" || name == "cfg_attr";
                    found.extend(
                        Some(name.to_string()).filter(|name| is_condition && SYSTEMS.contains(&&**name)),
                    );
                }
                TokenTree::Group(group) => {
                    found
                        .extend(conditions(group.stream(), std::mem::take(&mut follows_cfg) || is_condition));
                }
                _ => {}
            }
        }
        found
    }
    let before_tests = text.split_once("\nmod tests {").and_then(|(before, _)| before.rsplit_once("\n\n"));
    let tokens: TokenStream = before_tests.map_or(text, |(before, _attributes)| before).parse().unwrap();
    let is_systems = |path: &String| {
        ["std::os::", "libc::", "rustix::", "windows_sys::", "libloading::os::"]
            .iter()
            .any(|start| path.starts_with(start))
    };
    let paths = paths(tokens.clone(), &[]).into_iter().map(|path| path.join("::"));
    paths.filter(is_systems).chain(conditions(tokens, false)).collect()
}

#[test]
fn only_one_crate_names_an_operating_system() {
    for name in fs::read_dir(crates()).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap())
    {
        for (module, text) in files(&name).into_iter().filter(|_| name != "os" && name != "harness") {
            let named = names_of_systems(&text);
            assert!(named.is_empty(), "{name}/{} names {named:?}; ask precast-os", module.join("/"));
        }
    }
}

#[test]
fn a_system_is_found_in_conditions_and_paths_but_not_in_tests() {
    let text = "use std::{fs, os::fd::AsFd};\n#[cfg(not(unix))]\nfn f() { a.windows(2); cfg!(windows); libc::fork(); }\n\n\
                #[cfg(all(test, unix))]\nmod tests {\n    use rustix::fs;\n}\n";
    assert_eq!(names_of_systems(text), ["std::os::fd::AsFd", "libc::fork", "unix", "windows"]);
}

#[test]
fn the_public_crate_hides_nothing() {
    for (module, text) in files("precast") {
        assert!(!text.contains("doc(hidden)"), "{module:?} hides an item; make it private, or document it");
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
