//! Runs a whole program in the harness, one step at a time.

use bytes::Bytes;
use precast_artifact::{Bound, BufferKind, Place, Program, SEED_BYTES, Step, SymbolSource};
use precast_tensor::{Size, Tensor};

use crate::{Call, Harness};

/// The threads that grids are cut for: enough to cut blocks, and no power of two.
const THREADS: i64 = 11;

struct Run<'a> {
    harness: &'a mut Harness,
    program: &'a Program,
    symbols: Vec<i64>,
}

impl Harness {
    /// The outputs of `program`, whose kernels are in this harness's library.
    pub fn run(&mut self, program: &Program, constants: &[Bytes], inputs: &[Tensor]) -> Vec<Tensor> {
        let mut run = Run { harness: self, program, symbols: symbols(program, inputs) };
        for (n, buffer) in program.buffers.iter().enumerate() {
            run.reserve(n);
            if let BufferKind::Constant(constant) | BufferKind::State(constant) = buffer.kind {
                run.harness.write(n, 0, &constants[constant]);
            } else if buffer.kind == BufferKind::Seed {
                run.harness.write(n, 0, &[0; SEED_BYTES]);
            }
        }
        for (port, input) in program.inputs.iter().zip(inputs) {
            run.harness.write(port.buffer.0 as usize, 0, input.bytes());
        }
        run.steps(&program.steps);
        let outputs = program.outputs.iter().map(|port| {
            let shape: Vec<_> = port.shape.iter().map(|size| run.length(size)).collect();
            let bytes = shape.iter().product::<usize>() * port.dtype.bytes();
            Tensor::from_bytes(port.dtype, shape, run.harness.read(port.buffer.0 as usize, 0, bytes).into())
                .unwrap()
        });
        outputs.collect()
    }
}

/// The values that the inputs give to symbols. The others start as 0, but for the threads.
fn symbols(program: &Program, inputs: &[Tensor]) -> Vec<i64> {
    let from_element = |source: &SymbolSource| {
        let &SymbolSource::Element { input, element } = source else {
            return if *source == SymbolSource::Threads { THREADS } else { 0 };
        };
        let (dtype, bytes) = (inputs[input].dtype(), inputs[input].bytes());
        let bytes = &bytes[element * dtype.bytes()..][..dtype.bytes()];
        let sign = -i64::from(dtype.is_signed() && bytes[bytes.len() - 1] >= 0x80);
        bytes.iter().rfold(sign, |value, &byte| value << 8 | i64::from(byte))
    };
    let mut symbols: Vec<_> = program.symbols.iter().map(|symbol| from_element(&symbol.source)).collect();
    for (port, input) in program.inputs.iter().zip(inputs) {
        for (size, &value) in port.shape.iter().zip(input.shape()) {
            if let Some(symbol) = size.as_symbol() {
                symbols[symbol.id as usize] = value as i64;
            }
        }
    }
    symbols
}

impl Run<'_> {
    fn value(&self, size: &Size) -> i64 {
        size.evaluate(&self.symbols).unwrap()
    }

    fn length(&self, size: &Size) -> usize {
        size.evaluate(&self.symbols).unwrap_or(0).max(0) as usize
    }

    fn reserve(&mut self, buffer: usize) {
        self.harness.allocate(buffer, self.length(&self.program.buffers[buffer].bytes));
    }

    fn write(&mut self, to: &Place, data: &[u8]) {
        self.harness.write(to.buffer.0 as usize, self.length(&to.offset), data);
    }

    fn steps(&mut self, steps: &[Step]) {
        steps.iter().for_each(|step| self.step(step));
    }

    fn step(&mut self, step: &Step) {
        match step {
            Step::Dispatch(dispatch) => {
                let call = Call {
                    entry_point: &self.program.entry_points[dispatch.entry_point],
                    bindings: &dispatch.bindings.iter().map(|buffer| buffer.0 as usize).collect::<Vec<_>>(),
                    scalars: &dispatch.scalars.iter().map(|size| self.value(size)).collect::<Vec<_>>(),
                    grid: dispatch.grid.each_ref().map(|size| self.value(size)),
                    scratch_bytes: self.length(&dispatch.scratch_bytes),
                };
                assert!(!self.harness.dispatch(&call), "{} met a bad index", call.entry_point);
            }
            Step::Copy { from, to, bytes } => {
                let data =
                    self.harness.read(from.buffer.0 as usize, self.length(&from.offset), self.length(bytes));
                self.write(to, &data);
            }
            Step::Fill { to, bytes, value } => self.write(to, &vec![*value; self.length(bytes)]),
            Step::Reserve(buffer) => self.reserve(buffer.0 as usize),
            Step::Bind { symbol, value } => {
                self.symbols[*symbol as usize] = match value {
                    Bound::Size(size) => self.value(size),
                    Bound::Read(buffer) => {
                        i64::from_le_bytes(self.harness.read(buffer.0 as usize, 0, 8).try_into().unwrap())
                    }
                };
            }
            Step::Check(check) => {
                assert_eq!(self.value(&check.left), self.value(&check.right), "{}", check.message)
            }
            Step::If { condition, then, otherwise } => {
                self.steps(if self.value(condition) != 0 { then } else { otherwise })
            }
            Step::Loop { condition, body } => {
                while self.value(condition) != 0 {
                    self.steps(body);
                }
            }
        }
    }
}
