//! Runs each file in `filetests`: a graph, the passes to give it to, and the graph that they must leave.
//! docs/development.md describes the files.

use std::path::{Path, PathBuf};
use std::{env, fs};

use precast_compiler::{Pass, compile, run_passes};
use precast_graph::{Model, SymbolInfo, SymbolSource, interpret, parse};
use precast_tensor::Size;

use crate::suite::{difference, random};

const EXPECTED: &str = "# expected:\n";

fn files() -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/compiler/filetests");
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// The words after `# key:`.
fn setting<'a>(text: &'a str, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let prefix = format!("# {key}:");
    text.lines().find_map(|line| line.strip_prefix(&prefix)).unwrap_or_default().split_whitespace()
}

/// The model of `text`, whose first `given` symbols come from the shapes of its inputs.
fn model(text: &str, given: usize, rng: &mut fastrand::Rng) -> Result<Model, Box<dyn std::error::Error>> {
    let graph = parse(text, &mut |dtype, shape| random(rng, dtype, shape))?;
    let id = |word: &str| Some(word.parse::<Size>().ok()?.as_symbol()?.id as usize);
    let last = graph.to_string().split(|c: char| !c.is_alphanumeric()).filter_map(id).max();
    let symbol = |id| SymbolInfo {
        name: format!("s{id}"),
        source: if id < given { SymbolSource::Shape } else { SymbolSource::Node },
    };
    Ok(Model {
        input_names: graph.inputs.iter().map(ToString::to_string).collect(),
        output_names: graph.outputs.iter().map(ToString::to_string).collect(),
        symbols: (0..last.map_or(0, |last| last + 1)).map(symbol).collect(),
        graph,
        ..Model::default()
    })
}

fn check(path: &Path) -> Result<(), Box<dyn std::error::Error>> {
    let (text, mut rng) = (fs::read_to_string(path)?, fastrand::Rng::with_seed(0));
    let (source, expected) = text.split_once(EXPECTED).ok_or("there is no line `# expected:`")?;
    let sizes: Vec<i64> = setting(source, "sizes").map(str::parse).collect::<Result<_, _>>()?;
    let before = model(source, sizes.len(), &mut rng)?;
    let (after, kernels) = if let Some(target) = setting(source, "target").next() {
        let compiled = compile(&before, &target.parse()?, &Default::default(), &mut |_, _| {})?;
        (compiled.model, format!("# kernels: {}\n", compiled.program.entry_points.join(" ")))
    } else {
        let pass = |name| {
            Pass::ALL.iter().find(|pass| pass.name == name).copied().ok_or(format!("{name} is no pass"))
        };
        let passes: Vec<Pass> = setting(source, "passes").map(pass).collect::<Result<_, _>>()?;
        (run_passes(&before, &passes, &mut |_, _| {})?, String::new())
    };

    let mut inputs = Vec::new();
    for &input in &before.graph.inputs {
        let ty = &before.graph[input].ty;
        let shape: Option<_> = ty.shape.iter().map(|size| Some(size.evaluate(&sizes)? as usize)).collect();
        inputs.push(random(&mut rng, ty.dtype, shape.ok_or("`# sizes:` lacks a symbol's value")?));
    }
    let [steps, rounding] =
        ["steps", "rounding"].map(|key| setting(source, key).next().map_or(Ok(0.0), str::parse));
    let (steps, rounding) = (steps?, rounding?);
    for (number, (got, wanted)) in
        interpret(&after, &inputs)?.iter().zip(interpret(&before, &inputs)?).enumerate()
    {
        if let Some(fault) = difference(got, &wanted, steps, rounding) {
            return Err(format!("in output {number}, {fault}\n{}", after.graph).into());
        }
    }

    let found = format!("{}{kernels}", after.graph);
    match found == expected {
        true => Ok(()),
        false if env::var_os("PRECAST_TEST_UPDATE").is_some() => {
            Ok(fs::write(path, [source, EXPECTED, &found].concat())?)
        }
        false => Err(format!("to expect this graph, run again with PRECAST_TEST_UPDATE=1\n{found}").into()),
    }
}

#[test]
fn each_graph_becomes_the_expected_one_and_computes_the_same() {
    let failure = |path: &PathBuf| Some(format!("{}: {}", path.display(), check(path).err()?));
    let failures: Vec<String> = files().iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn every_pass_has_a_file() {
    let texts: Vec<String> = files().iter().map(|path| fs::read_to_string(path).unwrap()).collect();
    for Pass { name, .. } in Pass::ALL {
        assert!(
            texts.iter().any(|text| setting(text, "passes").any(|named| named == *name)),
            "{name} has none"
        );
    }
}
