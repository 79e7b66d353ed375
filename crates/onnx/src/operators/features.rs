//! The steps that prepare features for a classical model.

use precast_graph::{Builder, Combine, Value, bail, ensure};
use precast_tensor::{DType, Tensor};

use super::constants::positions;
use super::padding::pad_or_crop;
use super::predictions::feature_rows;
use super::reductions::norm;
use super::{CLASSICAL, Operator, items, one};
use crate::error::{Result, invalid};
use crate::node::{Item, Node, axis};
use crate::strings;

pub(super) const OPERATORS: &[Operator] = &[
    one("ArrayFeatureExtractor", 1, array_feature_extractor).domain(CLASSICAL).exact(),
    one("Binarizer", 1, binarizer).domain(CLASSICAL),
    items("CategoryMapper", 1, category_mapper).domain(CLASSICAL),
    one("FeatureVectorizer", 1, feature_vectorizer).domain(CLASSICAL),
    one("Imputer", 1, imputer).domain(CLASSICAL),
    items("LabelEncoder", 1, label_encoder).domain(CLASSICAL),
    one("Normalizer", 1, normalizer).domain(CLASSICAL),
    one("OneHotEncoder", 1, one_hot_encoder).domain(CLASSICAL),
    one("Scaler", 1, scaler).domain(CLASSICAL),
];

fn array_feature_extractor(node: &Node, g: &mut Builder) -> Result<Value> {
    let (x, indices) = (node.input(0)?, g.along(node.input(1)?, 0, 1)?);
    let x = if g.rank(x) == 1 { g.unsqueeze(x, 0)? } else { x };
    let indices = g.natural_indices(indices)?;
    g.take(x, axis(-1, g.rank(x))?, indices)
}

fn binarizer(node: &Node, g: &mut Builder) -> Result<Value> {
    let (x, threshold) = (node.input(0)?, node.float("threshold", 0.0)?);
    let above = g.less(if g.dtype(x).is_float() { threshold } else { threshold.floor() }, x)?;
    g.cast(above, g.dtype(x))
}

fn feature_vectorizer(node: &Node, g: &mut Builder) -> Result<Value> {
    let (inputs, widths) = (node.inputs()?, node.required("inputdimensions", Node::ints)?);
    ensure!(widths.len() == inputs.len(), "it has {} widths for {} inputs", widths.len(), inputs.len());
    let mut parts = Vec::new();
    for (x, width) in inputs.into_iter().zip(widths) {
        let rows = feature_rows(g, x, DType::F32)?;
        let growth = g.extent(width.into())? - g.axis_size(rows, 1)?;
        parts.push(pad_or_crop(g, rows, &[Default::default(), (0.into(), growth)], 0)?);
    }
    g.concat(&parts, 1)
}

/// Where `a` and `b` are equal, or both NaN.
fn alike(g: &mut Builder, a: Value, b: Value) -> Result<Value> {
    let (is_equal, a_is_nan, b_is_nan) = (g.equal(a, b)?, g.is_nan(a)?, g.is_nan(b)?);
    let are_nan = g.and(a_is_nan, b_is_nan)?;
    g.or(is_equal, are_nan)
}

fn imputer(node: &Node, g: &mut Builder) -> Result<Value> {
    let (x, dtype) = (node.input(0)?, g.dtype(node.input(0)?));
    let (missing, fill) = if dtype.is_float() {
        (
            g.scalar(dtype, node.float("replaced_value_float", 0.0)?)?,
            node.float_vector("imputed_value_floats", g)?,
        )
    } else {
        let fill = Tensor::vector(node.required("imputed_value_int64s", Node::ints)?);
        (g.scalar(dtype, node.int("replaced_value_int64", 0)?)?, g.constant(fill))
    };
    let (is_missing, fill) = (alike(g, x, missing)?, g.cast(fill, dtype)?);
    let fill = g.broadcast(fill, &g.shape(x))?;
    g.select(is_missing, fill, x)
}

/// The `keys` or the `values` of a label encoder, in whichever form it has them.
fn listed(node: &Node, side: &str) -> Result<Tensor> {
    let forms = [
        node.any_tensor(&format!("{side}_tensor"))?,
        node.string_vector(&format!("{side}_strings"))?,
        node.ints(&format!("{side}_int64s"))?.map(Tensor::vector),
        node.floats(&format!("{side}_floats"))?.map(Tensor::vector),
    ];
    let Some(tensor) = forms.into_iter().flatten().next() else { bail!("it has no {side}") };
    tensor.reshaped(vec![tensor.len()]).map_err(invalid)
}

/// The position among `keys` of the last that each element of the node's input equals, counting from 1, or else 0.
fn places(node: &Node, g: &mut Builder, keys: &Tensor) -> Result<Value> {
    let (x, keys) = (node.input(0)?, node.keys(keys)?);
    if node.has_strings
        && let Some(places) = strings::places(g, x, &keys.words())?
    {
        return Ok(places);
    }
    let (keys, rank) = (g.constant(keys), g.rank(x));
    let x = g.unsqueeze(x, rank)?;
    let (is_key, places) = (alike(g, x, keys)?, positions(g, keys, 0)?);
    let places = g.plus(places, 1)?;
    let places = g.select(is_key, places, 0)?;
    let last = g.reduce(Combine::Max, places, &[rank])?;
    let last = g.max(last, 0)?;
    g.squeeze(last, rank)
}

/// For each element of the node's input, the value of its key, or the node's default.
fn look_up(node: &Node, g: &mut Builder, keys: &Tensor, values: &Tensor) -> Result<Vec<Item>> {
    ensure!(values.len() == keys.len(), "it has {} values for {} keys", values.len(), keys.len());
    let (places, dtype) = (places(node, g, keys)?, values.dtype());
    let default = match node.any_tensor("default_tensor")? {
        Some(default) => {
            ensure!(default.dtype() == dtype, "its default is {}, and its values {dtype}", default.dtype());
            g.constant(node.codes(&default))
        }
        None if dtype == DType::String => {
            let unused = || Tensor::from_strings(Vec::new(), ["_Unused"]).map_err(invalid);
            g.constant(node.codes(&node.string_scalar("default_string")?.map_or_else(unused, Ok)?))
        }
        None if dtype.is_float() => g.scalar(dtype, node.float("default_float", -0.0)?)?,
        None => g.scalar(dtype, node.int("default_int64", -1)?)?,
    };
    let values = g.constant(node.codes(values));
    let table = g.pad_axis(values, 0, 1, 0, default)?;
    Ok(vec![Item::Tensor(g.take(table, 0, places)?).of_type(dtype)])
}

/// Maps strings to integers, or the other way if it is given integers.
fn either_way(node: &Node, g: &mut Builder, strings: &Tensor, integers: Vec<i64>) -> Result<Vec<Item>> {
    let integers = &Tensor::vector(integers);
    if node.has_strings { look_up(node, g, strings, integers) } else { look_up(node, g, integers, strings) }
}

fn category_mapper(node: &Node, g: &mut Builder) -> Result<Vec<Item>> {
    let strings = node.required("cats_strings", Node::string_vector)?;
    either_way(node, g, &strings, node.required("cats_int64s", Node::ints)?)
}

fn label_encoder(node: &Node, g: &mut Builder) -> Result<Vec<Item>> {
    match node.string_vector("classes_strings")? {
        Some(classes) => either_way(node, g, &classes, (0..classes.len() as i64).collect()),
        None => look_up(node, g, &listed(node, "keys")?, &listed(node, "values")?),
    }
}

fn normalizer(node: &Node, g: &mut Builder) -> Result<Value> {
    let x = g.cast(node.input(0)?, DType::F32)?;
    let along = [axis(-1, g.rank(x))?];
    let divisor = match node.choice("norm", &[("MAX", None), ("L1", Some(1)), ("L2", Some(2))])? {
        Some(p) => norm(g, x, &along, p)?,
        None => g.reduce(Combine::Max, x, &along)?,
    };
    let is_zero = g.equal(divisor, 0)?;
    let divisor = g.select(is_zero, 1, divisor)?;
    g.divide(x, divisor)
}

fn one_hot_encoder(node: &Node, g: &mut Builder) -> Result<Value> {
    let categories = match node.string_vector("cats_strings")? {
        Some(categories) => categories,
        None => Tensor::vector(node.required("cats_int64s", Node::ints)?),
    };
    let categories = g.constant(node.keys(&categories)?);
    let x = g.cast(node.input(0)?, g.dtype(categories))?;
    let (rank, x) = (g.rank(x), g.unsqueeze(x, g.rank(x))?);
    let is_hot = g.equal(x, categories)?;
    if !node.flag("zeros", true)? {
        let is_known = g.reduce(Combine::Max, is_hot, &[rank])?;
        let are_known = g.reduce(Combine::Min, is_known, &(0..rank).collect::<Vec<_>>())?;
        let are_known = g.size(are_known)?;
        g.require_equal(are_known, 1, "an element of its input is not one of its categories")?;
    }
    g.cast(is_hot, DType::F32)
}

fn scaler(node: &Node, g: &mut Builder) -> Result<Value> {
    let x = g.cast(node.input(0)?, DType::F32)?;
    let (offset, scale) = (node.float_vector("offset", g)?, node.float_vector("scale", g)?);
    let centred = g.minus(x, offset)?;
    g.times(centred, scale)
}
