//! Steps on images that ONNX has withdrawn, and that converters from Core ML and Caffe wrote.

use precast_graph::{Builder, Value, bail, ensure};

use super::padding::pad_or_crop;
use super::windows::per_axis;
use super::{Operator, one};
use crate::error::Result;
use crate::node::Node;

pub(super) const OPERATORS: &[Operator] = &[
    one("Affine", 1, |node, g| {
        g.mul_add(node.input(0)?, node.float("alpha", 1.0)?, node.float("beta", 0.0)?)
    }),
    one("Crop", 1, crop).exact(),
    one("ImageScaler", 1, image_scaler),
];

fn crop(node: &Node, g: &mut Builder) -> Result<Value> {
    let (x, border) = (node.input(0)?, per_axis(node, "border", 4, 0)?);
    let [left, top, right, bottom] = border[..] else { bail!("it needs four borders") };
    ensure!(g.rank(x) == 4, "{} is not a batch of images", g.ty(x));
    if node.ints("scale")?.is_some_and(|size| !size.is_empty()) {
        let size = per_axis(node, "scale", 2, 1)?;
        let rows = g.slice_axis(x, 2, top, size[0])?;
        return g.slice_axis(rows, 3, left, size[1]);
    }
    let amounts = [(0, 0), (0, 0), (-top, -bottom), (-left, -right)];
    pad_or_crop(g, x, &amounts.map(|(before, after)| (before.into(), after.into())), 0)
}

fn image_scaler(node: &Node, g: &mut Builder) -> Result<Value> {
    let (x, bias) = (node.input(0)?, node.float_vector("bias", g)?);
    let bias = g.cast(bias, g.dtype(x))?;
    let bias = g.along(bias, 1, g.rank(x))?;
    g.mul_add(x, node.float("scale", 1.0)?, bias)
}
