//! Spells legal kernels in SPIR-V, of the kind that OpenCL and Level Zero take.

mod module;
mod operations;

use std::collections::HashMap;

use precast_kernel::{Access, ArrayDecl, Expression, Kernel, Scope, Statement, TargetOp, Type, Value};
use precast_tensor::{DType, Range, Size, Symbol};
use rspirv::dr::Operand;
use rspirv::spirv::{
    self, BuiltIn, Decoration, ExecutionMode, ExecutionModel, FunctionControl, MemoryAccess, MemorySemantics,
    Op, OpenclStd100Op as Library, StorageClass, Word,
};

use super::layout::{Arguments, Linear, alignment, bytes, index_type};
use module::{IN_ORDER, LONG, Module};

const GLOBAL: StorageClass = StorageClass::CrossWorkgroup;
const BOOL: Type = Type::scalar(DType::Bool);
const WORD: Type = Type::scalar(DType::U32);

/// Whether `op` is printed as it is.
pub fn has(op: TargetOp) -> bool {
    op == TargetOp::WidenHalf
}

/// One module that defines all of `kernels`.
pub fn print(kernels: &[Kernel]) -> Vec<u8> {
    let mut module = Module::new();
    kernels.iter().for_each(|kernel| function(&mut module, kernel));
    module.finish()
}

fn function(m: &mut Module, kernel: &Kernel) {
    let (id, parameters) = Parameters::declare(m, kernel);
    let block = m.b.begin_block(None).expect(IN_ORDER);
    let built_ins =
        [BuiltIn::WorkgroupId, BuiltIn::LocalInvocationId, BuiltIn::NumWorkgroups].map(|n| m.built_in(n));
    let [workgroup, item, grid] = built_ins.map(|variable| {
        let vector = m.op(Op::Load, Type::vector(LONG.dtype, 3), &[variable]);
        [0, 1, 2].map(|axis| m.extract(LONG.dtype, vector, axis))
    });
    let scalars: Vec<Word> = (0..kernel.scalars.len()).map(|n| parameters.scalar(m, n)).collect();
    let given = kernel.workgroup.iter().zip(workgroup).chain(kernel.items.iter().zip(item));
    let indices =
        given.chain(kernel.scalars.iter().zip(scalars)).map(|(symbol, id)| (symbol, (id, DType::I64)));

    let number = [1, 0].into_iter().fold(workgroup[2], |number, axis| {
        let before = m.op(Op::IMul, LONG, &[number, grid[axis]]);
        m.op(Op::IAdd, LONG, &[before, workgroup[axis]])
    });
    let arrays = kernel.arrays.iter().map(|array| parameters.array(m, array, number)).collect();
    let variable = |&ty: &Type| {
        let pointer = m.pointer(StorageClass::Function, ty);
        m.variable(StorageClass::Function, pointer)
    };
    let (variables, values) = (kernel.variables.iter().map(variable).collect(), vec![0; kernel.values.len()]);
    Printer { m, kernel, parameters, block, indices: indices.collect(), arrays, variables, values }
        .block(&kernel.body);

    m.b.ret().and_then(|()| m.b.end_function()).expect(IN_ORDER);
    m.b.entry_point(ExecutionModel::Kernel, id, &kernel.name, built_ins);
    m.b.execution_mode(id, ExecutionMode::LocalSize, kernel.workgroup_size().map(|count| count as u32));
    m.b.execution_mode(id, ExecutionMode::ContractionOff, []);
}

/// A kernel's parameters, in the order of the GPU kernel ABI.
struct Parameters {
    arguments: Arguments,
    /// A pointer and an offset for each binding, then the scalars.
    direct: Vec<Word>,
    /// `scratch`, `scratch_bytes`, `fault` and `site`; then, if there is a table, `spill` and `table`.
    trailing: Vec<Word>,
}

impl Parameters {
    /// Begins the kernel's function. Bindings are not marked `NoAlias`: Intel's CPU driver then
    /// vectorises loops that have an `fma` under a branch, and crashes.
    fn declare(m: &mut Module, kernel: &Kernel) -> (Word, Self) {
        let (arguments, long, memory) =
            (Arguments::of(kernel), m.ty(LONG), m.pointer(GLOBAL, Type::scalar(DType::U8)));
        let direct = [[memory, long].repeat(arguments.bindings), vec![long; arguments.scalars]].concat();
        let mut types = [&direct[..], &[memory, long, m.pointer(GLOBAL, WORD), m.ty(WORD)]].concat();
        types.extend(arguments.table_scalars.iter().flat_map(|_| [memory, m.pointer(GLOBAL, LONG)]));

        let void = m.b.type_void();
        let signature = m.b.type_function(void, types.iter().copied());
        let id = m.b.begin_function(void, None, FunctionControl::NONE, signature).expect(IN_ORDER);
        let mut ids: Vec<Word> =
            types.into_iter().map(|ty| m.b.function_parameter(ty).expect(IN_ORDER)).collect();
        let trailing = ids.split_off(direct.len());
        (id, Self { arguments, direct: ids, trailing })
    }

    fn table_entry(&self, m: &mut Module, n: usize) -> Word {
        let n = m.constant(LONG, n as u64);
        let entry = m.advance(GLOBAL, LONG.dtype, self.trailing[5], n);
        m.op(Op::Load, LONG, &[entry])
    }

    fn scalar(&self, m: &mut Module, n: usize) -> Word {
        let Arguments { bindings, scalars, table_scalars } = self.arguments;
        match table_scalars {
            Some(first) if n >= scalars => self.table_entry(m, first + n - scalars),
            _ => self.direct[2 * bindings + n],
        }
    }

    /// A pointer to an array's first element, in the workgroup of this `number`.
    fn array(&self, m: &mut Module, array: &ArrayDecl, number: Word) -> Word {
        let (element, class) = (Type::scalar(array.dtype), class(&array.scope));
        let (memory, offset) = match array.scope {
            Scope::Global { binding, .. } => match binding.checked_sub(self.arguments.bindings) {
                None => (self.direct[2 * binding], self.direct[2 * binding + 1]),
                Some(n) => (self.trailing[4], self.table_entry(m, n)),
            },
            Scope::Local(_) => (self.trailing[0], m.op(Op::IMul, LONG, &[self.trailing[1], number])),
            Scope::Shared(count) | Scope::Private(count) => {
                let (element_id, count) = (m.ty(element), m.constant(WORD, count as u64));
                let whole = m.b.type_array(element_id, count);
                let pointer = m.b.type_pointer(None, class, whole);
                let variable = m.variable(class, pointer);
                m.b.decorate(variable, Decoration::Alignment, [Operand::LiteralBit32(64)]);
                return m.cast(class, element, variable);
            }
            Scope::Vtcm => unreachable!("a GPU has no VTCM"),
        };
        let start = m.advance(GLOBAL, DType::U8, memory, offset);
        m.cast(GLOBAL, element, start)
    }
}

fn class(scope: &Scope) -> StorageClass {
    match scope {
        Scope::Shared(_) => StorageClass::Workgroup,
        Scope::Private(_) => StorageClass::Function,
        _ => GLOBAL,
    }
}

struct Printer<'a> {
    m: &'a mut Module,
    kernel: &'a Kernel,
    parameters: Parameters,
    /// The label of the block that is being written.
    block: Word,
    indices: HashMap<&'a Symbol, (Word, DType)>,
    arrays: Vec<Word>,
    variables: Vec<Word>,
    values: Vec<Word>,
}

impl<'a> Printer<'a> {
    fn block(&mut self, block: &'a [Statement]) {
        block.iter().for_each(|statement| self.statement(statement));
    }

    fn value(&self, value: Value) -> (Word, Type) {
        (self.values[value.0 as usize], self.kernel.values[value.0 as usize])
    }

    fn statement(&mut self, statement: &'a Statement) {
        match statement {
            Statement::Let(value, expression) => {
                self.values[value.0 as usize] = self.expression(expression, self.value(*value).1);
            }
            Statement::IndexFrom(index, value) => {
                let (id, ty) = self.value(*value);
                self.indices.insert(index, (id, ty.dtype));
            }
            Statement::Declare(variable, value) | Statement::Assign(variable, value) => {
                let (variable, (value, _)) = (self.variables[variable.0 as usize], self.value(*value));
                self.m.b.store(variable, value, None, []).expect(IN_ORDER);
            }
            Statement::Store(access, value) => self.store(access, self.value(*value)),
            Statement::Fault => {
                let (fault, site) = (self.parameters.trailing[2], self.parameters.trailing[3]);
                let (earlier, zero) = (self.m.op(Op::Load, WORD, &[fault]), self.m.constant(WORD, 0));
                let is_first = self.m.op(Op::IEqual, BOOL, &[earlier, zero]);
                let site = self.m.op(Op::Select, WORD, &[is_first, site, earlier]);
                self.m.b.store(fault, site, None, []).expect(IN_ORDER);
            }
            Statement::Barrier => {
                let semantics = MemorySemantics::SEQUENTIALLY_CONSISTENT | MemorySemantics::WORKGROUP_MEMORY;
                let [scope, semantics] = [spirv::Scope::Workgroup as u32, semantics.bits()]
                    .map(|n| self.m.constant(WORD, n.into()));
                self.m.b.control_barrier(scope, scope, semantics).expect(IN_ORDER);
            }
            Statement::For(index @ Symbol { range: Range::Below(end), .. }, body) => {
                self.repeat(index, end, body)
            }
            Statement::If(condition, then, otherwise) => {
                let [first, second, after] = [(); 3].map(|()| self.m.b.id());
                self.fork(self.value(*condition).0, first, second);
                self.block(then);
                self.jump(after, second);
                self.block(otherwise);
                self.jump(after, after);
            }
            _ => unreachable!("a legal kernel has no {statement:?}"),
        }
    }

    fn repeat(&mut self, index: &'a Symbol, end: &Size, body: &'a [Statement]) {
        let (ty, before) = (Type::scalar(index_type(end)), self.block);
        let (end, zero, one) = (self.size(end, ty.dtype), self.m.constant(ty, 0), self.m.constant(ty, 1));
        let [head, round, step, after, next] = [(); 5].map(|()| self.m.b.id());
        self.jump(head, head);
        let counter = self.m.op(Op::Phi, ty, &[zero, before, next, step]);
        self.indices.insert(index, (counter, ty.dtype));
        let goes_on = self.m.op(Op::SLessThan, BOOL, &[counter, end]);
        self.fork(goes_on, round, after);
        self.block(body);
        self.jump(step, step);
        let type_id = self.m.ty(ty);
        self.m.b.i_add(type_id, Some(next), counter, one).expect(IN_ORDER);
        self.jump(head, after);
    }

    /// Ends this block with a branch to `target`, and begins `next`.
    fn jump(&mut self, target: Word, next: Word) {
        self.m.b.branch(target).expect(IN_ORDER);
        self.block = self.m.b.begin_block(Some(next)).expect(IN_ORDER);
    }

    /// Ends this block with a choice, and begins `then`.
    fn fork(&mut self, condition: Word, then: Word, otherwise: Word) {
        self.m.b.branch_conditional(condition, then, otherwise, []).expect(IN_ORDER);
        self.block = self.m.b.begin_block(Some(then)).expect(IN_ORDER);
    }

    fn expression(&mut self, expression: &Expression, ty: Type) -> Word {
        match expression {
            Expression::Size(size) => self.size(size, ty.dtype),
            Expression::Read(variable) => self.m.op(Op::Load, ty, &[self.variables[variable.0 as usize]]),
            Expression::Load(access) => self.load(access, ty),
            _ => {
                let (ids, types): (Vec<_>, Vec<_>) =
                    expression.operands().into_iter().map(|x| self.value(x)).unzip();
                operations::compute(self.m, expression, (types.first().copied().unwrap_or(ty), ty), &ids)
            }
        }
    }

    /// `size` as an integer of `dtype`.
    fn size(&mut self, size: &Size, dtype: DType) -> Word {
        let (Linear { index, constant }, ty) = (Linear::of(size), Type::scalar(dtype));
        let Some((step, index)) = index else { return self.m.constant(ty, constant as u64) };
        let (mut id, had) = self.indices[index];
        if had != dtype {
            id = self.m.op(Op::SConvert, ty, &[id]);
        }
        for (op, number, neutral) in [(Op::IMul, step, 1), (Op::IAdd, constant, 0)] {
            if number != neutral {
                let number = self.m.constant(ty, number as u64);
                id = self.m.op(op, ty, &[id, number]);
            }
        }
        id
    }

    /// A pointer to a value of type `ty` and its alignment if it has one, and else a pointer to its first lane.
    fn pointer(&mut self, access: &Access, ty: Type) -> (Word, Option<Operand>) {
        let (n, offset) = (access.array.0 as usize, self.size(&access.offset, DType::I64));
        let array = &self.kernel.arrays[n];
        let (class, is_aligned) = (class(&array.scope), alignment(array, &access.offset) >= bytes(ty));
        let element = self.m.advance(class, array.dtype, self.arrays[n], offset);
        let pointer = self.m.cast(class, if is_aligned { ty } else { Type::scalar(ty.dtype) }, element);
        (pointer, is_aligned.then_some(Operand::LiteralBit32(bytes(ty) as u32)))
    }

    fn load(&mut self, access: &Access, ty: Type) -> Word {
        let (type_id, zero) = (self.m.ty(ty), self.m.constant(LONG, 0));
        match self.pointer(access, ty) {
            (pointer, None) => self.m.call(Library::vloadn, Some(ty), &[zero, pointer], Some(ty.lanes)),
            (pointer, bytes) => {
                self.m.b.load(type_id, None, pointer, Some(MemoryAccess::ALIGNED), bytes).expect(IN_ORDER)
            }
        }
    }

    fn store(&mut self, access: &Access, (value, ty): (Word, Type)) {
        let zero = self.m.constant(LONG, 0);
        match self.pointer(access, ty) {
            (pointer, None) => drop(self.m.call(Library::vstoren, None, &[value, zero, pointer], None)),
            (pointer, bytes) => {
                self.m.b.store(pointer, value, Some(MemoryAccess::ALIGNED), bytes).expect(IN_ORDER)
            }
        }
    }
}
