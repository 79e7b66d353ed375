//! One axis of an index space, seen a vector at a time.

use precast_kernel::{Access, Array, Builder, Type, Value};
use precast_tensor::{DType, Size, Symbol};

use crate::index::Unknowns;

/// Consecutive positions along one axis, one in each lane.
#[derive(Clone, Debug)]
pub struct Lanes {
    /// Stands in indices for each lane's own position.
    position: Symbol,
    /// Stands for the lane's number, for when it matters that the first position is aligned.
    lane: Symbol,
    /// The first lane's position.
    pub first: Size,
    /// How many lanes the vector has.
    pub width: usize,
    /// How many of them are used, if not all.
    pub count: Option<Size>,
}

impl Lanes {
    /// `width` lanes from position `first` of an axis of size `extent`, all of which exist.
    pub fn new(b: &mut Builder, extent: &Size, first: Size, width: usize) -> Self {
        Self { position: b.placeholder(extent), lane: b.placeholder(width), first, width, count: None }
    }

    /// Any of the vectors that cover an axis, for asking how it would be read. It is of no kernel.
    pub fn any(unknowns: &mut Unknowns, extent: &Size, width: usize) -> Self {
        let first = unknowns.coordinate(&extent.ceil_div(width)) * width;
        Self { position: unknowns.symbol(extent), lane: unknowns.symbol(width), first, width, count: None }
    }

    /// As [`new`](Self::new), but leaving out the lanes past the end. The first one must exist.
    pub fn clipped(b: &mut Builder, extent: &Size, first: Size, width: usize) -> Self {
        let is_whole = extent.modulo(width).is(0) && first.modulo(width).is(0);
        let count = (extent - &first).lesser(width);
        let count = (!is_whole && !count.is(width as i64)).then_some(count);
        Self { count, ..Self::new(b, extent, first, width) }
    }

    /// Calls `body` for the vectors that cover `length` positions from `start`, a multiple of `width`.
    pub fn sweep(
        b: &mut Builder,
        extent: &Size,
        (start, length): (&Size, &Size),
        width: usize,
        mut body: impl FnMut(&mut Builder, &Lanes),
    ) {
        b.repeat(length.floor_div(width), |b, vector| {
            let lanes = Self::new(b, extent, vector * width + start, width);
            body(b, &lanes);
        });
        Self::rest(b, extent, (start, length), width, body);
    }

    /// Calls `body` for the part of a vector that ends such a [`sweep`](Self::sweep), if there is one.
    pub fn rest(
        b: &mut Builder,
        extent: &Size,
        (start, length): (&Size, &Size),
        width: usize,
        body: impl FnOnce(&mut Builder, &Lanes),
    ) {
        let (first, rest) = (length.floor_div(width) * width + start, length.modulo(width));
        let is_ragged = b.size_less(0, &rest);
        b.when(is_ragged, |b| {
            let lanes = Self { count: Some(rest), ..Self::new(b, extent, first, width) };
            body(b, &lanes);
        });
    }

    /// Each lane's position, to be used as a coordinate.
    pub fn position(&self) -> Size {
        if self.width == 1 { self.first.clone() } else { Size::from(&self.position) }
    }

    /// How many lanes are used.
    pub fn used(&self) -> Size {
        self.count.clone().unwrap_or_else(|| self.width.into())
    }

    /// Whether some coordinate of `index` is spelt with the lanes' positions.
    pub fn varies(&self, index: &[Size]) -> bool {
        index.iter().any(|coordinate| coordinate.mentions(&self.position))
    }

    /// `size` in one lane.
    pub fn at(&self, size: &Size, lane: &Size) -> Size {
        size.with(&self.position, &(&self.first + lane))
    }

    /// `size` in the first lane, and its step from lane to lane, if that is even.
    pub fn linear(&self, size: &Size) -> Option<(Size, Size)> {
        match size.linear_in(&self.position) {
            Some((base, step)) => Some((base + &step * &self.first, step)),
            None => self.at(size, &Size::from(&self.lane)).linear_in(&self.lane),
        }
    }

    /// The used lanes, at `offset` of an array.
    pub fn access(&self, array: Array, offset: Size) -> Access {
        Access { array, offset, count: self.count.clone() }
    }

    /// `value` in the used lanes and `filler` in the others.
    pub fn or_else(&self, b: &mut Builder, value: Value, filler: Value) -> Value {
        let Some(count) = &self.count else { return value };
        let (numbers, count) = (b.lane_numbers(Type::vector(DType::I32, self.width)), b.size(count));
        let count = b.convert(count, DType::I32);
        let is_used = b.less(numbers, count);
        b.select(is_used, value, filler)
    }
}
