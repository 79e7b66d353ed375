//! A group whose operands lie along one axis and whose result lies along another. Vectors are
//! computed along the first, and turned in registers to be stored along the second.

use precast_graph as graph;
use precast_kernel::{Builder, Type, Value, maths};
use precast_tensor::{DType, Size};

use crate::codegen::{Context, Frame, Lanes, Launch, Storage, Survey, stores_whole};
use crate::index;
use crate::schedule::tasks::each_task;

/// Rows of up to this many elements are woven together, which takes fewer shuffles than a square.
const MOST_WOVEN: i64 = 4;

/// A value as matrices. Its operands lie down their columns, and it is stored along their rows.
pub struct Turned<'a> {
    pub context: &'a Context<'a>,
    pub value: graph::Value,
    pub root: Option<graph::Value>,
    pub destination: &'a Storage,
    /// The axis that runs down a column.
    pub down: usize,
    /// The axes that are joined to run along a row.
    pub along: &'a [usize],
}

/// The part of one matrix that a task computes.
struct Square {
    /// Its index along the other axes.
    matrix: Vec<Size>,
    rows: Lanes,
    columns: Lanes,
}

impl Turned<'_> {
    /// Whether it would handle no vector a lane at a time.
    pub fn keeps_vectors(&self) -> bool {
        let (ty, lanes) = (&self.context.graph[self.value].ty, self.context.lanes());
        let mut survey = Survey::new(Frame::new(self.context, self.root));
        let (rows, columns) = (survey.lanes(&ty.shape[self.down], lanes), survey.lanes(&self.width(), lanes));
        let square = Square { matrix: survey.index(&ty.shape), rows, columns };
        let column = survey.index(&[self.width()]).remove(0);
        let stored = self.index(&square, square.matrix[self.down].clone(), &square.columns.position());
        ty.dtype != DType::Bool
            && ty.dtype.bytes() <= 4
            && survey.reads_whole(
                self.value,
                &self.index(&square, square.rows.position(), &column),
                Some(&square.rows),
            )
            && stores_whole(self.destination, &stored, &square.columns)
    }

    pub fn write(&self) -> Launch {
        let (ty, lanes) = (&self.context.graph[self.value].ty, self.context.lanes());
        let (height, width) = (&ty.shape[self.down], self.width());
        let mut shape = ty.shape.clone();
        self.along.iter().chain([&self.down]).for_each(|&axis| shape[axis] = 1.into());

        // The longer side goes outside, so that a core keeps to the positions that it already holds.
        let sides = if height.known_at_most(&width) { [1, 0] } else { [0, 1] };
        shape.extend(index::permute(&[height.ceil_div(lanes), width.ceil_div(lanes)], &sides));
        each_task(
            self.context,
            (self.root, "transpose"),
            &shape,
            &(width.lesser(lanes) * lanes),
            |frame, b, task| {
                let mut matrix: Vec<Size> =
                    task.into_iter().zip(&shape).map(|(at, end)| b.index(at, end)).collect();
                let corner = index::permute(&matrix.split_off(ty.rank()), &sides);
                let rows = Lanes::clipped(b, height, &corner[0] * lanes, lanes);
                let square =
                    Square { matrix, rows, columns: Lanes::clipped(b, &width, &corner[1] * lanes, lanes) };
                match width.fixed().filter(|&width| width <= MOST_WOVEN && self.has_no_gaps()) {
                    Some(width) => self.weave(frame, b, &square, width as usize),
                    None => self.transpose(frame, b, &square),
                }
            },
        )
    }

    fn row_shape(&self) -> Vec<Size> {
        index::permute(&self.context.graph[self.value].ty.shape, self.along)
    }

    fn width(&self) -> Size {
        self.row_shape().iter().product()
    }

    /// Whether each row is stored straight after the one before.
    fn has_no_gaps(&self) -> bool {
        let strides = &self.destination.strides;
        strides[self.down] == self.width()
            && index::permute(strides, self.along) == index::strides(&self.row_shape())
    }

    fn index(&self, square: &Square, row: Size, column: &Size) -> Vec<Size> {
        let mut at = square.matrix.clone();
        at[self.down] = row;
        self.along
            .iter()
            .zip(index::unflatten(column, &self.row_shape()))
            .for_each(|(&axis, n)| at[axis] = n);
        at
    }

    /// The type in which elements are shuffled. Narrower lanes have few instructions for that.
    fn word(&self) -> Type {
        let dtype = maths::carrier(self.destination.dtype);
        Type::vector(if dtype.bytes() < 4 { DType::I32 } else { dtype }, self.context.lanes())
    }

    fn column(&self, frame: &mut Frame, b: &mut Builder, square: &Square, column: &Size) -> Value {
        let at = self.index(square, square.rows.position(), column);
        let element = frame.element(b, self.value, &at, Some(&square.rows));
        let word = b.convert(element, self.word().dtype);
        b.splat(word, square.rows.width)
    }

    fn transpose(&self, frame: &mut Frame, b: &mut Builder, square: &Square) {
        let (Square { rows, columns, .. }, ty) = (square, self.word());
        let staged = b.private(ty.dtype, ty.lanes * ty.lanes);
        b.repeat(columns.used(), |b, n| {
            let number = b.index(&columns.first + &n, self.width());
            let column = self.column(frame, b, square, &number);
            b.store(staged, n * ty.lanes, column);
        });
        let last = columns.used() - 1;
        let loaded: Vec<Value> =
            (0..ty.lanes).map(|n| b.load(ty, staged, last.lesser(n) * ty.lanes)).collect();
        let height = &self.context.graph[self.value].ty.shape[self.down];
        for (n, row) in maths::transpose(b, &loaded).into_iter().enumerate() {
            let exists = b.size_less(n, rows.used());
            b.when(exists, |b| {
                let at = self.index(square, b.index(&rows.first + n, height), &columns.position());
                let row = b.convert(row, maths::carrier(self.destination.dtype));
                frame.store(b, self.destination, &at, columns, row);
            });
        }
    }

    /// Stores all of `width` columns, as that many vectors end to end.
    fn weave(&self, frame: &mut Frame, b: &mut Builder, square: &Square, width: usize) {
        let (rows, lanes) = (&square.rows, square.rows.width);
        let columns: Vec<Value> = (0..width).map(|n| self.column(frame, b, square, &n.into())).collect();
        let start = self.destination.starting_at(&self.index(square, rows.first.clone(), &0.into()));
        let (run, length) = (Storage { strides: vec![1.into()], ..start }, rows.used() * width);
        for (n, woven) in maths::weave(b, &columns).into_iter().enumerate() {
            let exists = b.size_less(n * lanes, &length);
            b.when(exists, |b| {
                let lanes = Lanes::clipped(b, &length, (n * lanes).into(), lanes);
                let woven = b.convert(woven, maths::carrier(run.dtype));
                frame.store(b, &run, &[lanes.position()], &lanes, woven);
            });
        }
    }
}
