//! Checks that the work-items of a workgroup reach each barrier and each collective together. A GPU hangs if they do not.

use std::collections::HashSet;

use precast_tensor::{Range, Size, Symbol};

use crate::{Expression, Kernel, Scope, Statement, Value};

/// Whether no branch or loop around a barrier or a collective can differ between work-items.
pub fn are_reached_together(kernel: &Kernel) -> bool {
    let indices = kernel.items.iter().cloned().collect();
    kernel.items.is_empty()
        || Divergence { kernel, indices, values: HashSet::new() }.block(&kernel.body, false)
}

/// What may differ between work-items. Whatever can be written is taken to.
struct Divergence<'a> {
    kernel: &'a Kernel,
    indices: HashSet<Symbol>,
    values: HashSet<Value>,
}

impl Divergence<'_> {
    fn block(&mut self, block: &[Statement], is_parted: bool) -> bool {
        block.iter().all(|statement| self.statement(statement, is_parted))
    }

    fn statement(&mut self, statement: &Statement, is_parted: bool) -> bool {
        let operands_differ = statement.operands().iter().any(|value| self.values.contains(value));
        match statement {
            Statement::Barrier => return !is_parted,
            Statement::Let(_, Expression::Collective(_)) if is_parted => return false,
            Statement::Routine(body) => return self.block(body, is_parted),
            Statement::For(Symbol { range, .. }, body) => {
                return self.block(body, is_parted || matches!(range, Range::Below(end) if self.size(end)));
            }
            Statement::If(_, then, otherwise) => {
                return [then, otherwise].iter().all(|arm| self.block(arm, is_parted || operands_differ));
            }
            Statement::Let(value, expression) if operands_differ || self.source(expression) => {
                self.values.insert(*value);
            }
            Statement::Index(index, size) if self.size(size) => drop(self.indices.insert(index.clone())),
            Statement::IndexFrom(index, _) if operands_differ => drop(self.indices.insert(index.clone())),
            _ => {}
        }
        true
    }

    /// Whether an expression may differ even where its operands do not.
    fn source(&self, expression: &Expression) -> bool {
        match expression {
            Expression::Read(_) | Expression::Collective(_) => true,
            Expression::Size(size) => self.size(size),
            Expression::Load(access) => {
                let scope = &self.kernel.arrays[access.array.0 as usize].scope;
                !matches!(scope, Scope::Global { written: false, .. })
                    || access.count.iter().chain([&access.offset]).any(|size| self.size(size))
            }
            _ => false,
        }
    }

    fn size(&self, size: &Size) -> bool {
        let mut differs = false;
        size.for_each_symbol(&mut |symbol| differs |= self.indices.contains(symbol));
        differs
    }
}
