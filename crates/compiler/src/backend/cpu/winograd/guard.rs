//! Finds the patches that Winograd's method would spoil, and computes those by the definition.
//!
//! The method adds up all the inputs of a patch and takes them apart again, so each output errs in
//! proportion to the greatest of them, even one that its own window does not hold. That is harmless
//! where they are of like size. Beside a no-data marker, a NaN or an infinity it is not.

use precast_kernel::{Array, Builder, Type, Value, Variable, maths};
use precast_tensor::{DType, Size};

use super::Winograd;
use super::planes::image;
use crate::backend::cpu::tile::Sums;
use crate::codegen::summation::{Blocks, PRODUCT_BLOCK};
use crate::codegen::{Frame, Lanes, Memory};
use crate::schedule::panels::{Corner, Panels};

/// How many times the energy of its faintest central pixel the pixels of a patch may have on average.
/// Errors are then about six times those of an even patch. The activations of trained networks
/// seldom pass a quarter of it.
const WIDEST_SPREAD: usize = 32;

/// Sums of the squares of a patch's inputs, by the importance of their channels. Squares keep NaN,
/// and they overflow well before the transforms could.
pub struct Energies {
    /// The mean importance of each of so many channels, and then the least.
    importance: Array,
    channels: usize,
    pixels: usize,
    whole: Variable,
    /// Those of the four central pixels. The window of every output holds one of them.
    centres: [Variable; 4],
}

impl Energies {
    /// Starts on a patch of so many `pixels` and `channels`.
    pub fn new(
        b: &mut Builder,
        frame: &mut Frame,
        importance: &Memory,
        ty: Type,
        [pixels, channels]: [usize; 2],
    ) -> Self {
        let (importance, zero) = (frame.bind(b, importance, DType::F32, false), b.constant(ty, 0));
        Self {
            importance,
            channels,
            pixels,
            whole: b.variable(zero),
            centres: [zero; 4].map(|zero| b.variable(zero)),
        }
    }

    /// Adds some channels, given the number of the first, of a row of the patch.
    pub fn add_row(&self, b: &mut Builder, (first, lanes): (&Size, &Lanes), row: &[Value]) {
        self.add(b, (self.whole, first.clone()), lanes, row);
    }

    /// Adds some channels of the central pixels.
    pub fn add_centres(&self, b: &mut Builder, (first, lanes): (&Size, &Lanes), pixels: [Value; 4]) {
        self.centres
            .iter()
            .zip(pixels)
            .for_each(|(&energy, pixel)| self.add(b, (energy, first + self.channels), lanes, &[pixel]));
    }

    fn add(&self, b: &mut Builder, (energy, start): (Variable, Size), lanes: &Lanes, pixels: &[Value]) {
        let first = b.mul(pixels[0], pixels[0]);
        let squares = pixels[1..].iter().fold(first, |sum, &pixel| b.mul_add(pixel, pixel, sum));
        let importance = b.load_some(b.ty(squares), lanes.access(self.importance, start));
        // The unused lanes of an input that is computed may hold anything.
        let zero = b.constant(b.ty(squares), 0);
        let squares = lanes.or_else(b, squares, zero);
        b.update(energy, |b, so_far| b.mul_add(squares, importance, so_far));
    }

    /// Whether the method suits the patch, as a `bool` scalar.
    pub fn is_even(&self, b: &mut Builder) -> Value {
        let whole = b.read(self.whole);
        let outweighs = |centre| {
            let centre = b.read(centre);
            // An infinity on both sides gives NaN here, where a comparison would let it pass.
            let excess = b.mul_add(centre, -((WIDEST_SPREAD * self.pixels) as f64), whole);
            let excess = maths::fold_lanes(b, excess, |b, x, y| b.add(x, y));
            b.less_or_equal(excess, 0.0)
        };
        let [first, others @ ..] = self.centres.map(outweighs);
        others.into_iter().fold(first, |all, one| b.and(all, one))
    }
}

impl Winograd<'_> {
    /// Stores in `outputs` one vector of channels, from `column`, of the patch at `origin`, as the
    /// direct method gives it. It takes two rows at a time.
    pub(super) fn convolve(
        &self,
        b: &mut Builder,
        frame: &mut Frame,
        panels: Panels,
        ([item, top, left], column): (&[Size; 3], &Size),
        outputs: Array,
    ) {
        let (side, ty) = (self.patch.outputs(), self.ty());
        let [height, breadth, channels] = image(self.context.graph, self.input);
        let mut add_tap = |b: &mut Builder, sums: &Sums, blocks: &Blocks, first_row: &Size, tap: Size| {
            let held = |b: &mut Builder, at: Size, size: &Size| b.index(at.lesser(size - 1), size);
            let rows = [0, 1].map(|y| held(b, first_row + tap.floor_div(3) + y, height));
            let columns: Vec<_> = (0..side).map(|x| held(b, left + tap.modulo(3) + x, breadth)).collect();
            let matrices = (0..9).map(|n| tap.equal_to(n) * self.patch.matrix_of_tap(n));
            let matrix = b.index(matrices.sum(), self.patch.matrices(self.product));
            blocks.repeat(b, self.steps, 1, |b, step| {
                let input = |b: &mut Builder, n: usize| {
                    self.product.join(b, &step, &self.inputs.into(), |b, input| {
                        let at = [rows[n / side].clone(), columns[n % side].clone(), input.modulo(channels)];
                        frame.element(
                            b,
                            self.input,
                            &self.planes.input_index(item, &input.floor_div(channels), at),
                            None,
                        )
                    })
                };
                let at =
                    Corner { matrix: 0.into(), step: &matrix * self.steps + &step, column: column.clone() };
                sums.step(b, self.product, input, |b, _| panels.load(b, &at, ty.lanes));
            });
        };
        b.routine(|b| {
            b.repeat(side / 2, |b, pair| {
                let (sums, first_row) = (Sums::new(b, ty, 2 * side, 1), top + &pair * 2);
                sums.in_blocks(b, (&(9 * self.steps).into(), PRODUCT_BLOCK), |b, blocks| {
                    blocks.repeat(b, 9, self.steps, |b, tap| add_tap(b, &sums, blocks, &first_row, tap));
                });
                sums.store(b, outputs, &(pair * (2 * side * ty.lanes)), ty.lanes);
            });
        });
    }
}
