//! Prints a kernel as a C function and its entry point.

use precast_artifact::Arch;
use precast_kernel::vtcm::Vtcm;
use precast_kernel::{Array, Expression, Kernel, Scope, Statement, Type, Value};
use precast_tensor::{Range, Symbol};

use super::blocks::Blocks;
use super::dialect::Dialect;
use super::writer::{Local, Operation, Writer};
use super::{memory, operations, size, x86};

const DISPATCH: &str = "const struct precast_dispatch *d";

/// The C that defines `kernel`. The work is in a function of its own, which is inlined again,
/// because gcc heeds `restrict` only on parameters.
pub fn print(kernel: &Kernel, dialect: Dialect) -> String {
    let kernel = &expanded(kernel, dialect);
    let mut printer = Printer::new(kernel, dialect);
    printer.prologue();
    printer.call("static", &format!("{}_body", kernel.name), &kernel.body);
    let (name, (entry, _)) = (&kernel.name, printer.w.blocks.finish());
    let functions = printer.functions.concat();
    format!("{functions}\nENTRY void {name}({DISPATCH}, void *scratch, u32 x, u32 y, u32 z) {{\n{entry}}}\n")
}

/// A kernel as a function of just what it uses.
pub struct Plain {
    pub text: String,
    /// The arrays that it takes, by number, and after those the symbols.
    pub arrays: Vec<usize>,
    pub symbols: Vec<Symbol>,
    /// Whether it returns a flag, which is set if it met a bad index.
    pub can_fault: bool,
}

/// The C that defines `kernel` where there is no ABI. Its arrays may overlap.
pub fn plain(kernel: &Kernel, dialect: Dialect) -> Plain {
    let (named, kernel) = (kernel.values.len(), &expanded(kernel, dialect));
    let mut printer = Printer { named, ..Printer::new(kernel, dialect) };
    printer.block(&kernel.body);
    let (mut body, needs) = std::mem::replace(&mut printer.w.blocks, Blocks::new(32)).finish();
    let (mut arrays, mut parameters) = (Vec::new(), Vec::new());
    for n in needs.arrays.into_iter().map(|n| n as usize) {
        let element = printer.element_type(n);
        match kernel.arrays[n].scope {
            Scope::Private(count) => body.insert_str(0, &format!("  {element}_in a{n}[{}];\n", count.max(1))),
            ref scope => {
                let qualifier = if let Scope::Global { written: false, .. } = scope { "const " } else { "" };
                parameters.push(format!("{qualifier}{element}_in *a{n}"));
                arrays.push(n);
            }
        }
    }
    parameters.extend(needs.symbols.iter().map(|symbol| printer.declaration(symbol)));
    let (name, parameters) =
        (&kernel.name, if parameters.is_empty() { "void".into() } else { parameters.join(", ") });
    let text = match needs.dispatch {
        true => {
            format!("\nKERNEL int {name}({parameters}) {{\n  int fault = 0;\n{body}  return fault;\n}}\n")
        }
        false => format!("\nKERNEL void {name}({parameters}) {{\n{body}}}\n"),
    };
    Plain { text, arrays, symbols: needs.symbols.into_iter().collect(), can_fault: needs.dispatch }
}

fn expanded(kernel: &Kernel, dialect: Dialect) -> Kernel {
    precast_kernel::expand(kernel, |op, ty| operations::target_op(dialect, op, ty).is_some())
}

struct Printer<'a> {
    kernel: &'a Kernel,
    w: Writer<'a>,
    /// What holds each value that has been printed.
    locals: Vec<Option<Local>>,
    /// How often each value is used, where a use inside a further loop counts as several.
    uses: Vec<u32>,
    /// How many values must have a local. The rest are the steps of definitions, and firmware that is
    /// built without optimisation would pay for each local in flash and in stack.
    named: usize,
    /// The body and its routines, each ahead of its caller.
    functions: Vec<String>,
    routines: usize,
}

impl<'a> Printer<'a> {
    fn new(kernel: &'a Kernel, dialect: Dialect<'a>) -> Self {
        let mut printer = Self {
            kernel,
            w: Writer::new(dialect, &kernel.arrays),
            locals: vec![None; kernel.values.len()],
            uses: vec![0; kernel.values.len()],
            named: kernel.values.len(),
            functions: Vec::new(),
            routines: 0,
        };
        printer.count_uses(&kernel.body, 0, &mut vec![0; kernel.values.len()]);
        printer
    }

    /// Names, in the entry point, all that a kernel starts with.
    fn prologue(&mut self) {
        let kernel = self.kernel;
        for (index, axis) in kernel.workgroup.iter().zip(["x", "y", "z"]) {
            self.index(index, axis);
        }
        for (n, symbol) in kernel.scalars.iter().enumerate() {
            self.index(symbol, &format!("d->scalars[{n}]"));
        }
        for (n, array) in kernel.arrays.iter().enumerate() {
            let element = self.element_type(n);
            let line = match &array.scope {
                Scope::Global { binding, .. } => format!("{element} *a{n} = d->bindings[{binding}];"),
                Scope::Local(offset) => {
                    format!("{element} *a{n} = (void *)&((u8 *)scratch)[{}];", self.w.size(offset))
                }
                Scope::Private(count) | Scope::Shared(count) => {
                    format!("_Alignas(64) {element} a{n}[{}];", count.max(&1))
                }
                Scope::Vtcm => continue,
            };
            self.w.line(&line);
        }
    }

    fn element_type(&self, array: usize) -> String {
        match self.kernel.arrays[array].dtype {
            dtype if dtype.arithmetic() == dtype => self.w.type_name(Type::scalar(dtype)),
            dtype => format!("u{}", 8 * dtype.bytes()),
        }
    }

    /// Prints `block` as a function of what it uses and does not define, and calls that.
    fn call(&mut self, qualifiers: &str, name: &str, block: &[Statement]) {
        let callee = Blocks::new(self.w.blocks.index_bits);
        let caller = std::mem::replace(&mut self.w.blocks, callee);
        self.block(block);
        let (body, needs) = std::mem::replace(&mut self.w.blocks, caller).finish();

        let mut parameters = Vec::new();
        for array in needs.arrays {
            let (element, array) = (self.element_type(array as usize), self.w.blocks.array(Array(array)));
            parameters.push((format!("{element} *restrict {array}"), array));
        }
        for symbol in &needs.symbols {
            parameters.push((self.declaration(symbol), self.w.blocks.symbol(symbol).text));
        }
        parameters.extend(needs.dispatch.then(|| (DISPATCH.into(), "d".into())));
        self.w.blocks.needs.dispatch |= needs.dispatch;
        let (parameters, arguments): (Vec<_>, Vec<_>) = parameters.into_iter().unzip();
        self.functions.push(format!("\n{qualifiers} void {name}({}) {{\n{body}}}\n", parameters.join(", ")));
        self.w.line(&format!("{name}({});", arguments.join(", ")));
    }

    fn declaration(&self, symbol: &Symbol) -> String {
        format!("i{} {symbol}", size::symbol_width(symbol, self.w.blocks.index_bits))
    }

    fn index(&mut self, index: &Symbol, value: &str) {
        self.w.line(&format!("{} = {value};", self.declaration(index)));
        self.w.blocks.introduce(index);
    }

    fn count_uses(&mut self, block: &[Statement], loops: u32, defined_at: &mut [u32]) {
        for statement in block {
            for Value(value) in statement.operands() {
                let uses = &mut self.uses[value as usize];
                *uses += if defined_at[value as usize] == loops { 1 } else { 2 };
            }
            match statement {
                Statement::Let(value, _) => defined_at[value.0 as usize] = loops,
                Statement::For(_, body) => self.count_uses(body, loops + 1, defined_at),
                Statement::Routine(body) => self.count_uses(body, loops, defined_at),
                Statement::If(_, then, otherwise) => {
                    self.count_uses(then, loops, defined_at);
                    self.count_uses(otherwise, loops, defined_at);
                }
                _ => {}
            }
        }
    }

    fn local(&self, value: Value) -> Local {
        self.locals[value.0 as usize].clone().expect("a verified kernel defines a value before it uses it")
    }

    fn block(&mut self, block: &[Statement]) {
        self.w.vectors.join_paths();
        for stretch in block.split_inclusive(|statement| matches!(statement, Statement::For(..))) {
            let tile = self.start_of_tile(stretch).filter(|_| self.w.dialect.arch() == Some(Arch::X86_64));
            for (n, statement) in stretch.iter().enumerate() {
                if tile == Some(n) {
                    x86::vacate(&mut self.w);
                }
                self.statement(statement);
            }
        }
        self.w.vectors.join_paths();
    }

    /// Where the statements ahead of a loop begin to set up variables that fill most of the
    /// vector registers, if they do.
    fn start_of_tile(&self, stretch: &[Statement]) -> Option<usize> {
        let Statement::For(..) = stretch.last()? else { return None };
        let first_of_vector = |statement: &Statement| match *statement {
            Statement::Declare(_, first) if self.kernel.values[first.0 as usize].lanes > 1 => Some(first),
            _ => None,
        };
        let firsts: Vec<_> = stretch.iter().filter_map(first_of_vector).collect();
        let sets_up = |statement: &Statement| match statement {
            Statement::Let(value, _) => firsts.contains(value) && self.uses[value.0 as usize] == 1,
            _ => first_of_vector(statement).is_some(),
        };
        stretch
            .iter()
            .position(sets_up)
            .filter(|_| 2 * firsts.len() > self.w.dialect.target.vector_registers())
    }

    fn statement(&mut self, statement: &Statement) {
        match statement {
            Statement::Let(value, expression) => self.define(*value, expression),
            Statement::Index(index, value) => {
                let value = self.w.size(value);
                self.index(index, &value);
            }
            Statement::IndexFrom(index, value) => self.index(index, &self.local(*value).name),
            Statement::Declare(variable, value) => {
                let (name, first) = (format!("r{}", variable.0), self.local(*value));
                self.w.line(&format!("{} {name} = {first};", self.w.type_name(first.ty)));
                if self.w.dialect.arch() == Some(Arch::X86_64) && first.constant.is_some() {
                    x86::conceal(&mut self.w, &name, first.ty);
                }
            }
            Statement::Assign(variable, value) => {
                self.w.line(&format!("r{} = {};", variable.0, self.local(*value)))
            }
            Statement::Store(access, value) => {
                let value = self.local(*value);
                memory::store(&mut self.w, access, &value);
            }
            Statement::Prefetch(array, offset, cache) => {
                memory::prefetch(&mut self.w, *array, offset, *cache)
            }
            Statement::Routine(body) => {
                self.routines += 1;
                let name = format!("{}_routine{}", self.kernel.name, self.routines);
                self.call("__attribute__((noinline)) static", &name, body);
            }
            // In C a workgroup is one work-item.
            Statement::Barrier => {}
            Statement::Transfer(_) | Statement::Overlap(_) => unreachable!("only a GPU has {statement:?}"),
            Statement::Vtcm(statement) => self.vtcm(statement),
            Statement::Fault => {
                self.w.blocks.needs.dispatch = true;
                self.w.line(if self.w.dialect.is_c99() {
                    "fault = 1;"
                } else {
                    "__atomic_store_n(d->fault, d->site, __ATOMIC_RELAXED);"
                });
            }
            Statement::For(index, body) => {
                let Range::Below(end) = &index.range else { unreachable!("a loop counts with an index") };
                let (counter, end) = (self.declaration(index), self.w.size(end));
                self.w.blocks.open(&format!("for ({counter} = 0, end = {end}; {index} < end; {index}++)"));
                self.w.blocks.introduce(index);
                self.block(body);
                self.w.blocks.close();
            }
            Statement::If(condition, then, otherwise) => {
                self.w.blocks.open(&format!("if ({})", self.local(*condition)));
                self.block(then);
                if !otherwise.is_empty() {
                    self.w.blocks.otherwise();
                    self.block(otherwise);
                }
                self.w.blocks.close();
            }
        }
    }

    fn vtcm(&mut self, statement: &Vtcm) {
        self.w.blocks.needs.dispatch = true;
        match statement {
            Vtcm::Allocate { array, bytes, alignment } => {
                self.w.blocks.introduce_array(*array);
                let (element, name) = (self.element_type(array.0 as usize), self.w.blocks.array(*array));
                self.w.line(&format!("{element} *{name} = d->runtime->vtcm_allocate({bytes}, {alignment});"));
            }
            Vtcm::UnlessAllocated(array, unwind) => {
                self.w.blocks.open(&format!("if (!a{})", array.0));
                self.block(unwind);
                self.statement(&Statement::Fault);
                self.w.line("return;");
                self.w.blocks.close();
            }
            Vtcm::Free(array) => self.w.line(&format!("d->runtime->vtcm_free(a{});", array.0)),
            Vtcm::Scoped(..) | Vtcm::Aligned(..) => {
                unreachable!("allocations are lowered before they are printed")
            }
        }
    }

    fn define(&mut self, value: Value, expression: &Expression) {
        let (n, ty) = (value.0 as usize, self.kernel.values[value.0 as usize]);
        if self.uses[n] == 0 {
            return;
        }
        let operands: Vec<_> = expression.operands().into_iter().map(|operand| self.local(operand)).collect();
        let (w, operands) = (&mut self.w, &operands.iter().collect::<Vec<_>>()[..]);
        let once = self.uses[n] == 1;
        w.inlines = n >= self.named
            && ty.lanes == 1
            && ty.dtype.is_integer()
            && operands.iter().all(|x| x.ty.dtype.is_integer())
            && (once || matches!(expression, Expression::Constant(_)));
        let mut local = match expression {
            Expression::Constant(bits) => w.constant(ty, *bits),
            Expression::Size(value) => {
                let value = size::print_number(&mut w.blocks, value);
                w.define(ty, &value)
            }
            Expression::LaneNumbers => w.lane_numbers(ty),
            Expression::Read(variable) => w.define(ty, &format!("r{}", variable.0)),
            Expression::Load(access) => memory::load(w, ty, access),
            Expression::Splat(_) => w.splat(operands[0], ty.lanes),
            Expression::Extract(_, lane) => w.extract(operands[0], *lane),
            Expression::Shuffle(_, _, lanes) => operations::shuffle(w, operands[0], operands[1], lanes),
            Expression::Bitcast(_) => operations::bitcast(w, operands[0], ty.dtype),
            Expression::Unary(op, _) => w.apply(Operation::Unary(*op), ty, operands),
            Expression::Binary(op, ..) => w.apply(Operation::Binary(*op), ty, operands),
            Expression::Compare(op, ..) => w.apply(Operation::Compare(*op), ty, operands),
            Expression::Select(..) => w.apply(Operation::Select, ty, operands),
            Expression::MulAdd(..) => w.apply(Operation::MulAdd, ty, operands),
            Expression::Convert(_) => w.convert(operands[0], ty.dtype),
            Expression::Collective(_) => unreachable!("in C a workgroup has no subgroup"),
            Expression::Target(op, _) => operations::target_op(w.dialect, *op, ty)
                .expect("the others have been expanded")(
                w, ty, operands
            ),
        };
        w.inlines = false;
        local.spent &= once;
        local.in_memory &= once || local.constant.is_some();
        self.locals[n] = Some(local);
    }
}
