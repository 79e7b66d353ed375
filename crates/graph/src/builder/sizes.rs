//! Between values and sizes: reading elements as sizes, binding symbols, and checks.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use precast_tensor::{DType, Range, Size, Tensor};

use super::{Builder, SMALL, fingerprint, no_result};
use crate::error::Result;
use crate::interpret::integers;
use crate::verify::check_limits;
use crate::{Check, Error, Node, Op, SymbolSource, Type, Value, View, bail, ensure};

/// The most atoms in a size that [`Builder::extent`] leaves as it is spelt.
const PLAIN: usize = 24;

/// The same for the product of a shape's sizes.
const PLAIN_PRODUCT: usize = 96;

impl Builder {
    /// The `i64` vector of these sizes.
    pub fn vector(&mut self, sizes: &[Size]) -> Value {
        self.add(Op::Sizes(sizes.to_vec()), &[], Type { dtype: DType::I64, shape: vec![sizes.len().into()] })
    }

    /// The `i64` scalar of this size.
    pub fn size_value(&mut self, size: impl Into<Size>) -> Value {
        self.add(Op::Sizes(vec![size.into()]), &[], Type { dtype: DType::I64, shape: Vec::new() })
    }

    /// The elements of a small integer or bool value. Those that a kernel computes are read back.
    pub fn sizes(&mut self, value: Value) -> Result<Vec<Size>> {
        self.read_sizes(value, false)
    }

    /// As [`sizes`](Self::sizes), for another shape of the elements of some tensor.
    pub fn sizes_of_shape(&mut self, value: Value) -> Result<Vec<Size>> {
        self.read_sizes(value, true)
    }

    fn read_sizes(&mut self, value: Value, counts_elements: bool) -> Result<Vec<Size>> {
        let ty = self.ty(value).clone();
        ensure!(!ty.dtype.is_float(), "integers are needed where the model has {ty}");
        // A slice such as `offsets[i:i + 1]` is at most 1 long, and is meant to be just that.
        if ty.elements().fixed().is_none() && ty.elements().known_at_most(1) {
            let single = self.reshape(value, &[1.into()])?;
            return self.read_sizes(single, counts_elements);
        }
        let count = self.fixed_size(&ty.elements(), "the length of a list of sizes")?;
        ensure!(count <= SMALL as i64, "a list of {count} sizes is over the limit of {SMALL}");
        if let Some(tensor) = self.known(value) {
            return Ok(integers(&tensor)
                .into_iter()
                .map(|x| (x.min(i64::MAX.into()) as i64).into())
                .collect());
        }
        let mut traced = self.trace(value).unwrap_or_default().into_iter();
        let read = |n| match traced.next().flatten() {
            Some(element) if element.limits.iter().all(|limit| self.may_presume(limit, counts_elements)) => {
                self.presumed(&element)
            }
            _ => {
                let wide = self.cast(value, DType::I64)?;
                let list = self.reshape(wide, &[count.into()])?;
                let element = self.slice_axis(list, 0, n, 1)?;
                self.bind(element, Range::Any)
            }
        };
        (0..count).map(read).collect()
    }

    /// The only element of an integer or bool value.
    pub fn size(&mut self, value: Value) -> Result<Size> {
        let scalar = self.reshape(value, &[])?;
        Ok(self.sizes(scalar)?.remove(0))
    }

    /// As [`size`](Self::size), for an integer scalar, but only if no kernel has to compute it.
    pub fn size_without_kernel(&mut self, scalar: Value) -> Result<Option<Size>> {
        let element = self.trace(scalar).and_then(|mut elements| elements.pop()?);
        let element =
            element.filter(|element| element.limits.iter().all(|limit| self.may_presume(limit, false)));
        element.map(|element| self.presumed(&element)).transpose()
    }

    /// A symbol for the only element of an `i64` value, which must lie in `range`.
    pub fn bind(&mut self, value: Value, range: Range) -> Result<Size> {
        let scalar = self.reshape(value, &[])?;
        if let Some(size) = self.known(scalar).and(self.symbolic(scalar)) {
            return Ok(size[0].clone());
        }
        let any_bind = Op::Bind(precast_tensor::Symbol { id: 0, range: Range::Any });
        let earlier = self.seen.get(&fingerprint(&any_bind, &[scalar], &no_result()));
        if let Some(node) = earlier.and_then(|bind| self.nodes.get(bind.index()))
            && let Op::Bind(symbol) = &node.op
            && (&node.inputs[..], &symbol.range) == (&[scalar], &range)
        {
            return Ok(symbol.into());
        }
        let symbol = self.symbol(self.origin.to_string(), range, SymbolSource::Node);
        self.try_add(Op::Bind(symbol.clone()), &[scalar], no_result())?;
        if !self.depends_on_data(scalar) {
            self.aliases.insert(symbol.id);
        }
        Ok((&symbol).into())
    }

    /// A size that a model gives, made fit to be that of an axis: it is checked not to be negative,
    /// and a long expression gets a symbol of its own so that later ones stay short.
    pub fn extent(&mut self, size: Size) -> Result<Size> {
        self.require_at_most(0, &size, "a size would be {right}, which is negative")?;
        check_limits(std::slice::from_ref(&size))?;
        let mut bounded = true;
        size.for_each_symbol(&mut |symbol| bounded &= symbol.range == Range::Extent);
        if bounded && size.complexity(PLAIN) < PLAIN {
            return Ok(size);
        }
        let value = self.size_value(size);
        self.bind(value, Range::Extent)
    }

    /// The only element of an integer value, as the [`extent`](Self::extent) of an axis.
    pub fn extent_from(&mut self, value: Value) -> Result<Size> {
        let size = self.size(value)?;
        self.extent(size)
    }

    /// `size`, or a symbol for it if it is long, so that what is made of it stays short.
    pub fn shorten(&mut self, size: Size) -> Result<Size> {
        if size.complexity(PLAIN / 2) < PLAIN / 2 {
            return Ok(size);
        }
        let value = self.size_value(size);
        self.bind(value, Range::Any)
    }

    /// `shape`, with symbols for its longer sizes if it multiplies out to a long expression. Kernels
    /// are indexed by such products, and their code would grow with them.
    pub(super) fn manageable(&mut self, shape: Vec<Size>) -> Result<Vec<Size>> {
        check_limits(&shape)?;
        if self.symbols.is_none() || shape.iter().product::<Size>().complexity(PLAIN_PRODUCT) < PLAIN_PRODUCT
        {
            return Ok(shape);
        }
        let named = |size: Size| {
            if size.terms().len() < 2 && size.complexity(2) < 2 || size.known_at_most(1) {
                return Ok(size);
            }
            let value = self.size_value(size);
            self.bind(value, Range::Extent)
        };
        shape.into_iter().map(named).collect()
    }

    /// Fails now if two sizes are known to differ, or else when the model runs and they do.
    /// In `message`, `{left}` and `{right}` stand for their values.
    pub fn require_equal(
        &mut self,
        left: impl Into<Size>,
        right: impl Into<Size>,
        message: &str,
    ) -> Result<()> {
        let (left, right) = (left.into(), right.into());
        self.tie(&left, &right);
        self.require(left, right, message)
    }

    /// The same, for sides that are no axes' sizes, so that broadcasting has nothing to learn from it.
    pub(super) fn require(&mut self, left: Size, right: Size, message: &str) -> Result<()> {
        let check = Check { left, right, message: message.into(), is_presumed: false };
        match (check.left.fixed(), check.right.fixed()) {
            _ if check.left == check.right => {}
            (Some(left), Some(right)) => bail!("{}", check.describe(left, right)),
            _ => _ = self.add(Op::Check(Arc::new(check)), &[], no_result()),
        }
        Ok(())
    }

    /// As [`require_equal`](Self::require_equal), for `left <= right`.
    pub fn require_at_most(
        &mut self,
        left: impl Into<Size>,
        right: impl Into<Size>,
        message: &str,
    ) -> Result<()> {
        let (left, right) = (left.into(), right.into());
        // Where the check fails, the greater of the two is `left`, so the message holds.
        self.require(left.greater(&right), right, message)
    }

    /// Whether `size` is at least 1, by proof or because a check so far requires it.
    pub fn is_positive(&self, size: &Size) -> bool {
        let check =
            Check { left: size.greater(1), right: size.clone(), message: String::new(), is_presumed: false };
        let is_same = |node: &Node| matches!(&node.op, Op::Check(made) if (&made.left, &made.right) == (&check.left, &check.right));
        let earlier = self.seen.get(&fingerprint(&Op::Check(Arc::new(check.clone())), &[], &no_result()));
        check.left == check.right
            || earlier.and_then(|made| self.nodes.get(made.index())).is_some_and(is_same)
    }

    /// The elements of a value that decides a rank or an axis. The error names the flags that fix it.
    pub fn fixed(&self, value: Value, what: &str) -> Result<Tensor> {
        self.known(value).ok_or_else(|| self.not_known(what, &[value], &[]))
    }

    /// The value of a size that decides a rank or an axis. The error names the flags that fix it.
    pub fn fixed_size(&self, size: &Size, what: &str) -> Result<i64> {
        size.fixed().ok_or_else(|| self.not_known(what, &[], std::slice::from_ref(size)))
    }

    /// Finds the inputs behind some values and sizes.
    pub(super) fn not_known(&self, what: &str, values: &[Value], sizes: &[Size]) -> Error {
        let (mut symbols, mut visited, mut constants) = (HashSet::new(), HashSet::new(), BTreeSet::new());
        let note =
            |size: &Size, symbols: &mut HashSet<u32>| size.for_each_symbol(&mut |s| _ = symbols.insert(s.id));
        sizes.iter().for_each(|size| note(size, &mut symbols));
        visited.extend(values.iter().copied());
        for (position, node) in self.nodes.iter().enumerate().rev() {
            let value = Value(position as u32);
            if visited.contains(&value)
                || matches!(&node.op, Op::Bind(symbol) if symbols.contains(&symbol.id))
            {
                visited.extend(&node.inputs);
                node.for_each_size(&mut |size| note(size, &mut symbols));
                if let Op::Input(number) = node.op
                    && self.inputs.get(number) == Some(&value)
                {
                    constants.insert(number);
                }
            }
        }
        for (id, symbol) in self.symbols.iter().flat_map(|symbols| symbols.iter().enumerate().rev()) {
            if let (SymbolSource::Derived(size), true) = (&symbol.source, symbols.contains(&(id as u32))) {
                note(size, &mut symbols);
            }
        }
        constants.extend(self.elements.iter().filter(|(_, s)| symbols.contains(&s.id)).map(|(key, _)| key.0));
        let mentioned = |size: &Size| size.as_symbol().is_some_and(|symbol| symbols.contains(&symbol.id));
        let shaped =
            |n: &usize| !constants.contains(n) && self.ty(self.inputs[*n]).shape.iter().any(mentioned);
        let name = |n: usize| self.input_names.get(n).cloned();
        let values = constants.iter().copied().filter_map(name).map(crate::Need::Values);
        let shapes = (0..self.inputs.len()).filter(shaped).filter_map(name).map(crate::Need::Shape);
        Error::NotKnown { what: what.into(), needs: values.chain(shapes).collect() }
    }

    /// `x` under `shape`, whose sizes must equal its own. `message` is as for `require_equal`.
    pub fn respell(&mut self, x: Value, shape: &[Size], message: &str) -> Result<Value> {
        let ty = Type { dtype: self.dtype(x), shape: shape.to_vec() };
        ensure!(self.rank(x) == ty.rank(), "{} is given where {ty} is needed", self.ty(x));
        for (own, wanted) in self.shape(x).iter().zip(shape) {
            self.require_equal(own, wanted, message)?;
        }
        self.try_add(Op::View(View::Respell), &[x], ty)
    }

    /// As [`respell`](Self::respell), for sizes that differ from those of `x` only where it is empty.
    /// A run fails with `message` unless `shape` is then empty too.
    pub fn respell_unless_empty(&mut self, x: Value, shape: &[Size], message: &str) -> Result<Value> {
        check_limits(shape)?;
        let ty = Type { dtype: self.dtype(x), shape: shape.to_vec() };
        self.require_equal(self.ty(x).elements(), ty.elements(), message)?;
        self.try_add(Op::View(View::Respell), &[x], ty)
    }
}
