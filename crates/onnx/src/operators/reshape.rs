//! `Reshape`, whose 0 copies one of the input's sizes, and whose -1 stands for whatever is left.
//!
//! Either may be computed as the model runs. A size that allows for that is spelt with a choice, which
//! hides from later nodes what it is equal to. So a size stays plain wherever that means the same.

use precast_graph::{Builder, MAX_RANK, Value, check_limits, ensure};
use precast_tensor::{Range, Size};

use super::{Operator, one};
use crate::error::Result;
use crate::node::Node;

pub(super) const OPERATORS: &[Operator] = &[one("Reshape", 5, reshape).exact()];

/// One size of the result.
struct Axis {
    /// 1 where the model gives -1, and else 0.
    is_open: Size,
    /// The size, or where it is open, 1.
    size: Size,
    /// The input's size, if a 0 in `size` has yet to be taken for it.
    copied: Option<Size>,
}

fn reshape(node: &Node, g: &mut Builder) -> Result<Value> {
    let (x, given) = (node.input(0)?, g.sizes_of_shape(node.input(1)?)?);
    let (old, copies) = (g.shape(x), !node.flag("allowzero", false)?);
    ensure!(given.len() <= MAX_RANK, "a shape of {} sizes is over the limit", given.len());
    let stays_plain =
        |g: &Builder, size: &Size| node.scope.context.has_many_reshapes && follows(g, size, &old);

    let mut axes = Vec::new();
    for (n, size) in given.iter().enumerate() {
        let is_never_open = factors(size, &old).iter().all(|factor| is_natural(factor, &old));
        let is_closed = is_of_axes(size) && (is_never_open || stays_plain(g, size));
        let is_open = if is_closed { 0.into() } else { size.equal_to(-1) };
        let copied = old.get(n).filter(|_| copies);
        let (settled, copied) = match copied {
            Some(old) if !is_closed => (size.equal_to(0).choose(old, size), None),
            _ => (size.clone(), copied.cloned()),
        };
        let size = g.extent(settled + &is_open * 2)?;
        if copies && n >= old.len() {
            let message = format!("the shape has a 0 at axis {n}, where the input has no size to copy");
            require_positive(g, &1.into(), &size, &old, &message)?;
        }
        axes.push(Axis { is_open, size, copied });
    }
    let open: Size = axes.iter().map(|axis| &axis.is_open).sum();
    g.require_at_most(&open, 1, "the shape has -1 in {left} places")?;

    let mut are_empty = true;
    for n in 0..axes.len() {
        let Some(copied) = axes[n].copied.take() else { continue };
        let mut zeros = factors(&axes[n].size, &old);
        zeros.retain(|factor| !g.is_positive(factor) && !divides(factor, &copied));
        let is_empty = zeros.iter().all(|factor| old.iter().any(|size| divides(factor, size)));
        let is_filled =
            |m: usize| g.is_positive(&axes[m].size) || old.get(m).is_none_or(|size| g.is_positive(size));
        let is_error = is_empty && open.is(0) && (0..axes.len()).all(|m| m == n || is_filled(m));
        if !zeros.is_empty() && !is_error && !stays_plain(g, &axes[n].size) {
            (axes[n].copied, are_empty) = (Some(copied), are_empty && is_empty);
            continue;
        }
        let outcome = match is_error {
            true => "and the input is empty",
            false => "which this model allows only if its inputs' sizes are fixed, with --shape",
        };
        let message =
            format!("the shape has a 0 at axis {n}, and that copies the input's size there, {outcome}");
        zeros.iter().try_for_each(|factor| g.require_at_most(copied.lesser(1), factor, &message))?;
    }

    let exact: Vec<Size> = axes.iter().map(Axis::exact).collect();
    // Under `allowzero`, a size that the input has too leaves no doubt about the rest, even if it is 0.
    for size in &if copies { exact.clone() } else { uncancelled(&old, &exact).1 } {
        require_positive(
            g,
            &open,
            size,
            &old,
            "the shape has -1 beside a size of 0, so it could be any size",
        )?;
    }
    if !are_empty {
        let shape = completed(g, &old, &axes, exact)?;
        return g.reshape(x, &shape);
    }
    // A 0 can then change the shape of nothing but an empty tensor, so elements move as the plain sizes say.
    let plain = completed(g, &old, &axes, axes.iter().map(|axis| axis.size.clone()).collect())?;
    let y = g.reshape(x, &plain)?;
    let is_plain: Size =
        axes.iter().filter(|axis| axis.copied.is_some()).map(|axis| axis.size.lesser(1)).product();
    if is_plain.is(1) {
        return Ok(y);
    }
    let sizes = axes.iter().zip(plain).zip(exact);
    let shape: Vec<Size> =
        sizes.map(|((axis, plain), exact)| axis.is_open.choose(plain * &is_plain, exact)).collect();
    g.respell_unless_empty(y, &shape, "{left} elements cannot be given a shape that holds {right}")
}

impl Axis {
    fn exact(&self) -> Size {
        let is_zero = Size::from(1) - self.size.lesser(1);
        self.copied.as_ref().map_or(self.size.clone(), |copied| self.size.greater(is_zero * copied))
    }
}

/// `sizes`, with what is left of the `old` shape in the place of the one that is open.
fn completed(g: &mut Builder, old: &[Size], axes: &[Axis], sizes: Vec<Size>) -> Result<Vec<Size>> {
    check_limits(&sizes)?;
    let (rest, divisors) = uncancelled(old, &sizes);
    let missing = rest.iter().product::<Size>().floor_div(divisors.iter().product::<Size>());
    axes.iter().zip(sizes).map(|(axis, size)| g.extent(axis.is_open.choose(&missing, size))).collect()
}

/// What is left of both shapes when equal sizes cancel. Their quotient is then spelt as simply as it can be.
fn uncancelled(old: &[Size], new: &[Size]) -> (Vec<Size>, Vec<Size>) {
    let (mut rest, mut divisors) = (old.to_vec(), Vec::new());
    for size in new {
        match rest.iter().position(|other| other == size) {
            Some(position) => _ = rest.remove(position),
            None => divisors.push(size.clone()),
        }
    }
    (rest, divisors)
}

/// Whether `size` is symbolic, and made of the sizes of axes alone.
fn is_of_axes(size: &Size) -> bool {
    let mut is_of_axes = size.fixed().is_none();
    size.for_each_symbol(&mut |symbol| is_of_axes &= symbol.range == Range::Extent);
    is_of_axes
}

/// Whether `size` follows from the same sizes of the model's inputs as the `old` shape does. One that
/// counts data, or belongs to another input, may well be 0 in an everyday run.
fn follows(g: &Builder, size: &Size, old: &[Size]) -> bool {
    let (mut is_foreign, mut is_hidden) = (false, false);
    size.for_each_symbol(&mut |s| {
        is_foreign |= g.is_size_of_input(s) && !old.iter().any(|own| own.mentions(s))
    });
    old.iter().for_each(|own| own.for_each_symbol(&mut |s| is_hidden |= !g.is_size_of_input(s)));
    !g.is_size_of_data(size) && (is_hidden || !is_foreign)
}

fn is_natural(size: &Size, old: &[Size]) -> bool {
    size.known_natural() || old.contains(size)
}

fn divides(factor: &Size, size: &Size) -> bool {
    size.floor_div(factor) * factor == *size
}

/// Sizes whose product is `size`. Those of `old` are tried, and what is left is split if it is one term.
fn factors(size: &Size, old: &[Size]) -> Vec<Size> {
    let (mut found, mut rest) = (Vec::new(), size.clone());
    for own in old.iter().filter(|own| own.terms().len() > 1) {
        if rest.fixed().is_none() && divides(own, &rest) {
            rest = rest.floor_div(own);
            found.push(own.clone());
        }
    }
    let parts = match rest.terms() {
        [term] => term.factors.iter().cloned().map(Size::from).chain([term.coefficient.into()]).collect(),
        _ => Vec::new(),
    };
    let splits = !parts.is_empty() && parts.iter().all(|part| is_natural(part, old));
    found.extend(if splits { parts } else { vec![rest] });
    found
}

/// Fails a run in which `size` is 0 and `condition` is 1. Each factor is checked by itself, which later
/// nodes can then rely on.
fn require_positive(
    g: &mut Builder,
    condition: &Size,
    size: &Size,
    old: &[Size],
    message: &str,
) -> Result<()> {
    let parts = if condition.is(0) { Vec::new() } else { factors(size, old) };
    parts.iter().try_for_each(|part| g.require_at_most(condition, part, message))
}
