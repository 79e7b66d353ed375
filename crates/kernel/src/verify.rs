//! Checks that a kernel is well typed, and that it uses nothing out of its scope.

mod barriers;

use std::collections::{HashMap, HashSet};
use std::mem::{Discriminant, discriminant};

use precast_tensor::{DType, Range, Size, Symbol};

use crate::collective::{Collective, SUBGROUP, Transfer};
use crate::vtcm::Vtcm;
use crate::{Access, Array, Binary, Expression, Kernel, Scope, Statement, Type, Unary, Value, Variable};

/// A fault in a kernel, and so in the schedule that wrote it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("kernel {kernel} is malformed: {problem}")]
pub struct VerifyError {
    kernel: String,
    problem: String,
}

/// The most lanes that a vector has: the bytes in the widest register.
const MAX_LANES: usize = 128;

type Checked<T = ()> = Result<T, String>;

/// Checks all that an emitter relies on.
pub fn verify(kernel: &Kernel) -> Result<(), VerifyError> {
    let mut verifier =
        Verifier { kernel, visible: HashMap::new(), introduced: Vec::new(), routines: 0, overlaps: 0 };
    verifier.kernel().map_err(|problem| VerifyError { kernel: kernel.name.clone(), problem })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Name {
    Value(u32),
    Variable(u32),
    Symbol(u32, Discriminant<Range>),
    /// An array in VTCM.
    Array(u32),
}

impl Name {
    fn of(symbol: &Symbol) -> Self {
        Self::Symbol(symbol.id, discriminant(&symbol.range))
    }
}

struct Verifier<'a> {
    kernel: &'a Kernel,
    /// What is in scope, each with the number of routines around its definition.
    visible: HashMap<Name, usize>,
    /// What is visible, oldest first.
    introduced: Vec<Name>,
    /// How many routines are around the statement at hand.
    routines: usize,
    /// How many overlaps have been met.
    overlaps: usize,
}

fn require(holds: bool, problem: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(problem()) }
}

impl Verifier<'_> {
    fn kernel(&mut self) -> Checked {
        let Kernel { name, scalars, workgroup, items, arrays, values, variables, body } = self.kernel;
        let identifier = name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        require(identifier, || "its name is not an identifier".into())?;
        for ty in values.iter().chain(variables) {
            let valid =
                ty.dtype.arithmetic() == ty.dtype && ty.lanes.is_power_of_two() && ty.lanes <= MAX_LANES;
            require(valid, || format!("no value can have the type {ty}"))?;
        }
        scalars.iter().try_for_each(|symbol| self.introduce(Name::of(symbol)))?;
        for array in arrays {
            if let Scope::Local(offset) = &array.scope {
                self.size(offset)?;
            }
        }
        workgroup.iter().chain(items).try_for_each(|index| self.introduce_index(index))?;
        let is_fixed = |item: &Symbol| matches!(&item.range, Range::Below(end) if end.fixed() > Some(0));
        require(items.len() <= 3 && items.iter().all(is_fixed), || {
            "its work-items are not up to three axes of fixed size".into()
        })?;
        self.block(body)?;
        let is_overlap = |statement: &Statement| matches!(statement, Statement::Overlap(_));
        let overlaps: HashSet<_> = body.iter().filter(|statement| is_overlap(statement)).collect();
        require(overlaps.len() == self.overlaps, || {
            "an overlap is repeated, or in a branch or a loop".into()
        })?;
        require(barriers::are_reached_together(self.kernel), || {
            "some work-items may not reach a barrier or a collective that others wait at".into()
        })
    }

    fn introduce(&mut self, name: Name) -> Checked {
        require(self.visible.insert(name, self.routines).is_none(), || format!("{name:?} is defined twice"))?;
        self.introduced.push(name);
        Ok(())
    }

    fn introduce_index(&mut self, index: &Symbol) -> Checked {
        require(matches!(index.range, Range::Below(_)), || format!("{index} is not an index"))?;
        self.introduce(Name::of(index))
    }

    fn forget_since(&mut self, count: usize) {
        for name in self.introduced.drain(count..) {
            self.visible.remove(&name);
        }
    }

    /// Whether a value or a variable is in scope. A routine sees none from outside.
    fn is_own(&self, name: Name) -> bool {
        self.visible.get(&name) == Some(&self.routines)
    }

    fn value(&self, value: Value) -> Checked<Type> {
        require(self.is_own(Name::Value(value.0)), || format!("{value} is used out of its scope"))?;
        Ok(self.kernel.values[value.0 as usize])
    }

    fn variable(&self, Variable(n): Variable) -> Checked<Type> {
        require(self.is_own(Name::Variable(n)), || format!("r{n} is used out of its scope"))?;
        Ok(self.kernel.variables[n as usize])
    }

    fn size(&self, size: &Size) -> Checked {
        let mut stray = None;
        size.for_each_symbol(&mut |symbol| {
            if !self.visible.contains_key(&Name::of(symbol)) {
                stray = Some(format!("{symbol} is used out of its scope, in {size}"));
            }
        });
        stray.map_or(Ok(()), Err)
    }

    fn array(&self, Array(n): Array) -> Checked<&Scope> {
        let scope = &self.kernel.arrays.get(n as usize).ok_or_else(|| format!("there is no a{n}"))?.scope;
        let exists = *scope != Scope::Vtcm || self.visible.contains_key(&Name::Array(n));
        require(exists, || format!("a{n} is used where it is not allocated")).map(|()| scope)
    }

    fn allocate(&mut self, array: Array) -> Checked {
        self.introduce(Name::Array(array.0))?;
        require(*self.array(array)? == Scope::Vtcm, || format!("a{} is not in VTCM", array.0))
    }

    fn vtcm(&mut self, statement: &Vtcm) -> Checked {
        match statement {
            Vtcm::Scoped(array, _, body) => {
                let outer = self.introduced.len();
                self.allocate(*array).and_then(|()| self.block(body))?;
                self.forget_since(outer);
                Ok(())
            }
            Vtcm::Aligned(bytes, body) => {
                require(bytes.is_power_of_two(), || format!("nothing can be aligned to {bytes}"))?;
                self.block(body)
            }
            Vtcm::Allocate { array, .. } => self.allocate(*array),
            Vtcm::UnlessAllocated(array, unwind) => {
                // What is freed on the way out is still there for what follows.
                let arrays = (0..self.kernel.arrays.len() as u32).map(Name::Array);
                let allocated: Vec<_> =
                    arrays.filter_map(|name| Some((name, *self.visible.get(&name)?))).collect();
                self.array(*array).map(drop).and_then(|()| self.block(unwind))?;
                self.visible.extend(allocated);
                Ok(())
            }
            Vtcm::Free(array) => {
                self.array(*array)?;
                self.visible.remove(&Name::Array(array.0));
                Ok(())
            }
        }
    }

    fn access(&self, access: &Access, ty: Type) -> Checked {
        self.array(access.array)?;
        [&access.offset].into_iter().chain(&access.count).try_for_each(|size| self.size(size))?;
        let count = access.count.as_ref().and_then(Size::fixed).unwrap_or(0);
        require((0..=ty.lanes as i64).contains(&count), || format!("{ty} does not have {count} lanes"))
    }

    /// Where an access lies that must have no count.
    fn whole(&self, access: &Access) -> Checked<&Scope> {
        require(access.count.is_none(), || format!("an access to a{} must be whole", access.array.0))?;
        self.size(&access.offset).and_then(|()| self.array(access.array))
    }

    fn block(&mut self, block: &[Statement]) -> Checked {
        let outer = self.introduced.len();
        block.iter().try_for_each(|statement| self.statement(statement))?;
        self.forget_since(outer);
        Ok(())
    }

    fn statement(&mut self, statement: &Statement) -> Checked {
        let operands: Vec<_> =
            statement.operands().into_iter().map(|x| self.value(x)).collect::<Checked<_>>()?;
        let mistyped = || format!("{statement:?} cannot take {}", list(&operands));
        match statement {
            Statement::Let(value, expression) => {
                let ty = *self
                    .kernel
                    .values
                    .get(value.0 as usize)
                    .ok_or_else(|| format!("{value} has no type"))?;
                let fits = self.gives(expression, &operands, ty)?;
                require(fits, || format!("{value}: {ty} cannot be {expression:?} of {}", list(&operands)))?;
                self.introduce(Name::Value(value.0))
            }
            Statement::Index(index, value) => self.size(value).and_then(|()| self.introduce_index(index)),
            Statement::IndexFrom(index, _) => {
                require(operands[0].lanes == 1 && operands[0].dtype.is_integer(), mistyped)?;
                self.introduce_index(index)
            }
            Statement::Declare(variable, _) => {
                require(self.kernel.variables.get(variable.0 as usize) == Some(&operands[0]), mistyped)?;
                self.introduce(Name::Variable(variable.0))
            }
            Statement::Assign(variable, _) => require(self.variable(*variable)? == operands[0], mistyped),
            Statement::Store(access, _) => {
                let read_only = matches!(self.array(access.array)?, Scope::Global { written: false, .. });
                require(!read_only, || format!("a{} is stored to, but declared read-only", access.array.0))?;
                self.access(access, operands[0])
            }
            Statement::Prefetch(array, offset, _) => self.array(*array).and_then(|_| self.size(offset)),
            Statement::Transfer(Transfer::Start { to, from, bytes, .. }) => {
                require(operands[0] == Type::scalar(DType::Bool), mistyped)?;
                let is_read_only = matches!(self.whole(from)?, Scope::Global { written: false, .. });
                let is_shared = matches!(self.whole(to)?, Scope::Shared(_));
                require(is_read_only && is_shared && [4, 8, 16].contains(bytes), || {
                    format!("{bytes} bytes cannot be copied from a{} to a{}", from.array.0, to.array.0)
                })
            }
            Statement::Overlap(_) => {
                self.overlaps += 1;
                Ok(())
            }
            Statement::Fault | Statement::Barrier | Statement::Transfer(_) => Ok(()),
            Statement::For(index, body) => {
                if let Range::Below(end) = &index.range {
                    self.size(end)?;
                }
                let outer = self.introduced.len();
                self.introduce_index(index)?;
                self.block(body)?;
                self.forget_since(outer);
                Ok(())
            }
            Statement::Routine(body) => {
                self.routines += 1;
                self.block(body)?;
                self.routines -= 1;
                Ok(())
            }
            Statement::Vtcm(statement) => {
                require(self.routines == 0, || {
                    "a routine allocates VTCM, and cannot leave the kernel".into()
                })?;
                self.vtcm(statement)
            }
            Statement::If(_, then, otherwise) => {
                require(operands[0] == Type::scalar(DType::Bool), || {
                    format!("an `if` tests {}", operands[0])
                })?;
                self.block(then).and_then(|()| self.block(otherwise))
            }
        }
    }

    /// Whether `expression`, on operands of these types, has the type `ty`.
    fn gives(&self, expression: &Expression, operands: &[Type], ty: Type) -> Checked<bool> {
        let (dtype, alike) = (ty.dtype, operands.iter().all(|&operand| operand == ty));
        let bytes = |ty: Type| ty.lanes * ty.dtype.bytes();
        Ok(match expression {
            Expression::Constant(bits) => {
                u128::from(*bits) >> if dtype == DType::Bool { 1 } else { dtype.bits() } == 0
            }
            Expression::Size(size) => self.size(size).map(|()| ty == Type::scalar(DType::I64))?,
            Expression::LaneNumbers => dtype.is_integer(),
            Expression::Read(variable) => self.variable(*variable)? == ty,
            Expression::Load(access) => self.access(access, ty).map(|()| true)?,
            Expression::Splat(_) => operands[0] == Type::scalar(dtype) && ty.lanes > 1,
            Expression::Extract(_, lane) => {
                ty == Type::scalar(operands[0].dtype) && *lane < operands[0].lanes
            }
            Expression::Shuffle(_, _, lanes) => {
                operands[0] == operands[1]
                    && ty == Type::vector(operands[0].dtype, lanes.len())
                    && lanes.iter().all(|&lane| lane < 2 * operands[0].lanes)
            }
            Expression::Unary(Unary::Neg, _) => alike && dtype != DType::Bool,
            Expression::Unary(Unary::Not, _) => alike && !dtype.is_float(),
            Expression::Unary(Unary::Sqrt | Unary::Floor | Unary::Round, _) | Expression::MulAdd(..) => {
                alike && dtype.is_float()
            }
            Expression::Binary(op, ..) => match op {
                Binary::Add | Binary::Sub | Binary::Mul | Binary::Div => alike && dtype != DType::Bool,
                Binary::Min | Binary::Max => alike,
                Binary::And | Binary::Or | Binary::Xor => alike && !dtype.is_float(),
                Binary::Shl | Binary::Shr => alike && dtype.is_integer(),
            },
            Expression::Compare(..) => operands[0] == operands[1] && ty == operands[0].of(DType::Bool),
            Expression::Select(..) => operands == [ty.of(DType::Bool), ty, ty],
            Expression::Convert(_) => operands[0].lanes == ty.lanes,
            Expression::Bitcast(_) => bytes(operands[0]) == bytes(ty),
            Expression::Target(op, _) => op.signature(ty.lanes) == (operands.to_vec(), ty),
            Expression::Collective(collective) => {
                let items: usize = self.kernel.workgroup_size().iter().product();
                require(items.is_multiple_of(SUBGROUP), || {
                    format!("{items} work-items are not whole subgroups")
                })?;
                match collective {
                    Collective::Exchange(_, bit) => {
                        alike && dtype != DType::Bool && bit.is_power_of_two() && *bit < SUBGROUP
                    }
                    Collective::LoadMatrices { row, .. } => {
                        matches!(self.whole(row)?, Scope::Shared(_)) && dtype == DType::I32 && ty.lanes <= 4
                    }
                    Collective::Multiply(factors, _) => operands == factors.operands() && ty == operands[0],
                }
            }
        })
    }
}

fn list(types: &[Type]) -> String {
    format!("({})", types.iter().map(Type::to_string).collect::<Vec<_>>().join(", "))
}
