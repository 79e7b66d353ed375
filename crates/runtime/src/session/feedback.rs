//! Feeds outputs back to inputs with no copy: by swapping two buffers, or by growing one in place.

use precast_artifact::{Growth, Port, Program};
use precast_device::{Buffer, Scope};
use precast_tensor::{MAX_EXTENT, Tensor};

use super::inputs::dense_bytes;
use super::writable::{Elements, WritableTensor};
use super::{InputPort, Result, Session, Sizes, reserve};
use crate::RunError;
use crate::executable::Executable;

/// How a value lies in memory that has space for it to grow.
#[derive(Clone, Copy)]
struct InPlace {
    axis: usize,
    /// The size that the axis is laid out with.
    capacity: usize,
}

/// An output that is the next run's input.
pub(super) struct Feed {
    input: usize,
    output: usize,
    in_place: Option<InPlace>,
    memory: Buffer,
    /// The shape of the value in `memory`, if `is_held`.
    shape: Vec<usize>,
    is_held: bool,
    /// Whether this run starts from that value, and not from one that the caller gave.
    is_used: bool,
}

impl InPlace {
    fn new(growth: &Growth, capacity: usize) -> Self {
        Self { axis: growth.axis, capacity }
    }

    /// A value of this shape as a count of rows, each row's length, and the distance between rows.
    fn rows(&self, port: &Port, shape: &[usize]) -> (usize, usize, usize) {
        let product =
            |sizes: &[usize]| sizes.iter().fold(1, |product: usize, &size| product.saturating_mul(size));
        let step = product(&shape[self.axis + 1..]).saturating_mul(port.dtype.bytes());
        (
            product(&shape[..self.axis]),
            step.saturating_mul(shape[self.axis]),
            step.saturating_mul(self.capacity),
        )
    }
}

impl Feed {
    fn new((output, input): (usize, usize), in_place: Option<InPlace>) -> Self {
        let (memory, shape) = Default::default();
        Self { input, output, in_place, memory, shape, is_held: false, is_used: false }
    }

    pub fn forget(&mut self) {
        self.is_held = false;
    }

    /// Gives the input the value that is held, unless the caller has given it one.
    pub fn offer(&mut self, inputs: &mut [InputPort]) {
        self.is_used = self.is_held && inputs[self.input].data.is_none();
        if self.is_used {
            inputs[self.input].set(&self.shape, &self.memory);
        }
    }

    pub fn bind_capacity(&self, executable: &Executable, symbols: &mut [i64]) -> Result {
        let Some(InPlace { axis, capacity }) = self.in_place else { return Ok(()) };
        let is_own =
            |growth: &&Growth| (growth.input, growth.output, growth.axis) == (self.input, self.output, axis);
        let Some(growth) = executable.program.growths.iter().find(is_own) else {
            let name = &executable.program.outputs[self.output].name;
            return Err(RunError::Size(format!(
                "output {name:?} cannot grow in place with inputs of these shapes; feed it back with no capacity"
            )));
        };
        symbols[growth.capacity as usize] = capacity as i64;
        Ok(())
    }

    /// Gives both buffers of a pair that grows in place their length at full capacity.
    pub fn widen_lengths(&self, executable: &Executable, sizes: &mut Sizes) -> Result {
        let Some(in_place) = self.in_place else { return Ok(()) };
        let (input, output) =
            (&executable.program.inputs[self.input], &executable.program.outputs[self.output]);
        let mut bytes = input.dtype.bytes();
        for (axis, (before, after)) in input.shape.iter().zip(&output.shape).enumerate() {
            let length = |size| sizes.length(executable, size, || format!("output {:?}", output.name));
            let (before, after) = (length(before)?, length(after)?);
            let limit = if axis == in_place.axis { in_place.capacity } else { before };
            if before.max(after) > limit {
                return Err(RunError::Argument(format!(
                    "output {:?} would reach a size of {} on axis {axis}, over its capacity of {limit}; \
                     reset the session, or feed it back with a greater capacity",
                    output.name,
                    before.max(after),
                )));
            }
            bytes = bytes.saturating_mul(limit);
        }
        for port in [input, output] {
            sizes.lengths[port.buffer.0 as usize] = Some(bytes);
        }
        Ok(())
    }
}

/// The growth that lets a pair share its memory, if every pair with that capacity is fed back too.
fn growth_of<'a>(program: &'a Program, pair: (usize, usize), all: &[(usize, usize)]) -> Option<&'a Growth> {
    let growth = program.growths.iter().find(|growth| (growth.output, growth.input) == pair)?;
    let can_grow = |growth: &Growth| {
        let output = &program.outputs[growth.output];
        let mut sizes = output.shape.iter().chain([&program.buffers[output.buffer.0 as usize].bytes]);
        all.contains(&(growth.output, growth.input)) && !sizes.any(|size| program.is_late(size))
    };
    program.growths.iter().filter(|other| other.capacity == growth.capacity).all(can_grow).then_some(growth)
}

impl Session {
    /// The name of each input that it holds a value for, and the shape of that value.
    pub fn held_shapes(&self) -> impl Iterator<Item = (&str, &[usize])> {
        let held = self.feeds.iter().filter(|feed| feed.is_held);
        held.map(|feed| (&*self.executable.program.inputs[feed.input].name, &feed.shape[..]))
    }

    /// From now on keeps each of these `(output, input)` pairs' outputs in the session, as the next
    /// run's input. The caller gives such an input in the first run, in the first after a
    /// [reset](Self::reset), and whenever it wants to replace the value. Earlier pairs are dropped.
    ///
    /// With a `capacity`, an output that the compiler found to be its input with more appended, as a
    /// key/value cache is, grows in place up to that size along the growing axis.
    pub fn feed_back(&mut self, pairs: &[(&str, &str)], capacity: Option<usize>) -> Result {
        self.switch_to(0)?;
        self.refusals.fill_with(|| None);
        let program = &self.executable.program;
        if let Some(capacity) = capacity.filter(|capacity| !(1..=MAX_EXTENT as usize).contains(capacity)) {
            return Err(RunError::Argument(format!(
                "a capacity must be from 1 to {MAX_EXTENT}, not {capacity}"
            )));
        }
        let mut found = Vec::new();
        for (output, input) in pairs {
            let pair = self.find_pair(output, input)?;
            if found.iter().any(|&(output, input)| output == pair.0 || input == pair.1) {
                return Err(RunError::Argument(format!(
                    "output {output:?} or input {input:?} is in two pairs"
                )));
            }
            found.push(pair);
        }
        let feed = |&pair: &(usize, usize)| {
            let growth = growth_of(program, pair, &found);
            Feed::new(pair, growth.zip(capacity).map(|(growth, capacity)| InPlace::new(growth, capacity)))
        };
        self.feeds = found.iter().map(feed).collect();
        for (n, output) in self.outputs.iter_mut().enumerate() {
            output.is_fed = found.iter().any(|&(fed, _)| fed == n);
        }
        Ok(())
    }

    fn find_pair(&self, output: &str, input: &str) -> Result<(usize, usize)> {
        let executable = &*self.executable;
        let Program { inputs, outputs, .. } = &executable.program;
        [output, input].into_iter().try_for_each(|name| executable.check_plain(name))?;
        let (from, to) = (executable.find_output(output, 0)?, executable.find_input(input, 0)?);
        if outputs[from].dtype != inputs[to].dtype || outputs[from].shape.len() != inputs[to].shape.len() {
            let (output, input) = (executable.describe(&outputs[from]), executable.describe(&inputs[to]));
            return Err(RunError::Argument(format!("output {output} cannot be fed back to input {input}")));
        }
        Ok((from, to))
    }

    /// A copy of the value that the session holds of an output that is fed back.
    pub fn held(&mut self, output: &str) -> Result<Tensor> {
        self.held_writable(output).map(Tensor::from)
    }

    /// The same, while it can still be written.
    pub fn held_writable(&mut self, output: &str) -> Result<WritableTensor> {
        let n = self.executable.find_output(output, 0)?;
        let port = &self.executable.program.outputs[n];
        let Some(feed) = self.feeds.iter().find(|feed| feed.output == n && feed.is_held) else {
            return Err(RunError::Argument(format!("the session holds no value of output {output:?}")));
        };
        let bytes = dense_bytes(port.dtype, &feed.shape).expect("the value is in memory");
        let (rows, row, stride) =
            feed.in_place.map_or((1, bytes, 0), |in_place| in_place.rows(port, &feed.shape));
        let pooled = self.tensors.take(Scope::Pinned, bytes)?;
        for n in (0..rows).take_while(|_| bytes > 0) {
            self.queue.copy(&feed.memory.slice(n * stride, row), &pooled.slice(n * row, row));
        }
        self.queue.wait(&self.executable)?;
        Ok(WritableTensor::new(port.dtype, feed.shape.clone(), Elements(pooled, bytes)))
    }

    /// Fills both slots of each pair that grows in place, with the caller's value if one was given.
    pub(super) fn place_feeds(&mut self) -> Result {
        let executable = &*self.executable;
        for feed in &mut self.feeds {
            let Some(in_place) = feed.in_place else { continue };
            let (port, input) = (&executable.program.inputs[feed.input], &self.inputs[feed.input]);
            if let Some(data) = input.data.as_ref().filter(|_| !feed.is_used) {
                let (rows, row, stride) = in_place.rows(port, &input.shape);
                feed.is_held = false;
                reserve(&*executable.device, &mut feed.memory, rows.saturating_mul(stride))?;
                for n in (0..rows).take_while(|_| !data.is_empty()) {
                    self.queue.copy(&data.slice(n * row, row), &feed.memory.slice(n * stride, row));
                }
            }
            for port in [port, &executable.program.outputs[feed.output]] {
                self.slots[executable.slot(port)] = feed.memory.clone();
            }
        }
        Ok(())
    }

    /// Makes the outputs of a run that has succeeded the values that are held.
    pub(super) fn advance_feeds(&mut self) {
        for feed in &mut self.feeds {
            let output = &mut self.outputs[feed.output];
            if feed.in_place.is_none() {
                std::mem::swap(&mut feed.memory, &mut output.staging);
            }
            feed.shape.clone_from(&output.shape);
            feed.is_held = true;
        }
    }
}
