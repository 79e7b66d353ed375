//! Strings, which the graph IR has no type for.
//!
//! Each is an `i32`: its code in one table for the whole model. Equal strings have equal codes, so an operator that
//! only moves or compares elements needs no definition of its own for them. A run gives the strings of its inputs
//! that are not in the table codes beyond it.

use std::cell::RefCell;

use precast_graph::{Builder, Value, bail, ensure};
use precast_tensor::{StringTable, Tensor};

use crate::error::{Result, invalid};
use crate::item::Item;

/// The table, which grows as a model's strings are met.
pub(crate) struct Strings(RefCell<StringTable>);

impl Strings {
    /// The empty string comes first, since it is what pads strings, as 0 pads numbers.
    pub fn new() -> Self {
        Self(RefCell::new([String::new()][..].into()))
    }

    /// `tensor` with codes in the place of its strings, if it has any.
    pub fn codes(&self, tensor: &Tensor) -> Tensor {
        let Some(strings) = tensor.strings() else { return tensor.clone() };
        let codes = strings.map(|string| self.0.borrow_mut().intern(string) as i32).collect();
        Tensor::from_vec(tensor.shape().into(), codes).expect("there is a code for each string")
    }

    /// A known tensor, of strings or of numbers.
    pub fn constant(&self, tensor: &Tensor, g: &mut Builder) -> Item {
        Item::Tensor(g.constant(self.codes(tensor))).of_type(tensor.dtype())
    }

    pub fn to_vec(&self) -> Vec<String> {
        self.0.borrow().strings().into()
    }
}

/// The strings of an attribute as a tensor of this shape.
pub(crate) fn tensor(shape: Vec<usize>, strings: &[bytes::Bytes]) -> Result<Tensor> {
    precast_tensor::proto::string_tensor(shape, strings).map_err(invalid)
}

/// Which inputs of an operator are strings if any is.
#[derive(Clone, Copy)]
enum Operands {
    All,
    Only(&'static [usize]),
}

/// The operators that move strings to their results.
const MOVING: &[(Operands, &[&str])] = &[
    (Operands::All, &["CastLike", "Concat", "SequenceConstruct"]),
    (Operands::Only(&[0]), &["ArrayFeatureExtractor", "Cast", "CenterCropPad", "Compress", "DepthToSpace"]),
    (Operands::Only(&[0]), &["Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Reshape"]),
    (Operands::Only(&[0]), &["ReverseSequence", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tile"]),
    (Operands::Only(&[0]), &["Transpose", "Trilu", "Unsqueeze"]),
    (Operands::Only(&[0]), &["ConcatFromSequence", "SequenceAt", "SequenceErase", "SplitToSequence"]),
    (Operands::Only(&[0, 1]), &["SequenceInsert"]),
    (Operands::Only(&[0, 2]), &["Pad", "Scatter", "ScatterElements", "ScatterND"]),
    (Operands::Only(&[1, 2]), &["Where"]),
    (Operands::Only(&[2]), &["OneHot"]),
];

/// The others that take strings, as all of their inputs.
const READING: &[&str] = &[
    "CategoryMapper",
    "Equal",
    "LabelEncoder",
    "OneHotEncoder",
    "SequenceLength",
    "Shape",
    "Size",
    "TfIdfVectorizer",
];

/// Replaces the strings among an operator's inputs by their codes, and says whether its results are codes too.
pub(crate) fn unwrap(operator: &str, inputs: &mut [Item]) -> Result<bool> {
    let moving = MOVING.iter().find(|(_, names)| names.contains(&operator)).map(|&(operands, _)| operands);
    let Some(operands) = moving.or(READING.contains(&operator).then_some(Operands::All)) else {
        bail!("it is given strings, which can only be moved, compared and looked up")
    };
    for (number, item) in inputs.iter_mut().enumerate() {
        let is_wanted = !matches!(operands, Operands::Only(numbers) if !numbers.contains(&number));
        match item {
            Item::Strings(codes) if is_wanted => *item = (**codes).clone(),
            Item::Strings(_) => bail!("its input {number} must be numbers, and is strings"),
            Item::Absent => {}
            _ => ensure!(!is_wanted, "its input {number} must be strings, as another is"),
        }
    }
    Ok(moving.is_some())
}

/// The position among `keys` of the last that each of `codes` equals, counting from 1, or 0 where none does.
/// This takes one look into a table, unless the keys' codes lie so far apart that the table would be large.
pub(crate) fn places(g: &mut Builder, codes: Value, keys: &[i32]) -> Result<Option<Value>> {
    let (Some(&least), Some(&most)) = (keys.iter().min(), keys.iter().max()) else { return Ok(None) };
    let (before, after) = (least - 1, most + 1);
    let span = (after - before) as usize + 1;
    if span > 16 * keys.len() + 256 {
        return Ok(None);
    }
    let mut table = vec![0i32; span];
    (1..).zip(keys).for_each(|(place, key)| table[(key - before) as usize] = place);
    let (table, held) = (g.constant(Tensor::vector(table)), g.clamp(codes, before, after)?);
    let offsets = g.minus(held, before)?;
    g.take(table, 0, offsets).map(Some)
}
