//! Rewrites a kernel in the part of the IR that SPIR-V, OpenCL C and PTX all have.
//!
//! In a legal kernel:
//! - a size is a multiple of one index plus a constant, and the rest is integer arithmetic;
//! - a vector has at most sixteen lanes;
//! - an access is whole, is aligned to one of its lanes, and is not of `bool`;
//! - a `bool` is made by comparing, and is only combined, moved and tested;
//! - there is no minimum, maximum or routine;
//! - there is no target operation, collective, transfer, overlap or prefetch that the printer lacks;
//! - every scratch array starts where the workgroup's scratch memory does.

mod memory;
mod sizes;
mod values;
mod wide;

use std::collections::HashMap;

use precast_kernel::collective::{Collective, Transfer};
use precast_kernel::{
    Access, Builder, Expression, Kernel, Statement, TargetOp, Type, Value, Variable, expand,
    expand_collectives,
};
use precast_tensor::{DType, Range, Size, Symbol};

use memory::Arrays;
use sizes::Sizes;
use values::Pieces;

/// The legal kernel that does what `kernel` does, and has the same arguments, for a printer that
/// `has` these target operations, which must work lane by lane, and `takes` these of the statements that
/// [`expand_collectives`] asks about.
pub fn legalise(
    kernel: &Kernel,
    has: impl Fn(TargetOp, Type) -> bool,
    takes: impl Fn(&Statement) -> bool,
) -> Kernel {
    let kernel = &expand(&expand_collectives(kernel, takes), has);
    let mut b = Builder::new(&kernel.workgroup.each_ref().map(|index| end(index).clone()));
    let mut sizes = Sizes::default();
    let items: Vec<Size> = kernel.workgroup_size().iter().map(|&count| b.work_items(count)).collect();
    let given = kernel.workgroup.iter().zip(b.workgroup()).chain(kernel.items.iter().zip(items));
    for (symbol, size) in given.chain(kernel.scalars.iter().map(|symbol| (symbol, symbol.into()))) {
        let value = b.size(size);
        sizes.define(&mut b, symbol, value);
    }
    let arrays = Arrays::declare(&mut b, kernel);
    let mut legaliser = Legaliser {
        kernel,
        sizes,
        arrays,
        values: HashMap::new(),
        variables: HashMap::new(),
        narrow: HashMap::new(),
    };
    legaliser.block(&mut b, &kernel.body);
    let (legal, _) = b.finish(kernel.name.clone());
    Kernel { scalars: kernel.scalars.clone(), arrays: legaliser.arrays.into_declarations(), ..legal }
}

fn end(index: &Symbol) -> &Size {
    let Range::Below(end) = &index.range else { unreachable!("a verified kernel counts with indices") };
    end
}

struct Legaliser<'a> {
    kernel: &'a Kernel,
    sizes: Sizes,
    arrays: Arrays,
    values: HashMap<Value, Pieces>,
    variables: HashMap<Variable, Vec<Variable>>,
    /// The sizes that fit an `i32`, as that.
    narrow: HashMap<Value, Value>,
}

impl Legaliser<'_> {
    fn block(&mut self, b: &mut Builder, block: &[Statement]) {
        block.iter().for_each(|statement| self.statement(b, statement));
    }

    fn statement(&mut self, b: &mut Builder, statement: &Statement) {
        match statement {
            Statement::Let(value, expression) => {
                let pieces = self.expression(b, *value, expression);
                self.values.insert(*value, pieces);
            }
            Statement::Index(index, size) => self.sizes.name(b, index, size),
            Statement::IndexFrom(index, value) => self.sizes.define(b, index, self.values[value][0]),
            Statement::Declare(variable, first) => {
                self.variables.insert(*variable, self.values[first].iter().map(|&x| b.variable(x)).collect());
            }
            Statement::Assign(variable, value) => {
                self.variables[variable]
                    .iter()
                    .zip(&self.values[value])
                    .for_each(|(&to, &x)| b.assign(to, x));
            }
            Statement::Store(access, value) => {
                self.arrays.place(&mut self.sizes, access).store(b, &self.values[value]);
            }
            Statement::Prefetch(array, offset, cache) => {
                let start = self.start(b, &Access { array: *array, offset: offset.clone(), count: None });
                b.prefetch(*array, start.offset, *cache);
            }
            Statement::Transfer(Transfer::Start { to, from, bytes, exists }) => {
                let (to, from) = (self.start(b, to), self.start(b, from));
                b.transfer(Transfer::Start { to, from, bytes: *bytes, exists: self.values[exists][0] });
            }
            Statement::Transfer(other) => b.transfer(other.clone()),
            Statement::Overlap(overlap) => b.overlap(*overlap),
            Statement::Fault => b.fault(),
            Statement::Barrier => b.barrier(),
            Statement::For(index, body) => {
                let count = self.sizes.count(b, end(index));
                b.repeat(count, |b, counter| {
                    let counter = b.size(counter);
                    self.sizes.define(b, index, counter);
                    self.block(b, body);
                });
            }
            Statement::If(condition, then, otherwise) => {
                b.branch(self.values[condition][0], |b, taken| {
                    self.block(b, if taken { then } else { otherwise });
                });
            }
            Statement::Routine(body) => self.block(b, body),
            Statement::Vtcm(_) => unreachable!("a GPU has no VTCM"),
        }
    }

    /// The legal access that starts where `access` does.
    fn start(&mut self, b: &mut Builder, access: &Access) -> Access {
        self.arrays.place(&mut self.sizes, access).start(b)
    }

    /// A size or a constant of `i64` as an `i32`, if it fits. Comparing those takes one instruction and not three.
    fn narrowed(&self, b: &mut Builder, value: Value) -> Option<Value> {
        let wide = self.values[&value][0];
        let Some(bits) = b.constant_bits(wide).filter(|_| b.ty(wide) == Type::scalar(DType::I64)) else {
            return self.narrow.get(&value).copied();
        };
        Some(b.operand(i32::try_from(bits as i64).ok()?, Type::scalar(DType::I32)))
    }

    fn expression(&mut self, b: &mut Builder, value: Value, expression: &Expression) -> Pieces {
        let ty = self.kernel.values[value.0 as usize];
        if let Expression::Compare(op, x, y) = *expression
            && let [Some(x), Some(y)] = [x, y].map(|operand| self.narrowed(b, operand))
        {
            return vec![b.compare(op, x, y)];
        }
        match expression {
            Expression::Size(size) => {
                let narrow = self.sizes.value(b, size);
                self.narrow.extend((b.ty(narrow).dtype == DType::I32).then_some((value, narrow)));
                vec![b.convert(narrow, ty.dtype)]
            }
            Expression::Read(variable) => {
                self.variables[variable].iter().map(|&piece| b.read(piece)).collect()
            }
            Expression::Load(access) => self.arrays.place(&mut self.sizes, access).load(b, ty),
            Expression::Collective(Collective::Exchange(x, bit)) => {
                self.values[x].iter().map(|&piece| b.exchange(piece, *bit)).collect()
            }
            Expression::Collective(Collective::LoadMatrices { row, transposes }) => {
                let row = self.start(b, row);
                vec![b.collective(ty, Collective::LoadMatrices { row, transposes: *transposes })]
            }
            Expression::Collective(Collective::Multiply(factors, operands)) => {
                let [sums, left, right] = operands.map(|x| self.values[&x][0]);
                vec![b.multiply(*factors, sums, left, right)]
            }
            _ => {
                let operands: Vec<&[Value]> =
                    expression.operands().iter().map(|x| &self.values[x][..]).collect();
                values::compute(b, expression, ty, &operands)
            }
        }
    }
}
