//! Prints a kernel as a C function and its entry point.

use std::collections::BTreeSet;

use precast_artifact::Arch;
use precast_kernel::{Cache, Expression, Kernel, Scope, Statement, Type, Value};
use precast_tensor::{DType, Range, Symbol};

use super::writer::{Local, Operation, Writer};
use super::{Dialect, memory, size, x86};

/// The C that defines `kernel`. The work is in a function of its own, which is inlined again,
/// because gcc heeds `restrict` only on parameters.
pub fn print(kernel: &Kernel, dialect: Dialect) -> String {
    let mut printer = Printer {
        kernel,
        w: Writer::new(dialect),
        locals: vec![None; kernel.values.len()],
        uses: vec![0; kernel.values.len()],
        routines: Vec::new(),
    };
    printer.count_uses(&kernel.body, 0, &mut vec![0; kernel.values.len()]);
    let (parameters, arguments): (Vec<_>, Vec<_>) = printer.parameters().into_iter().unzip();
    printer.block(&kernel.body);
    let (name, body) = (&kernel.name, printer.w.text);
    let (parameters, arguments) = (parameters.join(", "), arguments.join(", "));
    format!(
        "{}\nstatic void {name}_body({parameters}) {{\n{body}}}\n\n\
         ENTRY void {name}(const struct precast_dispatch *d, void *scratch, u32 x, u32 y, u32 z) {{\n{}  \
         {name}_body({arguments});\n}}\n",
        printer.routines.concat(),
        scalars(kernel),
    )
}

fn scalars(kernel: &Kernel) -> String {
    let line = |(n, symbol): (usize, &Symbol)| format!("  i64 {symbol} = d->scalars[{n}];\n");
    kernel.scalars.iter().enumerate().map(line).collect()
}

struct Printer<'a> {
    kernel: &'a Kernel,
    w: Writer<'a>,
    /// What holds each value that has been printed.
    locals: Vec<Option<Local>>,
    /// How often each value is used, where a use inside a further loop counts as several.
    uses: Vec<u32>,
    /// The functions that routines have become.
    routines: Vec<String>,
}

impl Printer<'_> {
    /// The body's parameters, each with its argument. Declares the private arrays on the way.
    fn parameters(&mut self) -> Vec<(String, String)> {
        let mut parameters = vec![("const struct precast_dispatch *d".to_owned(), "d".to_owned())];
        let workgroup = self.kernel.workgroup.iter().zip(["x", "y", "z"]);
        parameters.extend(workgroup.map(|(symbol, axis)| (format!("i64 {symbol}"), axis.into())));
        parameters
            .extend(self.kernel.scalars.iter().map(|symbol| (format!("i64 {symbol}"), symbol.to_string())));
        for (n, array) in self.kernel.arrays.iter().enumerate() {
            let element = self.element_type(n);
            let address = match &array.scope {
                Scope::Global { binding, .. } => format!("d->bindings[{binding}]"),
                Scope::Local(offset) => format!("(void *)&((u8 *)scratch)[{}]", size::print(offset)),
                Scope::Private(count) => {
                    self.w.line(&format!("_Alignas(64) {element} a{n}[{}];", count.max(&1)));
                    continue;
                }
            };
            parameters.push((format!("{element} *restrict a{n}"), address));
        }
        parameters
    }

    fn element_type(&self, array: usize) -> String {
        match self.kernel.arrays[array].dtype {
            dtype if dtype.arithmetic() == dtype => self.w.type_name(Type::scalar(dtype)),
            dtype => format!("u{}", 8 * dtype.bytes()),
        }
    }

    /// Prints a routine as a function of the names that it uses and does not define, and gives the call.
    fn routine(&mut self, block: &[Statement]) -> String {
        let outer = (std::mem::take(&mut self.w.text), std::mem::replace(&mut self.w.depth, 1));
        self.block(block);
        let body = std::mem::replace(&mut self.w.text, outer.0);
        self.w.depth = outer.1;

        let (mut parameters, mut arguments) = (Vec::new(), Vec::new());
        for word in body.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').collect::<BTreeSet<_>>() {
            parameters.push(
                match word.split_at_checked(1).map(|(kind, number)| (kind, number.parse::<usize>())) {
                    Some(("a", Ok(array))) => format!("{} *restrict {word}", self.element_type(array)),
                    Some(("n" | "s" | "v", Ok(_))) if !body.contains(&format!("i64 {word} =")) => {
                        format!("i64 {word}")
                    }
                    _ if word == "d" => "const struct precast_dispatch *d".into(),
                    _ => continue,
                },
            );
            arguments.push(word);
        }
        let name = format!("{}_routine{}", self.kernel.name, self.routines.len());
        let parameters = parameters.join(", ");
        self.routines
            .push(format!("\n__attribute__((noinline)) static void {name}({parameters}) {{\n{body}}}\n"));
        format!("{name}({});", arguments.join(", "))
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
        for stretch in block.split_inclusive(|statement| matches!(statement, Statement::For(..))) {
            let tile = self.start_of_tile(stretch).filter(|_| self.w.dialect.arch() == Some(Arch::X86_64));
            for (n, statement) in stretch.iter().enumerate() {
                if tile == Some(n) {
                    x86::vacate(&mut self.w);
                }
                self.statement(statement);
            }
        }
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

    fn nested(&mut self, opening: &str, block: &[Statement]) {
        self.w.line(&format!("{opening} {{"));
        self.w.depth += 1;
        self.block(block);
        self.w.depth -= 1;
        self.w.line("}");
    }

    fn statement(&mut self, statement: &Statement) {
        let line = match statement {
            Statement::Let(value, expression) => return self.define(*value, expression),
            Statement::Index(symbol, value) => format!("i64 {symbol} = {};", size::print(value)),
            Statement::IndexFrom(symbol, value) => format!("i64 {symbol} = {};", self.local(*value)),
            Statement::Declare(variable, value) => {
                let first = self.local(*value);
                let name = format!("r{}", variable.0);
                self.w.line(&format!("{} {name} = {first};", self.w.type_name(first.ty)));
                if self.w.dialect.arch() == Some(Arch::X86_64) && first.constant.is_some() {
                    x86::conceal(&mut self.w, &name, first.ty);
                }
                return;
            }
            Statement::Assign(variable, value) => format!("r{} = {};", variable.0, self.local(*value)),
            Statement::Store(access, value) => {
                let value = self.local(*value);
                return memory::store(&mut self.w, access, &value);
            }
            Statement::Prefetch(array, offset, cache) => {
                let (array, offset) = (format!("a{}", array.0), size::print(offset));
                let locality = if *cache == Cache::L1 { 3 } else { 2 };
                format!(
                    "__builtin_prefetch((void *)((uintptr_t){array} + sizeof *{array} * ({offset})), 0, {locality});"
                )
            }
            Statement::Routine(body) => self.routine(body),
            Statement::Fault => "__atomic_store_n(d->fault, d->site, __ATOMIC_RELAXED);".into(),
            Statement::For(index, body) => {
                let Range::Below(end) = &index.range else { unreachable!("a loop counts with an index") };
                let end = size::print(end);
                return self
                    .nested(&format!("for (i64 {index} = 0, end = {end}; {index} < end; {index}++)"), body);
            }
            Statement::If(condition, then, otherwise) => {
                self.nested(&format!("if ({})", self.local(*condition)), then);
                if !otherwise.is_empty() {
                    self.nested("else", otherwise);
                }
                return;
            }
        };
        self.w.line(&line);
    }

    fn define(&mut self, value: Value, expression: &Expression) {
        let (n, ty) = (value.0 as usize, self.kernel.values[value.0 as usize]);
        if self.uses[n] == 0 {
            return;
        }
        let operands: Vec<_> = expression.operands().into_iter().map(|operand| self.local(operand)).collect();
        let (w, operands) = (&mut self.w, &operands.iter().collect::<Vec<_>>()[..]);
        let mut local = match expression {
            Expression::Constant(bits) => w.constant(ty, *bits),
            Expression::Size(value) => w.define(Type::scalar(DType::I64), &size::print(value)),
            Expression::LaneNumbers => w.lane_numbers(ty),
            Expression::Read(variable) => w.define(ty, &format!("r{}", variable.0)),
            Expression::Load(access) => memory::load(w, ty, access),
            Expression::Splat(_) => w.splat(operands[0], ty.lanes),
            Expression::Extract(_, lane) => w.define(ty, &w.lane(operands[0], &lane.to_string())),
            Expression::Shuffle(_, _, lanes) => w.shuffle(operands[0], operands[1], lanes),
            Expression::Bitcast(_) => w.bitcast(operands[0], ty.dtype),
            Expression::Unary(op, _) => w.apply(Operation::Unary(*op), ty, operands),
            Expression::Binary(op, ..) => w.apply(Operation::Binary(*op), ty, operands),
            Expression::Compare(op, ..) => w.apply(Operation::Compare(*op), ty, operands),
            Expression::Select(..) => w.apply(Operation::Select, ty, operands),
            Expression::MulAdd(..) => w.apply(Operation::MulAdd, ty, operands),
            Expression::Convert(_) => w.convert(operands[0], ty.dtype),
            Expression::Target(op, _) => w.apply(Operation::Target(*op), ty, operands),
        };
        let once = self.uses[n] == 1;
        local.spent &= once;
        local.in_memory &= once || local.constant.is_some();
        self.locals[n] = Some(local);
    }
}
