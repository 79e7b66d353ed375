//! Writes kernels. A pure expression is computed once, outside every loop that it does not need.

mod collectives;
mod control;
mod expressions;
mod memory;
mod placement;

use std::collections::{BTreeSet, HashMap};

use precast_tensor::{Range, Size, Symbol};

pub use self::expressions::Operand;
use crate::{ArrayDecl, Expression, Kernel, Statement, Type, Value};

/// A block that is still being written.
#[derive(Default)]
struct Open {
    statements: Vec<Statement>,
    known: HashMap<(Expression, Type), Value>,
    /// Whether it runs only under a condition, so that nothing may be moved out of it.
    guarded: bool,
    /// Whether it is a routine, which sees no value from outside.
    sealed: bool,
}

/// What is known of a value.
struct Definition {
    ty: Type,
    /// The depth of its block.
    depth: usize,
    /// Its bits, if it is a constant.
    bits: Option<u64>,
}

/// A kernel that is being written.
pub struct Builder {
    open: Vec<Open>,
    arrays: Vec<ArrayDecl>,
    variables: Vec<Type>,
    values: Vec<Definition>,
    /// For each index the depth of its block.
    indices: Vec<usize>,
    scalars: BTreeSet<Symbol>,
    workgroup: [Symbol; 3],
    items: Vec<Symbol>,
    scratch_bytes: Size,
}

impl Builder {
    /// Starts a kernel for a grid of this many workgroups in x, y and z.
    pub fn new(grid: &[Size; 3]) -> Self {
        Self {
            open: vec![Open::default()],
            arrays: Vec::new(),
            variables: Vec::new(),
            values: Vec::new(),
            indices: vec![0; 3],
            scalars: BTreeSet::new(),
            workgroup: [0, 1, 2].map(|n| Symbol { id: n as u32, range: Range::Below(grid[n].clone()) }),
            items: Vec::new(),
            scratch_bytes: 0.into(),
        }
    }

    /// A builder of statements for a finished kernel, whose own values and arrays follow that one's.
    /// It must introduce no index and no variable.
    pub(crate) fn continuing(kernel: &Kernel) -> Self {
        let values = kernel.values.iter().map(|&ty| Definition { ty, depth: 0, bits: None }).collect();
        Self { values, arrays: kernel.arrays.clone(), ..Self::new(&[1, 1, 1].map(Size::from)) }
    }

    /// The statements that `write` makes, which share nothing with earlier ones.
    pub(crate) fn statements(&mut self, write: impl FnOnce(&mut Self)) -> Vec<Statement> {
        write(self);
        std::mem::take(&mut self.open[0]).statements
    }

    /// The same, where what `write` returns must be the last, and is given the name `value`.
    pub(crate) fn redefine(
        &mut self,
        value: Value,
        write: impl FnOnce(&mut Self) -> Value,
    ) -> Vec<Statement> {
        let result = write(self);
        let mut statements = self.statements(|_| {});
        match statements.last_mut() {
            Some(Statement::Let(last, _)) if *last == result => *last = value,
            _ => unreachable!("a definition ends with its result"),
        }
        statements
    }

    /// The finished kernel, and the scratch memory that a workgroup of it needs.
    pub fn finish(mut self, name: String) -> (Kernel, Size) {
        let kernel = Kernel {
            name,
            scalars: self.scalars.into_iter().collect(),
            workgroup: self.workgroup,
            items: self.items,
            arrays: self.arrays,
            values: self.values.into_iter().map(|value| value.ty).collect(),
            variables: self.variables,
            body: self.open.swap_remove(0).statements,
        };
        (kernel, self.scratch_bytes)
    }

    /// This workgroup's x, y and z.
    pub fn workgroup(&self) -> [Size; 3] {
        self.workgroup.each_ref().map(|symbol| match &symbol.range {
            Range::Below(end) if end.is(1) => 0.into(),
            _ => symbol.into(),
        })
    }

    /// Gives a workgroup `count` work-items along its next axis, and this one's place among them.
    /// It comes ahead of all loops and branches.
    pub fn work_items(&mut self, count: usize) -> Size {
        let item = self.placeholder(count);
        self.items.push(item.clone());
        if count == 1 { 0.into() } else { Size::from(&item) }
    }

    /// Waits for the other work-items, and for what they have stored to shared arrays.
    pub fn barrier(&mut self) {
        self.push(Statement::Barrier);
    }

    /// Records a bad index.
    pub fn fault(&mut self) {
        self.push(Statement::Fault);
    }
}
