//! Questions about a program that the validator, the planner and the runtime all ask.

use precast_tensor::Size;

use crate::{Bound, BufferId, Dispatch, Program, Step, SymbolSource};

impl Step {
    /// The lists of steps directly inside this one.
    pub fn blocks(&self) -> [&[Step]; 2] {
        match self {
            Step::If { then, otherwise, .. } => [then, otherwise],
            Step::Loop { body, .. } => [body, &[]],
            _ => [&[], &[]],
        }
    }

    /// Calls `visit` on this step and then on every step inside it, in order.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Step)) {
        visit(self);
        self.blocks().into_iter().flatten().for_each(|step| step.walk(visit));
    }

    /// Calls `visit` on each buffer that this step names, leaving out the steps inside it.
    pub fn for_each_buffer(&self, mut visit: impl FnMut(BufferId)) {
        match self {
            Step::Dispatch(dispatch) => dispatch.bindings.iter().copied().for_each(visit),
            Step::Copy { from, to, .. } => [from.buffer, to.buffer].into_iter().for_each(visit),
            Step::Fill { to, .. } => visit(to.buffer),
            Step::Reserve(buffer) | Step::Bind { value: Bound::Read(buffer), .. } => visit(*buffer),
            Step::Bind { .. } | Step::Check(_) | Step::If { .. } | Step::Loop { .. } => {}
        }
    }

    /// Calls `visit` on each size that this step holds, leaving out the steps inside it.
    pub fn for_each_size(&self, mut visit: impl FnMut(&Size)) {
        match self {
            Step::Dispatch(dispatch) => {
                let costs = [&dispatch.scratch_bytes, &dispatch.flops, &dispatch.traffic_bytes];
                dispatch.scalars.iter().chain(&dispatch.grid).chain(costs).for_each(visit)
            }
            Step::Copy { from, to, bytes } => [&from.offset, &to.offset, bytes].into_iter().for_each(visit),
            Step::Fill { to, bytes, .. } => [&to.offset, bytes].into_iter().for_each(visit),
            Step::Check(check) => [&check.left, &check.right].into_iter().for_each(visit),
            Step::Bind { value: Bound::Size(size), .. } => visit(size),
            Step::If { condition, .. } | Step::Loop { condition, .. } => visit(condition),
            Step::Bind { .. } | Step::Reserve(_) => {}
        }
    }
}

impl Program {
    /// Calls `visit` on every step, nested ones included, in order.
    pub fn walk<'a>(&'a self, mut visit: impl FnMut(&'a Step)) {
        self.steps.iter().for_each(|step| step.walk(&mut visit));
    }

    /// Lets `edit` change every dispatch, nested ones included, in order.
    pub fn for_each_dispatch(&mut self, mut edit: impl FnMut(&mut Dispatch)) {
        let mut waiting: Vec<_> = self.steps.iter_mut().rev().collect();
        while let Some(step) = waiting.pop() {
            match step {
                Step::Dispatch(dispatch) => edit(dispatch),
                Step::If { then, otherwise, .. } => waiting.extend(then.iter_mut().chain(otherwise).rev()),
                Step::Loop { body, .. } => waiting.extend(body.iter_mut().rev()),
                _ => {}
            }
        }
    }

    /// Whether `size` depends on a symbol that only a step gives a value.
    pub fn is_late(&self, size: &Size) -> bool {
        let mut late = false;
        size.for_each_symbol(&mut |symbol| {
            late |= self.symbols[symbol.id as usize].source == SymbolSource::Step
        });
        late
    }

    /// `size` with the symbols under the model's names for them.
    pub fn spell(&self, size: &Size) -> String {
        size.to_string_with(&|symbol| self.symbols[symbol.id as usize].name.clone())
    }
}
