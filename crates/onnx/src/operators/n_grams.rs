//! Counts runs of tokens.

use precast_graph::{Builder, Combine, Coordinate, Value, Window, bail, ensure, integers};
use precast_tensor::{DType, Tensor};

use super::{Operator, one};
use crate::error::Result;
use crate::node::Node;

pub(super) const OPERATORS: &[Operator] = &[one("TfIdfVectorizer", 9, tf_idf)];

/// The greatest skip between the tokens of an n-gram, and the greatest n.
const MAX_REACH: usize = 64;

/// How often each of `[grams, n]` occurs in each of `[rows, tokens]`, with its tokens `dilation` apart.
fn occurrences(g: &mut Builder, rows: Value, grams: Value, n: usize, dilation: usize) -> Result<Value> {
    // With this padding, a row that is too short has no windows.
    let missing = (-g.axis_size(rows, 1)? + (n - 1) * dilation).greater(0);
    let rows = g.pad_axis(rows, 1, 0, missing, 0)?;
    let windows = g.windows(rows, 1, n, Window { stride: 1, dilation })?;
    let (windows, grams) = (g.unsqueeze(windows, 1)?, g.unsqueeze(grams, 1)?);
    let agrees = g.equal(windows, grams)?;
    let matches = g.reduce(Combine::Min, agrees, &[3])?;
    let ones = g.cast(matches, DType::F32)?;
    let counts = g.reduce(Combine::Sum, ones, &[2])?;
    g.merge_axes(counts, 1..4)
}

fn tf_idf(node: &Node, g: &mut Builder) -> Result<Value> {
    let x = g.cast(node.input(0)?, DType::I64)?;
    let rows = if g.rank(x) == 1 { g.unsqueeze(x, 0)? } else { x };
    ensure!(g.rank(rows) == 2, "its input {} needs one or two axes", g.ty(x));
    let pool = match node.string_vector("pool_strings")? {
        Some(pool) => pool,
        None => Tensor::vector(node.required("pool_int64s", Node::ints)?),
    };
    let pool: Vec<_> = integers(&node.keys(&pool)?).into_iter().map(|token| token as i64).collect();
    let (starts, places) =
        (node.required("ngram_counts", Node::ints)?, node.required("ngram_indexes", Node::ints)?);
    let lengths =
        node.required("min_gram_length", Node::count)?..=node.required("max_gram_length", Node::count)?;
    let skips = node.required("max_skip_count", Node::optional_int)? as usize;
    ensure!(skips.max(starts.len()) <= MAX_REACH, "skips and n-grams are limited to {MAX_REACH} tokens");

    let (mut counts, ends) = (Vec::new(), starts.iter().skip(1).map(|&end| end as usize).chain([pool.len()]));
    for (n, (&start, end)) in (1..).zip(starts.iter().zip(ends)) {
        let Some(grams) = pool.get(start as usize..end) else {
            bail!("its `ngram_counts` do not fit its pool")
        };
        let (count, grams) = (grams.len() / n, g.constant(Tensor::vector(grams.to_vec())));
        let grams = g.reshape(grams, &[count.into(), n.into()])?;
        let mut total = g.full(DType::F32, &[g.axis_size(rows, 0)?, count.into()], 0)?;
        for dilation in (1..=if n == 1 { 1 } else { skips + 1 }).filter(|_| lengths.contains(&n)) {
            let found = occurrences(g, rows, grams, n, dilation)?;
            total = g.plus(total, found)?;
        }
        counts.push(total);
    }
    let mut y = g.concat(&counts, 1)?;
    let (counted, weighted) =
        node.choice("mode", &[("TF", (true, false)), ("IDF", (false, true)), ("TFIDF", (true, true))])?;
    if !counted {
        y = g.min(y, 1)?;
    }
    if let Some(weights) = node.floats("weights")?.filter(|_| weighted) {
        let weights = g.constant(Tensor::vector(weights));
        y = g.times(y, weights)?;
    }
    ensure!(places.iter().all(|&place| place >= 0), "its attribute \"ngram_indexes\" has a negative element");
    let width = places.iter().max().map_or(0, |last| last.saturating_add(1));
    let (zeros, places) =
        (g.full(DType::F32, &[g.axis_size(rows, 0)?, width.into()], 0)?, g.constant(Tensor::vector(places)));
    let y =
        g.scatter(zeros, y, &[Coordinate::Axis(0), Coordinate::Operand(0)], &[places], Some(Combine::Sum))?;
    if g.rank(x) == 1 { g.squeeze(y, 0) } else { Ok(y) }
}
