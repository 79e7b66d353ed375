//! The text form of a kernel.

use std::fmt::{self, Display, Write};

use precast_tensor::{DType, Range, Symbol};

use crate::collective::{Collective, Transfer};
use crate::vtcm::Vtcm;
use crate::{Access, Expression, Kernel, Scope, Statement, Type, Value};

impl Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.lanes == 1 { write!(f, "{}", self.dtype) } else { write!(f, "{}x{}", self.dtype, self.lanes) }
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

impl Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kernel {}", self.name)?;
        Printer { kernel: self }.kernel(f)
    }
}

impl Kernel {
    /// A text that two kernels share if they differ only in their names.
    pub fn fingerprint(&self) -> String {
        let mut text = String::new();
        Printer { kernel: self }.kernel(&mut text).expect("writing to a string cannot fail");
        text
    }
}

struct Printer<'a> {
    kernel: &'a Kernel,
}

impl Printer<'_> {
    fn kernel(&self, out: &mut impl Write) -> fmt::Result {
        let kernel = self.kernel;
        let scalars: Vec<_> = kernel.scalars.iter().map(Symbol::to_string).collect();
        let grid = kernel.workgroup.each_ref().map(bounded);
        writeln!(out, "({}) for {}", scalars.join(", "), grid.join(", "))?;
        if !kernel.items.is_empty() {
            let items: Vec<_> = kernel.items.iter().map(bounded).collect();
            writeln!(out, "  work-items {}", items.join(", "))?;
        }
        for (n, array) in kernel.arrays.iter().enumerate() {
            let scope = match &array.scope {
                Scope::Global { binding, written: false } if array.alignment > array.dtype.bytes() => {
                    format!("read from binding {binding}, aligned to {}", array.alignment)
                }
                Scope::Global { binding, written: false } => format!("read from binding {binding}"),
                Scope::Global { binding, written: true } => format!("written to binding {binding}"),
                Scope::Local(offset) => format!("in scratch at {offset}"),
                Scope::Shared(count) => format!("shared, {count} long"),
                Scope::Private(count) => format!("private, {count} long"),
                Scope::Vtcm => "in VTCM".into(),
            };
            writeln!(out, "  a{n}: {} {scope}", array.dtype)?;
        }
        self.block(out, &kernel.body, 1)
    }

    fn block(&self, out: &mut impl Write, block: &[Statement], depth: usize) -> fmt::Result {
        let indent = "  ".repeat(depth);
        for statement in block {
            writeln!(out, "{indent}{}", self.statement(statement))?;
            if let Some(body) = statement.blocks().next() {
                self.block(out, body, depth + 1)?;
            }
            if let Statement::If(_, _, otherwise) = statement
                && !otherwise.is_empty()
            {
                writeln!(out, "{indent}else")?;
                self.block(out, otherwise, depth + 1)?;
            }
        }
        Ok(())
    }

    fn statement(&self, statement: &Statement) -> String {
        match statement {
            Statement::Let(value, expression) => {
                let ty = self.kernel.values[value.0 as usize];
                format!("{value}: {ty} = {}", self.expression(expression, ty))
            }
            Statement::Index(index, value) => format!("index {} = {value}", bounded(index)),
            Statement::IndexFrom(index, value) => format!("index {} = {value}", bounded(index)),
            Statement::Declare(variable, value) => format!("variable r{} = {value}", variable.0),
            Statement::Assign(variable, value) => format!("r{} = {value}", variable.0),
            Statement::Store(access, value) => format!("{} = {value}", place(access)),
            Statement::Prefetch(array, at, cache) => {
                format!("prefetch a{}[{at}] to {cache:?}", array.0)
            }
            Statement::Fault => "fault".into(),
            Statement::Barrier => "barrier".into(),
            Statement::Transfer(Transfer::Start { to, from, bytes, exists }) => {
                format!("start to copy {bytes} bytes from {} to {} if {exists}", place(from), place(to))
            }
            Statement::Transfer(Transfer::Commit) => "commit copies".into(),
            Statement::Transfer(Transfer::Await(pending)) => format!("await all copies but {pending}"),
            Statement::Overlap(overlap) => format!("{overlap:?}"),
            Statement::Routine(_) => "routine".into(),
            Statement::For(index, _) => format!("for {}", bounded(index)),
            Statement::If(condition, ..) => format!("if {condition}"),
            Statement::Vtcm(Vtcm::Scoped(array, elements, _)) => {
                format!("with a{}, {elements} long", array.0)
            }
            Statement::Vtcm(Vtcm::Aligned(bytes, _)) => format!("aligned to {bytes}"),
            Statement::Vtcm(Vtcm::Allocate { array, bytes, alignment }) => {
                format!("allocate a{}: {bytes} bytes, aligned to {alignment}", array.0)
            }
            Statement::Vtcm(Vtcm::UnlessAllocated(array, _)) => format!("fail if a{} is null", array.0),
            Statement::Vtcm(Vtcm::Free(array)) => format!("free a{}", array.0),
        }
    }

    fn expression(&self, expression: &Expression, ty: Type) -> String {
        let name = match expression {
            Expression::Constant(bits) => return constant(*bits, ty.dtype),
            Expression::Size(size) => return size.to_string(),
            Expression::Read(variable) => return format!("r{}", variable.0),
            Expression::Load(access) => return place(access),
            Expression::Extract(vector, lane) => return format!("{vector}[{lane}]"),
            Expression::Shuffle(a, b, lanes) => return format!("Shuffle({a}, {b}, {lanes:?})"),
            Expression::Collective(Collective::Exchange(x, bit)) => return format!("Exchange({x}, {bit})"),
            Expression::Collective(Collective::LoadMatrices { row, transposes }) => {
                return format!(
                    "LoadMatrices({}{})",
                    place(row),
                    if *transposes { ", transposed" } else { "" }
                );
            }
            Expression::Collective(Collective::Multiply(factors, _)) => format!("Multiply{factors:?}"),
            Expression::LaneNumbers => "LaneNumbers".into(),
            Expression::Splat(_) => "Splat".into(),
            Expression::Unary(op, _) => format!("{op:?}"),
            Expression::Binary(op, ..) => format!("{op:?}"),
            Expression::Compare(op, ..) => format!("{op:?}"),
            Expression::Select(..) => "Select".into(),
            Expression::MulAdd(..) => "MulAdd".into(),
            Expression::Convert(_) => "Convert".into(),
            Expression::Bitcast(_) => "Bitcast".into(),
            Expression::Target(op, _) => format!("{op:?}"),
        };
        let operands: Vec<_> = expression.operands().iter().map(Value::to_string).collect();
        format!("{name}({})", operands.join(", "))
    }
}

fn place(access: &Access) -> String {
    let count = access.count.as_ref().map(|count| format!("; {count}")).unwrap_or_default();
    format!("a{}[{}{count}]", access.array.0, access.offset)
}

fn bounded(index: &Symbol) -> String {
    match &index.range {
        Range::Below(end) => format!("{index} < {end}"),
        _ => index.to_string(),
    }
}

fn constant(bits: u64, dtype: DType) -> String {
    let (single, double, unused) =
        (f32::from_bits(bits as u32), f64::from_bits(bits), 64 - 8 * dtype.bytes());
    match dtype {
        DType::F32 if !single.is_nan() => format!("{single:?}"),
        DType::F64 if !double.is_nan() => format!("{double:?}"),
        _ if dtype.is_float() => format!("NaN({bits:#x})"),
        _ if dtype.is_signed() => ((bits << unused) as i64 >> unused).to_string(),
        _ => bits.to_string(),
    }
}
