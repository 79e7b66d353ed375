//! Loads and stores, as whole and aligned ones.

use precast_kernel::{Access, Array, ArrayDecl, Builder, Expression, Kernel, Scope, Statement, Type, Value};
use precast_tensor::{DType, Size};

use super::sizes::Sizes;
use super::values::{Pieces, bitcast, cut, regroup, stored};
use crate::gpu::layout::{alignment, bytes};

/// The arrays of a legal kernel.
pub struct Arrays(Vec<Legal>);

/// An array, and where the original's element `n` is in it: at `start + n * scale`.
struct Legal {
    declaration: ArrayDecl,
    start: Size,
    scale: usize,
}

impl Arrays {
    /// Declares each array of `kernel` with elements no wider than any lane that is moved to or
    /// from it, so that every lane has an address.
    pub fn declare(b: &mut Builder, kernel: &Kernel) -> Self {
        let mut units: Vec<DType> = kernel.arrays.iter().map(|array| unit(array.dtype)).collect();
        narrow_units(kernel, &kernel.body, &mut units);
        let declare = |(array, dtype): (&ArrayDecl, DType)| {
            // The builder only needs to know which loads it may move.
            b.global(dtype, !matches!(array.scope, Scope::Global { written: false, .. }));
            let scale = array.dtype.bytes() / dtype.bytes();
            let (scope, start) = match &array.scope {
                Scope::Local(offset) => (Scope::Local(0.into()), offset.floor_div(dtype.bytes())),
                Scope::Shared(count) => (Scope::Shared(count.max(&1) * scale), 0.into()),
                Scope::Private(count) => (Scope::Private(count.max(&1) * scale), 0.into()),
                other => (other.clone(), 0.into()),
            };
            Legal { declaration: ArrayDecl { dtype, scope, ..*array }, start, scale }
        };
        Self(kernel.arrays.iter().zip(units).map(declare).collect())
    }

    pub fn into_declarations(self) -> Vec<ArrayDecl> {
        self.0.into_iter().map(|array| array.declaration).collect()
    }

    /// Where `access` starts.
    pub fn place<'a>(&'a self, sizes: &'a mut Sizes, access: &'a Access) -> Place<'a> {
        let Legal { declaration, start, scale } = &self.0[access.array.0 as usize];
        let offset = &access.offset * *scale + start;
        Place { sizes, array: access.array, declaration, offset, count: access.count.as_ref() }
    }
}

/// An integer as wide as `dtype`, unless that is `f32`: a device may have no other float.
fn unit(dtype: DType) -> DType {
    match dtype {
        DType::F32 => dtype,
        _ if dtype.is_integer() => dtype.arithmetic(),
        _ => [DType::U8, DType::U16, DType::U32, DType::U64][dtype.bytes().ilog2() as usize],
    }
}

fn narrow_units(kernel: &Kernel, block: &[Statement], units: &mut [DType]) {
    for statement in block {
        match statement {
            Statement::Let(value, Expression::Load(access)) | Statement::Store(access, value) => {
                let (lane, so_far) =
                    (kernel.values[value.0 as usize].dtype, &mut units[access.array.0 as usize]);
                if lane.bytes() < so_far.bytes() {
                    *so_far = unit(lane);
                }
            }
            Statement::For(_, body) | Statement::Routine(body) => narrow_units(kernel, body, units),
            Statement::If(_, then, otherwise) => {
                narrow_units(kernel, then, units);
                narrow_units(kernel, otherwise, units);
            }
            _ => {}
        }
    }
}

/// Where an access starts, and how many of its lanes exist.
pub struct Place<'a> {
    sizes: &'a mut Sizes,
    array: Array,
    declaration: &'a ArrayDecl,
    offset: Size,
    count: Option<&'a Size>,
}

impl Place<'_> {
    pub fn start(self, b: &mut Builder) -> Access {
        Access { array: self.array, offset: self.sizes.address(b, &self.offset), count: None }
    }

    pub fn load(mut self, b: &mut Builder, ty: Type) -> Pieces {
        let Some(is_whole) = self.is_whole(b, ty) else { return self.load_whole(b, ty, 0) };
        let (scalar, (piece, count)) = (Type::scalar(ty.dtype), cut(ty));
        let zero = b.constant(piece, 0);
        let results: Vec<_> = (0..count).map(|_| b.variable(zero)).collect();
        b.branch(is_whole, |b, is_whole| {
            let pieces = if is_whole {
                self.load_whole(b, ty, 0)
            } else {
                let zero = b.constant(scalar, 0);
                let lanes: Vec<_> = (0..ty.lanes).map(|_| b.variable(zero)).collect();
                self.each_lane(b, ty, |place, b, lane| {
                    let element = place.load_whole(b, scalar, lane)[0];
                    b.assign(lanes[lane], element);
                });
                let lanes: Pieces = lanes.into_iter().map(|lane| b.read(lane)).collect();
                regroup(b, &lanes, piece.lanes)
            };
            results.iter().zip(pieces).for_each(|(&result, piece)| b.assign(result, piece));
        });
        results.into_iter().map(|result| b.read(result)).collect()
    }

    pub fn store(mut self, b: &mut Builder, pieces: &[Value]) {
        let piece = b.ty(pieces[0]);
        let ty = Type::vector(piece.dtype, piece.lanes * pieces.len());
        let Some(is_whole) = self.is_whole(b, ty) else { return self.store_whole(b, ty, pieces, 0) };
        b.branch(is_whole, |b, is_whole| match is_whole {
            true => self.store_whole(b, ty, pieces, 0),
            false => self.each_lane(b, ty, |place, b, lane| {
                let element = b.extract(pieces[lane / piece.lanes], lane % piece.lanes);
                place.store_whole(b, Type::scalar(ty.dtype), &[element], lane);
            }),
        });
    }

    /// Whether all lanes exist, unless they always do.
    fn is_whole(&mut self, b: &mut Builder, ty: Type) -> Option<Value> {
        let count = self.count.filter(|count| !count.is(ty.lanes as i64))?;
        Some(self.sizes.exceeds(b, count, ty.lanes - 1))
    }

    /// Runs `body` for each lane that exists, of an access that is not whole.
    fn each_lane(&mut self, b: &mut Builder, ty: Type, mut body: impl FnMut(&mut Self, &mut Builder, usize)) {
        let count = self.count.expect("only an access with a count is partial");
        for lane in 0..ty.lanes - 1 {
            let exists = self.sizes.exceeds(b, count, lane);
            b.when(exists, |b| body(self, b, lane));
        }
    }

    fn load_whole(&mut self, b: &mut Builder, ty: Type, lane: usize) -> Pieces {
        let (moved, offsets) = self.moves(b, ty, lane);
        let pieces: Pieces = offsets.into_iter().map(|at| b.load(cut(moved).0, self.array, at)).collect();
        bitcast(b, &pieces, ty)
    }

    fn store_whole(&mut self, b: &mut Builder, ty: Type, pieces: &[Value], lane: usize) {
        let (moved, offsets) = self.moves(b, ty, lane);
        for (at, piece) in offsets.into_iter().zip(bitcast(b, pieces, moved)) {
            b.store(self.array, at, piece);
        }
    }

    /// The type in which a value is moved that starts `lane` lanes on, and the address of each piece.
    fn moves(&mut self, b: &mut Builder, ty: Type, lane: usize) -> (Type, Vec<Size>) {
        let unit = self.declaration.dtype;
        let first = self.sizes.address(b, &(&self.offset + lane * ty.dtype.bytes() / unit.bytes()));
        let moved = match alignment(self.declaration, &first) >= ty.dtype.bytes() {
            true => ty.of(stored(ty.dtype)),
            false => Type::vector(unit, bytes(ty) / unit.bytes()),
        };
        let (piece, count) = cut(moved);
        (moved, (0..count).map(|n| &first + n * bytes(piece) / unit.bytes()).collect())
    }
}
