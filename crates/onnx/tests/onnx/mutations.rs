//! ONNX's own cases, damaged at random: each must import to a graph that verifies, or be refused.

use std::path::Path;
use std::{env, fs, panic};

use bytes::Bytes;
use fastrand::Rng;
use precast_onnx::proto::{DimensionProto, GraphProto, ModelProto, TensorProto};
use prost::Message;

use crate::sketch::{bytes, import_with};

const ODD: [i64; 14] = [0, 1, 2, 3, 7, -1, -2, -9, 1 << 20, 1 << 31, 1 << 40, 1 << 62, i64::MAX, i64::MIN];

fn pick<'a, T>(rng: &mut Rng, items: &'a mut [T]) -> Option<&'a mut T> {
    items.get_mut(rng.usize(..items.len().max(1)))
}

/// Changes one thing, unless the graph has nothing of the kind that is drawn.
fn damage(rng: &mut Rng, graph: &mut GraphProto, operators: &[Bytes]) -> Option<()> {
    let (odd, node) = (rng.choice(ODD)?, pick(rng, &mut graph.node)?);
    match rng.usize(..12) {
        0 => node.op_type = rng.choice(operators)?.clone(),
        1 => *pick(rng, &mut node.input)? = rng.choice(&graph.input)?.name.clone(),
        2 => _ = node.input.pop()?,
        3 => _ = node.attribute.pop()?,
        4 | 5 => {
            let attribute = pick(rng, &mut node.attribute)?;
            (attribute.i, attribute.f) = (odd, odd as f32);
            match &mut attribute.g {
                Some(body) => damage(rng, body, operators)?,
                None if rng.bool() => *pick(rng, &mut attribute.ints)? = odd,
                None => attribute.ints.resize(rng.usize(..7), odd),
            }
        }
        6 | 7 => {
            let tensor = pick(rng, &mut graph.initializer).filter(|tensor| tensor.data_type == 7)?;
            let mut data = tensor.raw_data.to_vec();
            *pick(rng, data.as_chunks_mut().0)? = odd.to_le_bytes();
            tensor.raw_data = data.into();
        }
        kind => {
            let tensor = pick(rng, &mut graph.input)?.r#type.as_mut()?.tensor_type.as_mut()?;
            let (sizes, size) = (
                &mut tensor.shape.as_mut()?.dim,
                DimensionProto { dim_value: Some(odd), dim_param: bytes("") },
            );
            match kind {
                8 => tensor.elem_type = rng.i32(1..29),
                9 => sizes.resize(rng.usize(..6), size),
                _ => *pick(rng, sizes)? = size,
            }
        }
    }
    Some(())
}

/// A case's model, with some of its inputs made constants so that folding is tried too.
fn load(rng: &mut Rng, folder: &Path) -> ModelProto {
    let mut file = ModelProto::decode(&fs::read(folder.join("model.onnx")).unwrap()[..]).unwrap();
    let graph = file.graph.as_mut().unwrap();
    for number in (0..graph.input.len()).filter(|_| rng.bool()) {
        let tensor = fs::read(folder.join(format!("input_{number}.pb")));
        graph.initializer.extend(tensor.ok().and_then(|tensor| TensorProto::decode(&tensor[..]).ok()));
    }
    file
}

#[test]
#[ignore = "needs cargo xtask test"]
fn damaged_cases_never_panic() {
    let root = env::var("PRECAST_TEST_CASES").expect("PRECAST_TEST_CASES names ONNX's cases");
    let rounds = env::var("PRECAST_TEST_ROUNDS").map_or(4, |rounds| rounds.parse().unwrap());
    let mut folders: Vec<_> = fs::read_dir(root).unwrap().map(|entry| entry.unwrap().path()).collect();
    folders.retain(|folder| folder.is_dir() && !folder.to_string_lossy().contains("expanded"));
    folders.sort();
    let first_operator =
        |folder: &_| load(&mut Rng::with_seed(0), folder).graph?.node.pop().map(|node| node.op_type);
    let mut operators: Vec<_> = folders.iter().map(Path::new).filter_map(first_operator).collect();
    operators.sort();
    operators.dedup();

    let (mut panicked, mut accepted) = (Vec::new(), 0);
    for round in 0..rounds {
        let mut rng = Rng::with_seed(round);
        for folder in &folders {
            let mut file = load(&mut rng, folder);
            for _ in 0..rng.usize(1..4) {
                (0..20).find_map(|_| damage(&mut rng, file.graph.as_mut()?, &operators));
            }
            match panic::catch_unwind(|| import_with(&file, &Default::default()).is_ok()) {
                Ok(is_accepted) => accepted += u64::from(is_accepted),
                Err(_) => panicked.push((round, folder.file_name())),
            }
        }
    }
    assert!(panicked.is_empty(), "{panicked:?}");
    assert!(accepted > rounds * 100, "only {accepted} damaged cases reach the end of the importer");
}
