//! The loops that store an integer term at every index of a box, a vector of bytes at a time.
//!
//! The innermost axes make a line, as far as they lie end to end in every operand, so that few
//! channels still fill a vector. The channels then repeat along the line, and each vector of it has
//! one of a few phases, each with constants of its own.

use precast_kernel::Builder;
use precast_tensor::{Size, Symbol};

use super::VECTOR_BYTES;
use super::block::{Block, Pace, Tables};
use super::term::{Kind, Stream, Term};
use crate::codegen::Frame;
use crate::index;

/// Each phase has its own copy of the constants. With more than this, a line is one pixel.
const MOST_PHASES: usize = 64;

/// The axes of a box from the outermost, each as an unknown and its size. None has size 1.
pub struct Axes(pub Vec<(Symbol, Size)>);

impl Axes {
    /// The axes of `shape`, and the index that they spell.
    pub fn of(b: &mut Builder, shape: &[Size]) -> (Self, Vec<Size>) {
        let mut axes = Vec::new();
        let index = shape.iter().map(|size| match size.is(1) {
            true => 0.into(),
            false => {
                axes.push((b.placeholder(size), size.clone()));
                Size::from(&axes[axes.len() - 1].0)
            }
        });
        let index = index.collect();
        (Self(axes), index)
    }
}

/// Neighbouring axes that every stream steps through as one.
struct Run {
    size: Size,
    /// The innermost of them.
    symbol: Symbol,
}

pub struct Sweep {
    term: Term,
    destination: Stream,
    axes: Axes,
    /// The runs around the line, from the outermost.
    outer: Vec<Run>,
    /// How many elements a line has.
    pub length: Size,
    /// The line's innermost axis.
    inner: Option<Symbol>,
    /// If the line takes in pixels that some streams step over, their axis and how long each is.
    strided: Option<(Symbol, usize)>,
}

fn step(stream: &Stream, axis: &Symbol) -> Option<Size> {
    stream.address.linear_in(axis).map(|(_, step)| step)
}

/// After how many vectors the constants of `term` repeat, along a line of several pixels.
fn phases(term: &Term) -> usize {
    let period = |term: &Term| match term.kind() {
        Kind::Constant(numbers) | Kind::RoundAway(_, numbers) => numbers.period(),
        Kind::Taps(taps) => taps.iter().map(|(_, weights)| weights.period()).fold(1, usize::max),
        _ => 1,
    };
    let channels = term.members().into_iter().map(period).fold(1, usize::max);
    channels >> channels.trailing_zeros().min(VECTOR_BYTES.ilog2())
}

impl Sweep {
    /// The sweep for `term`, if each of its streams can be moved in vectors.
    pub fn plan(axes: Axes, term: Term, destination: Stream) -> Option<Self> {
        let (mut streams, mut tapped) = (vec![destination.clone()], Vec::new());
        for member in term.members() {
            match member.kind() {
                Kind::Load(stream) => streams.push(stream.clone()),
                Kind::Taps(taps) => tapped.extend(taps.iter().map(|(stream, _)| stream.clone())),
                _ => {}
            }
        }
        streams.extend(tapped.iter().cloned());
        let is_even = |stream, axis| {
            step(stream, axis).is_some_and(|step| axes.0.iter().all(|(other, _)| !step.mentions(other)))
        };
        streams.iter().all(|stream| axes.0.iter().all(|(axis, _)| is_even(stream, axis))).then_some(())?;

        let (mut runs, joins_pixels) = (Vec::<Run>::new(), phases(&term) <= MOST_PHASES);
        for (symbol, size) in axes.0.iter().rev().cloned() {
            let joins = |run: &&mut Run| {
                streams.iter().all(|stream| {
                    step(stream, &symbol) == step(stream, &run.symbol).map(|step| step * &run.size)
                })
            };
            let may_join = joins_pixels || runs.len() > 1;
            match runs.last_mut().filter(joins).filter(|_| may_join) {
                Some(run) => run.size = &run.size * size,
                None => runs.push(Run { size, symbol }),
            }
        }
        runs.reverse();
        let (inner, length) = runs.pop().map_or((None, 1.into()), |run| (Some(run.symbol), run.size));
        let mut sweep = Self { term, destination, axes, outer: runs, length, inner, strided: None };
        let is_movable = |sweep: &Self| {
            sweep.pace(&sweep.destination) == Some(Pace::Dense)
                && tapped.iter().all(|stream| sweep.pace(stream) != Some(Pace::Still))
                && streams.iter().all(|stream| sweep.pace(stream).is_some())
        };
        // Short pixels with a stride of two still share a vector: two are loaded, and dealt out.
        let cell = sweep.length.fixed().map(|cell| cell as usize);
        if let Some(cell) = cell.filter(|&cell| cell < VECTOR_BYTES && cell.is_power_of_two())
            && let Some(run) = sweep.outer.last()
        {
            sweep.strided = Some((run.symbol.clone(), cell));
            match is_movable(&sweep) {
                true => sweep.length = sweep.outer.pop()?.size * cell,
                false => sweep.strided = None,
            }
        }
        is_movable(&sweep).then_some(sweep)
    }

    /// How a stream moves along a line, if that suits vectors.
    fn pace(&self, stream: &Stream) -> Option<Pace> {
        let Some(inner) = &self.inner else { return Some(Pace::Dense) };
        let across = match &self.strided {
            Some((axis, cell)) => Some((step(stream, axis)?.fixed()?, *cell)),
            None => None,
        };
        match (step(stream, inner)?.fixed()?, across) {
            (0, None | Some((0, _))) => Some(Pace::Still),
            (1, None) => Some(Pace::Dense),
            (1, Some((step, cell))) if step == cell as i64 => Some(Pace::Dense),
            (1, Some((step, cell))) if step == 2 * cell as i64 && stream.dtype.bytes() == 1 => {
                Some(Pace::Alternate(cell))
            }
            _ => None,
        }
    }

    pub fn write(&self, frame: &mut Frame, b: &mut Builder) {
        let (whole, vectors) = (self.length.floor_div(VECTOR_BYTES), self.length.ceil_div(VECTOR_BYTES));
        let phases = phases(&self.term).min(vectors.bounds().1.max(1) as usize);
        let mut tables = Tables::new(phases);
        let sizes: Vec<Size> = self.outer.iter().map(|run| run.size.clone()).collect();
        let mut block =
            |b: &mut Builder, line: &[Size], vector: &Size, phase: &Size, count: Option<&Size>| {
                let coordinate =
                    |symbol: &Symbol| match self.outer.iter().position(|run| run.symbol == *symbol) {
                        Some(run) => Some(line[run].clone()),
                        None => self.axes.0.iter().any(|(axis, _)| axis == symbol).then(|| 0.into()),
                    };
                let locate = |stream: &Stream| {
                    (stream.address.substitute(&coordinate), self.pace(stream).expect("the plan checked it"))
                };
                Block::new(frame, &mut tables, &locate, (vector * VECTOR_BYTES, count), phase).store(
                    b,
                    &self.term,
                    &self.destination,
                );
            };

        // The longer loop goes inside, and either way the constants stay in registers through it.
        let is_line_short =
            sizes.last().is_some_and(|lines| whole.floor_div(phases).known_at_most(lines - 1));
        b.routine(|b| match is_line_short {
            true => b.repeat(&whole, |b, vector| {
                let phase = b.index(vector.modulo(phases), phases);
                index::nest(b, &sizes, &mut |b, line| block(b, line, &vector, &phase, None));
            }),
            false => b.repeat(phases, |b, phase| {
                let rounds = b.index((&whole - &phase).ceil_div(phases), &whole + 1);
                index::nest(b, &sizes, &mut |b, line| {
                    b.repeat(&rounds, |b, round| block(b, line, &(round * phases + &phase), &phase, None));
                });
            }),
        });
        let rest = self.length.modulo(VECTOR_BYTES);
        let is_ragged = b.size_less(0, &rest);
        b.when(is_ragged, |b| {
            b.routine(|b| {
                let (rest, phase) = (b.index(rest, VECTOR_BYTES), b.index(whole.modulo(phases), phases));
                index::nest(b, &sizes, &mut |b, line| block(b, line, &whole, &phase, Some(&rest)));
            });
        });
    }
}
