//! Spells legal kernels in PTX, which NVIDIA's driver compiles. Every lane has a register of its own.

mod code;
mod collectives;
mod memory;
mod operations;

use std::collections::HashMap;

use precast_artifact::Target;
use precast_kernel::collective::{Overlap, Transfer};
use precast_kernel::{Access, Array, Expression, Kernel, Scope, Statement, TargetOp, Type, Value, Variable};
use precast_tensor::DType::{self, Bool, I32, I64, U32, U64};
use precast_tensor::{Range, Size, Symbol};

use super::layout::{Arguments, Linear, alignment, index_type};
use code::{Code, Lane, Register};
use memory::{Address, Space};

/// The PTX that a generation of cards takes.
#[derive(Clone, Copy)]
pub struct Ptx {
    /// The compute capability: 80 for 8.0.
    capability: u32,
    overlaps: bool,
}

impl Ptx {
    /// That of `target`, if it is one of NVIDIA's.
    pub fn of(target: &Target) -> Option<Self> {
        Some(Self { capability: target.compute_capability()?, overlaps: target.kernels_start_early() })
    }

    /// Whether `op` is printed as it is.
    pub fn has(self, op: TargetOp) -> bool {
        use TargetOp::*;
        matches!(op, WidenHalf | NarrowHalf | Exp2 | MaxNumber | RoundToInt | DotU8I8 | DotU8U8 | DotI8I8)
            || matches!(op, NarrowBf16 | RoundTf32) && self.capability >= 80
    }

    /// Whether a collective, a transfer, an overlap or a prefetch of `kernel` is printed as it is.
    pub fn takes(self, kernel: &Kernel, statement: &Statement) -> bool {
        match statement {
            Statement::Transfer(Transfer::Start { to, from, bytes, .. }) => {
                let is_aligned = |access: &Access| {
                    alignment(&kernel.arrays[access.array.0 as usize], &access.offset) >= *bytes
                };
                self.capability >= 80 && is_aligned(to) && is_aligned(from)
            }
            Statement::Transfer(_) => self.capability >= 80,
            Statement::Overlap(_) => self.overlaps,
            _ => true,
        }
    }

    /// One text that defines all of `kernels`.
    pub fn print(self, kernels: &[Kernel]) -> String {
        let version = match self.capability {
            75 => "6.5",
            80 => "7.0",
            _ => "7.8",
        };
        let mut text = format!(".version {version}\n.target sm_{}\n.address_size 64\n\n", self.capability);
        text += ".extern .shared .align 16 .b8 shared_memory[];\n";
        for kernel in kernels {
            let printer = Printer {
                ptx: self,
                kernel,
                code: Code::new(self.capability),
                arrays: Vec::new(),
                values: HashMap::new(),
                variables: HashMap::new(),
                held: HashMap::new(),
                indices: HashMap::new(),
                addresses: HashMap::new(),
            };
            text += &printer.kernel();
        }
        text
    }
}

struct Printer<'a> {
    ptx: Ptx,
    kernel: &'a Kernel,
    code: Code,
    /// Where each array starts.
    arrays: Vec<Address>,
    values: HashMap<Value, Vec<Lane>>,
    variables: HashMap<Variable, Vec<Register>>,
    /// The elements of the private arrays that need no memory.
    held: HashMap<Array, Vec<Register>>,
    /// Each index and scalar, as an `i32` or an `i64`.
    indices: HashMap<&'a Symbol, (Register, DType)>,
    /// The addresses that are in sight: by the start of an array, an index, and the bytes in a step of that.
    addresses: HashMap<(Register, Register, i64), Register>,
}

impl<'a> Printer<'a> {
    fn kernel(mut self) -> String {
        let (kernel, arguments) = (self.kernel, Arguments::of(self.kernel));
        let bindings = (0..arguments.bindings).map(|n| format!(".param .u64 b{n}, .param .u64 o{n}"));
        let mut parameters: Vec<String> =
            bindings.chain((0..arguments.scalars).map(|n| format!(".param .u64 s{n}"))).collect();
        parameters.push(
            ".param .u64 scratch, .param .u64 scratch_bytes, .param .u64 fault, .param .u32 site".into(),
        );
        parameters.extend(arguments.table_scalars.map(|_| ".param .u64 spill, .param .u64 table".into()));

        let has = |overlap| kernel.body.contains(&Statement::Overlap(overlap));
        // The table is no constant, and is read first.
        if self.ptx.overlaps && (!has(Overlap::AwaitEarlier) || arguments.table_scalars.is_some()) {
            self.overlap(Overlap::AwaitEarlier);
        }
        self.name_indices(&arguments);
        self.place_arrays(&arguments);
        self.block(&kernel.body);

        // Told that one block is enough, the assembler never spills to make room for more.
        let [x, y, z] = kernel.workgroup_size();
        format!(
            "\n.visible .entry {}(\n  {}\n)\n.reqntid {x}, {y}, {z}\n.minnctapersm 1\n{{\n{}  ret;\n}}\n",
            kernel.name,
            parameters.join(",\n  "),
            self.code.finish()
        )
    }

    fn overlap(&mut self, overlap: Overlap) {
        if overlap == Overlap::AwaitEarlier {
            self.code.line("griddepcontrol.wait");
        }
        let admission = Statement::Overlap(Overlap::AdmitNext);
        if overlap == Overlap::AdmitNext || !self.kernel.body.contains(&admission) {
            self.code.line("griddepcontrol.launch_dependents");
        }
    }

    fn parameter(&mut self, name: &str) -> Register {
        self.code.compute(U64, "ld.param.u64", [format!("[{name}]")])
    }

    fn table_entry(&mut self, n: usize) -> Register {
        let table = self.parameter("table");
        self.code.compute(U64, "ld.global.u64", [format!("[{table}+{}]", 8 * n)])
    }

    fn name_indices(&mut self, arguments: &Arguments) {
        let kernel = self.kernel;
        for (indices, special) in [(&kernel.workgroup[..], "ctaid"), (&kernel.items, "tid")] {
            for (index, axis) in
                indices.iter().zip(["x", "y", "z"]).filter(|&(index, _)| !Size::from(index).is(0))
            {
                self.indices
                    .insert(index, (self.code.compute(U32, "mov.u32", [format!("%{special}.{axis}")]), I32));
            }
        }
        for (n, symbol) in kernel.scalars.iter().enumerate() {
            let scalar = match n.checked_sub(arguments.scalars) {
                Some(further) => self.table_entry(arguments.table_scalars.unwrap_or(0) + further),
                None => self.parameter(&format!("s{n}")),
            };
            self.indices.insert(symbol, (scalar, I64));
        }
    }

    fn place_arrays(&mut self, arguments: &Arguments) {
        let mut shared_bytes = 0;
        for (n, array) in self.kernel.arrays.iter().enumerate() {
            let (space, start) = match array.scope {
                Scope::Global { binding, .. } => {
                    let parts = match binding.checked_sub(arguments.bindings) {
                        Some(further) => [self.parameter("spill"), self.table_entry(further)],
                        None => ["b", "o"].map(|name| self.parameter(&format!("{name}{binding}"))),
                    };
                    (Space::Global, self.code.compute(U64, "add.s64", parts))
                }
                Scope::Local(_) => (Space::Global, self.scratch()),
                Scope::Shared(_) => (Space::Shared, self.code.compute(U32, "mov.u32", ["shared_memory"])),
                Scope::Private(count) if self.is_fixed(Array(n as u32), &self.kernel.body) => {
                    self.held.insert(
                        Array(n as u32),
                        (0..count).map(|_| self.code.register(array.dtype)).collect(),
                    );
                    (Space::Local, self.code.register(U64))
                }
                Scope::Private(count) => {
                    self.code
                        .line(format_args!(".local .align 16 .b8 a{n}[{}]", count * array.dtype.bytes()));
                    (Space::Local, self.code.compute(U64, "mov.u64", [format!("a{n}")]))
                }
                Scope::Vtcm => unreachable!("a GPU has no VTCM"),
            };
            let offset = if space == Space::Shared { shared_bytes } else { 0 };
            self.arrays.push(Address { space, start, offset, alignment: 16 });
            shared_bytes += array.shared_bytes() as i64;
        }
    }

    /// Whether `block` moves only whole elements of a private array, and only at fixed places.
    fn is_fixed(&self, array: Array, block: &[Statement]) -> bool {
        let unit = self.kernel.arrays[array.0 as usize].dtype;
        block.iter().all(|statement| match statement {
            Statement::Let(value, Expression::Load(access)) | Statement::Store(access, value)
                if access.array == array =>
            {
                access.offset.fixed().is_some() && self.ty(*value).dtype == unit
            }
            _ => statement.blocks().all(|block| self.is_fixed(array, block)),
        })
    }

    /// The registers from the start of `access` on, if its array is held in some.
    fn held(&self, access: &Access) -> Option<Vec<Register>> {
        Some(self.held.get(&access.array)?[access.offset.fixed()? as usize..].to_vec())
    }

    /// Where this workgroup's scratch memory starts.
    fn scratch(&mut self) -> Register {
        let [z, height, y, width, x] =
            ["ctaid.z", "nctaid.y", "ctaid.y", "nctaid.x", "ctaid.x"].map(|special| {
                let narrow = self.code.compute(U32, "mov.u32", [format!("%{special}")]);
                self.code.compute(U64, "cvt.u64.u32", [narrow])
            });
        let steps = [[height, y], [width, x], [self.parameter("scratch_bytes"), self.parameter("scratch")]];
        steps
            .into_iter()
            .fold(z, |so_far, [factor, term]| self.code.compute(U64, "mad.lo.u64", [so_far, factor, term]))
    }

    fn block(&mut self, block: &'a [Statement]) {
        let outer = self.addresses.clone();
        block.iter().for_each(|statement| self.statement(statement));
        self.addresses = outer;
    }

    fn statement(&mut self, statement: &'a Statement) {
        match statement {
            Statement::Let(value, expression) => {
                let lanes = self.expression(expression, self.ty(*value));
                self.values.insert(*value, lanes);
            }
            Statement::IndexFrom(index, value) => {
                let dtype = self.ty(*value).dtype;
                self.indices.insert(index, (self.code.in_register(self.values[value][0], dtype), dtype));
            }
            Statement::Declare(variable, value) => {
                let Type { dtype, lanes } = self.ty(*value);
                self.variables.insert(*variable, (0..lanes).map(|_| self.code.register(dtype)).collect());
                self.assign(&self.variables[variable].clone(), *value);
            }
            Statement::Assign(variable, value) => self.assign(&self.variables[variable].clone(), *value),
            Statement::Store(access, value) => {
                if let Some(registers) = self.held(access) {
                    return self.assign(&registers, *value);
                }
                let (address, dtype) = (self.address(access.array, &access.offset), self.ty(*value).dtype);
                address.store(&mut self.code, &self.values[value], dtype);
            }
            Statement::Prefetch(array, offset, _) => {
                let address = self.address(*array, offset);
                self.code.line(format_args!("prefetch.global.L2 {address}"));
            }
            Statement::Fault => {
                let (fault, site) =
                    (self.parameter("fault"), self.code.compute(U32, "ld.param.u32", ["[site]"]));
                let earlier = self.code.compute(U32, "ld.volatile.global.u32", [format!("[{fault}]")]);
                let is_first = self.code.compute(Bool, "setp.eq.u32", [&earlier.to_string(), "0"]);
                self.code.line(format_args!("@{is_first} st.volatile.global.u32 [{fault}], {site}"));
            }
            Statement::Barrier => self.code.line("bar.sync 0"),
            Statement::Transfer(Transfer::Start { to, from, bytes, exists }) => {
                let [to, from] = [to, from].map(|access| self.address(access.array, &access.offset));
                collectives::start_copy(&mut self.code, [to, from], *bytes, self.values[exists][0]);
            }
            Statement::Transfer(Transfer::Commit) => self.code.line("cp.async.commit_group"),
            Statement::Transfer(Transfer::Await(pending)) => {
                self.code.line(format_args!("cp.async.wait_group {pending}"));
            }
            Statement::Overlap(overlap) => self.overlap(*overlap),
            Statement::For(index, body) => self.repeat(index, body),
            Statement::If(condition, then, otherwise) => {
                let (condition, [skip, end]) =
                    (self.code.in_register(self.values[condition][0], Bool), self.code.labels());
                self.code.line(format_args!("@!{condition} bra {skip}"));
                self.block(then);
                if !otherwise.is_empty() {
                    self.code.line(format_args!("bra {end}"));
                }
                self.code.place(&skip);
                if !otherwise.is_empty() {
                    self.block(otherwise);
                    self.code.place(&end);
                }
            }
            _ => unreachable!("a legal kernel has no {statement:?}"),
        }
    }

    fn repeat(&mut self, index: &'a Symbol, body: &'a [Statement]) {
        let Range::Below(end) = &index.range else { unreachable!("a loop counts with an index") };
        let (dtype, [top, done]) = (index_type(end), self.code.labels());
        let (count, bits) = (self.size(end), dtype.bits());
        let count = operations::convert(&mut self.code, count, I64, dtype);
        let (count, counter) = (self.code.operand(count, dtype), self.code.register(dtype));
        let test = |code: &mut Code| {
            code.compute(Bool, format_args!("setp.lt.s{bits}"), [&counter.to_string(), &count])
        };
        self.code.assign(counter, Lane::Bits(0), dtype);
        if end.fixed().is_none() {
            let has_rounds = test(&mut self.code);
            self.code.line(format_args!("@!{has_rounds} bra {done}"));
        }
        self.code.place(&top);
        // Its schedule has unrolled such a loop as far as there are registers for. More would spill.
        if body.contains(&Statement::Barrier) {
            self.code.line(r#".pragma "nounroll""#);
        }
        self.indices.insert(index, (counter, dtype));
        self.block(body);
        self.code.line(format_args!("add.s{bits} {counter}, {counter}, 1"));
        let goes_on = test(&mut self.code);
        self.code.line(format_args!("@{goes_on} bra {top}"));
        self.code.place(&done);
    }

    fn assign(&mut self, registers: &[Register], value: Value) {
        let dtype = self.ty(value).dtype;
        for (&register, &lane) in registers.iter().zip(&self.values[&value]) {
            self.code.assign(register, lane, dtype);
        }
    }

    /// What some registers hold now.
    fn read(&mut self, registers: &[Register], ty: Type) -> Vec<Lane> {
        let copy = |&held: &Register| {
            let copy = self.code.register(ty.dtype);
            self.code.assign(copy, Lane::Register(held), ty.dtype);
            Lane::Register(copy)
        };
        registers[..ty.lanes].iter().map(copy).collect()
    }

    fn ty(&self, value: Value) -> Type {
        self.kernel.values[value.0 as usize]
    }

    /// A size as an `i64`.
    fn size(&mut self, size: &Size) -> Lane {
        let Linear { index, constant } = Linear::of(size);
        let Some((step, index)) = index else { return Lane::Bits(constant as u64) };
        let (register, dtype) = self.indices[index];
        let wide = match dtype {
            I64 => register,
            _ => self.code.compute(I64, "cvt.s64.s32", [register]),
        };
        Lane::Register(match (step, constant) {
            (1, 0) => wide,
            _ => self.code.compute(
                I64,
                "mad.lo.s64",
                [wide.to_string(), step.to_string(), constant.to_string()],
            ),
        })
    }

    fn address(&mut self, array: Array, offset: &Size) -> Address {
        let (declaration, first) = (&self.kernel.arrays[array.0 as usize], self.arrays[array.0 as usize]);
        let (Linear { index, constant }, unit) = (Linear::of(offset), declaration.dtype.bytes() as i64);
        let start = index.map_or(first.start, |(step, index)| {
            let (index, dtype) = self.indices[index];
            let known = self.addresses.entry((first.start, index, step * unit));
            *known.or_insert_with(|| first.step(&mut self.code, (index, dtype), step * unit))
        });
        Address { start, alignment: alignment(declaration, offset).min(16), ..first }
            .plus(&mut self.code, constant * unit)
    }

    fn expression(&mut self, expression: &Expression, ty: Type) -> Vec<Lane> {
        let operands: Vec<(Vec<Lane>, DType)> =
            expression.operands().iter().map(|x| (self.values[x].clone(), self.ty(*x).dtype)).collect();
        match expression {
            Expression::Size(size) => vec![self.size(size)],
            Expression::Read(variable) => self.read(&self.variables[variable].clone(), ty),
            Expression::Load(access) => match self.held(access) {
                Some(registers) => self.read(&registers, ty),
                None => self.address(access.array, &access.offset).load(&mut self.code, ty),
            },
            Expression::Collective(collective) => {
                let row = collective.access().map(|row| self.address(row.array, &row.offset));
                collectives::compute(&mut self.code, collective, ty, &operands, row)
            }
            _ => operations::compute(&mut self.code, expression, ty, &operands),
        }
    }
}
