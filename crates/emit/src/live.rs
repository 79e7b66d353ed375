//! Removes what a kernel defines and never uses.

use std::collections::HashSet;

use precast_kernel::{Expression, Kernel, Statement, Value, Variable};
use precast_tensor::{Range, Size};

#[derive(Default)]
struct Used {
    values: HashSet<Value>,
    variables: HashSet<Variable>,
    indices: HashSet<String>,
}

/// `kernel` with only what its stores, its copies and its faults need.
pub fn pruned(kernel: &Kernel) -> Kernel {
    let mut kernel = kernel.clone();
    // A loop reads a variable ahead of assigning it, so each sweep trusts the one before on those.
    let mut read: HashSet<_> = (0..kernel.variables.len() as u32).map(Variable).collect();
    loop {
        let mut used = Used::default();
        used.sweep(&mut kernel.body, &read);
        if used.variables == read {
            return kernel;
        }
        read = used.variables;
    }
}

impl Used {
    fn sweep(&mut self, block: &mut Vec<Statement>, read: &HashSet<Variable>) {
        block.reverse();
        block.retain_mut(|statement| {
            let is_needed = self.needs(statement, read);
            self.values.extend(statement.operands().into_iter().filter(|_| is_needed));
            is_needed
        });
        block.reverse();
    }

    /// Whether `statement` must stay. If so, notes the indices and the variable that it uses.
    fn needs(&mut self, statement: &mut Statement, read: &HashSet<Variable>) -> bool {
        match statement {
            Statement::Let(value, _) if !self.values.contains(value) => return false,
            Statement::Index(index, _) | Statement::IndexFrom(index, _)
                if !self.indices.contains(&index.to_string()) =>
            {
                return false;
            }
            Statement::Declare(variable, _) | Statement::Assign(variable, _) => {
                return read.contains(variable);
            }
            Statement::Let(_, Expression::Read(variable)) => drop(self.variables.insert(*variable)),
            Statement::Let(_, Expression::Size(size))
            | Statement::Index(_, size)
            | Statement::Prefetch(_, size, _) => self.note(size),
            Statement::For(index, body) => {
                self.sweep(body, read);
                if let Range::Below(end) = &index.range {
                    self.note(end);
                }
            }
            Statement::If(_, then, otherwise) => {
                [then, otherwise].into_iter().for_each(|arm| self.sweep(arm, read))
            }
            _ => {}
        }
        for access in statement.accesses() {
            access.count.iter().chain([&access.offset]).for_each(|size| self.note(size));
        }
        true
    }

    fn note(&mut self, size: &Size) {
        size.for_each_symbol(&mut |symbol| self.indices.extend([symbol.to_string()]));
    }
}
