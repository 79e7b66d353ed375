//! What the names in a kernel stand for.

use std::collections::HashMap;

use super::kernel::{Kernel, Preset, SHARED_START, Space};
use super::syntax::Result;
use super::types::Type;
use crate::registers::Row;

#[derive(Clone, Copy)]
pub struct Variable {
    pub space: Space,
    pub alignment: usize,
    /// Nothing for the array of dynamic shared memory.
    pub bytes: Option<usize>,
}

#[derive(Clone, Copy)]
pub enum Symbol {
    Register(Row, Type),
    Variable(Variable, Preset),
}

/// What one pair of braces declares.
#[derive(Default)]
struct Names<'a> {
    symbols: HashMap<&'a str, Symbol>,
    /// The registers declared as `%r<100>`, each of which gets a row when it is first named.
    families: HashMap<&'a str, (usize, Type)>,
}

/// A kernel that is being decoded.
pub struct Scope<'a> {
    pub kernel: Kernel,
    /// The module's variables, which take up space only in the kernels that name them.
    outer: &'a HashMap<&'a str, Variable>,
    names: Vec<Names<'a>>,
    presets: HashMap<(Type, Preset), Row>,
    dynamic_alignment: usize,
}

impl<'a> Scope<'a> {
    pub fn new(name: &str, outer: &'a HashMap<&'a str, Variable>) -> Self {
        // The first two rows stand for operands that an instruction does not have.
        let kernel = Kernel { name: name.to_owned(), rows: 2, ..Kernel::default() };
        Self { kernel, outer, names: vec![Names::default()], presets: HashMap::new(), dynamic_alignment: 1 }
    }

    pub fn open(&mut self) {
        self.names.push(Names::default());
    }

    /// Leaves a pair of braces, and says whether they were the kernel's own.
    pub fn close(&mut self) -> bool {
        self.names.pop();
        self.names.len() == 1
    }

    pub fn finish(mut self) -> Kernel {
        self.kernel.static_shared = self.kernel.static_shared.next_multiple_of(self.dynamic_alignment);
        self.kernel
    }

    pub fn new_row(&mut self, kind: Type) -> Row {
        let row = Row(self.kernel.rows as u32);
        self.kernel.rows += 1 + usize::from(kind.is_wide());
        row
    }

    pub fn preset(&mut self, kind: Type, preset: Preset) -> Row {
        if let Some(&row) = self.presets.get(&(kind, preset)) {
            return row;
        }
        let row = self.new_row(kind);
        self.kernel.presets.push((row, kind, preset));
        self.presets.insert((kind, preset), row);
        row
    }

    fn declare(&mut self, name: &'a str, symbol: Symbol) -> Result {
        let depth = self.names.len() - 1;
        self.names[depth]
            .symbols
            .insert(name, symbol)
            .map_or(Ok(()), |_| Err(format!("`{name}` is declared twice")))
    }

    pub fn declare_registers(&mut self, name: &'a str, count: Option<usize>, kind: Type) -> Result {
        let Some(count) = count else {
            let row = self.new_row(kind);
            return self.declare(name, Symbol::Register(row, kind));
        };
        let depth = self.names.len() - 1;
        let earlier = self.names[depth].families.insert(name, (count, kind));
        earlier.map_or(Ok(()), |_| Err(format!("`{name}` is declared twice")))
    }

    pub fn declare_variable(&mut self, name: &'a str, variable: Variable) -> Result {
        let symbol = self.place(variable);
        self.declare(name, symbol)
    }

    fn place(&mut self, variable: Variable) -> Symbol {
        let Some(bytes) = variable.bytes else {
            self.dynamic_alignment = self.dynamic_alignment.max(variable.alignment);
            return Symbol::Variable(variable, Preset::DynamicSharedStart);
        };
        let append = |end: &mut usize| {
            *end = end.next_multiple_of(variable.alignment) + bytes;
            *end - bytes
        };
        let address = match variable.space {
            Space::Shared => SHARED_START as usize + append(&mut self.kernel.static_shared),
            Space::Local => append(&mut self.kernel.local),
            _ => {
                let start = append(&mut self.kernel.parameters.last().map_or(0, |last| last.end));
                self.kernel.parameters.push(start..start + bytes);
                start
            }
        };
        Symbol::Variable(variable, Preset::Constant(address as u64))
    }

    pub fn find(&mut self, name: &'a str) -> Result<Symbol> {
        for depth in (0..self.names.len()).rev() {
            if let Some(&symbol) = self.names[depth].symbols.get(name) {
                return Ok(symbol);
            }
            let (family, number) =
                name.split_at(name.trim_end_matches(|last: char| last.is_ascii_digit()).len());
            if let Some(&(count, kind)) = self.names[depth].families.get(family)
                && number.parse().is_ok_and(|number: usize| number < count)
            {
                let symbol = Symbol::Register(self.new_row(kind), kind);
                self.names[depth].symbols.insert(name, symbol);
                return Ok(symbol);
            }
        }
        let symbol = self.place(*self.outer.get(name).ok_or_else(|| format!("`{name}` is not declared"))?);
        self.names[0].symbols.insert(name, symbol);
        Ok(symbol)
    }
}

/// The special register of this name.
pub fn special(name: &str) -> Option<Preset> {
    let (vector, axis) = match name {
        "%laneid" => return Some(Preset::Lane),
        "%globaltimer" => return Some(Preset::Time),
        _ => name.split_once('.')?,
    };
    let axis = ["x", "y", "z"].iter().position(|known| *known == axis)?;
    match vector {
        "%tid" => Some(Preset::Thread(axis)),
        "%ntid" => Some(Preset::Threads(axis)),
        "%ctaid" => Some(Preset::Block(axis)),
        "%nctaid" => Some(Preset::Blocks(axis)),
        _ => None,
    }
}
