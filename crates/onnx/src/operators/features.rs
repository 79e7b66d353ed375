//! The steps that prepare features for a classical model.

use precast_graph::{Builder, Combine, Value, bail, ensure};
use precast_tensor::{DType, Tensor};

use super::constants::positions;
use super::padding::pad_or_crop;
use super::predictions::feature_rows;
use super::reductions::norm;
use super::{CLASSICAL, Operator, one};
use crate::error::Result;
use crate::node::{Node, axis};

pub(super) const OPERATORS: &[Operator] = &[
    one("ArrayFeatureExtractor", 1, array_feature_extractor).domain(CLASSICAL).exact(),
    one("Binarizer", 1, binarizer).domain(CLASSICAL),
    one("FeatureVectorizer", 1, feature_vectorizer).domain(CLASSICAL),
    one("Imputer", 1, imputer).domain(CLASSICAL),
    one("LabelEncoder", 2, label_encoder).domain(CLASSICAL).note("Only from numbers to numbers."),
    one("Normalizer", 1, normalizer).domain(CLASSICAL),
    one("OneHotEncoder", 1, one_hot_encoder).domain(CLASSICAL).note("Only for integer categories."),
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
fn listed(node: &Node, g: &mut Builder, side: &str) -> Result<Value> {
    let forms = [
        node.tensor(&format!("{side}_tensor"))?,
        node.ints(&format!("{side}_int64s"))?.map(Tensor::vector),
        node.floats(&format!("{side}_floats"))?.map(Tensor::vector),
    ];
    let Some(tensor) = forms.into_iter().flatten().next() else {
        bail!("its {side} are not numbers, and string tensors are not supported")
    };
    let list = g.constant(tensor);
    g.along(list, 0, 1)
}

fn label_encoder(node: &Node, g: &mut Builder) -> Result<Value> {
    let (keys, values) = (listed(node, g, "keys")?, listed(node, g, "values")?);
    let values = g.respell(values, &g.shape(keys), "it has {left} values for {right} keys")?;
    let default = match node.tensor("default_tensor")? {
        Some(default) => g.constant(default),
        None if g.dtype(values).is_float() => {
            g.scalar(g.dtype(values), node.float("default_float", -0.0)?)?
        }
        None => g.scalar(g.dtype(values), node.int("default_int64", -1)?)?,
    };
    let (table, rank) = (g.pad_axis(values, 0, 1, 0, default)?, g.rank(node.input(0)?));
    let x = g.unsqueeze(node.input(0)?, rank)?;
    let (is_key, places) = (alike(g, x, keys)?, positions(g, keys, 0)?);
    let places = g.plus(places, 1)?;
    let places = g.select(is_key, places, 0)?;
    let last = g.reduce(Combine::Max, places, &[rank])?;
    let last = g.squeeze(last, rank)?;
    g.take(table, 0, last)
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
    let Some(categories) = node.ints("cats_int64s")? else {
        bail!("its categories are not integers, and string tensors are not supported")
    };
    let (x, categories) = (g.cast(node.input(0)?, DType::I64)?, g.constant(Tensor::vector(categories)));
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
