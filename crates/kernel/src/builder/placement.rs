//! Decides which of the open blocks each statement goes into.

use precast_tensor::{Range, Size};

use super::{Builder, Definition};
use crate::{Access, Expression, Statement, Type, Value};

impl Builder {
    /// Writes `body` as far out as the indices in `needs` allow, ahead of the loops left behind.
    /// It must use no other index and no value from those loops.
    pub fn hoisted<T>(&mut self, needs: &[Size], body: impl FnOnce(&mut Self) -> T) -> T {
        let depth = needs.iter().map(|size| self.depth_of(size)).max().unwrap_or(0);
        let inner = self.open.split_off(depth.max(self.outermost()) + 1);
        let result = body(self);
        self.open.extend(inner);
        result
    }

    /// Whether `value`'s block is still open, so that it may be used here.
    pub fn is_visible(&self, value: Value) -> bool {
        let defines =
            |statement: &Statement| matches!(statement, Statement::Let(other, _) if *other == value);
        let depth = self.values[value.0 as usize].depth;
        depth >= self.horizon()
            && self.open.get(depth).is_some_and(|open| open.statements.iter().rev().any(defines))
    }

    pub(super) fn depth(&self) -> usize {
        self.open.len() - 1
    }

    /// The outermost block that something written here may move to.
    fn outermost(&self) -> usize {
        self.open.iter().rposition(|open| open.guarded).unwrap_or(0)
    }

    /// The outermost block whose values can be seen from here.
    fn horizon(&self) -> usize {
        self.open.iter().rposition(|open| open.sealed).unwrap_or(0)
    }

    /// The outermost block in which `size` means something. Notes the scalars that it needs.
    pub(super) fn depth_of(&mut self, size: &Size) -> usize {
        let mut depth = 0;
        size.for_each_symbol(&mut |symbol| match symbol.range {
            // To a builder that continues a kernel, all of that one's indices are outside.
            Range::Below(_) => {
                depth = self.indices.get(symbol.id as usize).map_or(depth, |&own| depth.max(own))
            }
            _ => drop(self.scalars.insert(symbol.clone())),
        });
        depth
    }

    pub(super) fn depth_of_access(&mut self, access: &Access) -> usize {
        [&access.offset].into_iter().chain(&access.count).map(|size| self.depth_of(size)).max().unwrap_or(0)
    }

    /// A pure expression of `operands`, as far out as they allow.
    pub(super) fn derived(&mut self, operands: &[Value], ty: Type, expression: Expression) -> Value {
        let depth = operands.iter().map(|value| self.values[value.0 as usize].depth).max().unwrap_or(0);
        self.pure(depth, ty, expression)
    }

    /// A pure expression that needs the block at `depth`. An equal one in sight is used again.
    pub(super) fn pure(&mut self, depth: usize, ty: Type, expression: Expression) -> Value {
        let key = (expression, ty);
        if let Some(&value) =
            self.open[depth.max(self.horizon())..].iter().find_map(|open| open.known.get(&key))
        {
            return value;
        }
        let depth = depth.max(self.outermost());
        let value = self.define(depth, ty, key.0.clone());
        self.open[depth].known.insert(key, value);
        value
    }

    pub(super) fn define(&mut self, depth: usize, ty: Type, expression: Expression) -> Value {
        let value = Value(self.values.len() as u32);
        let bits = if let Expression::Constant(bits) = expression { Some(bits) } else { None };
        self.values.push(Definition { ty, depth, bits });
        self.open[depth].statements.push(Statement::Let(value, expression));
        value
    }

    pub(super) fn push(&mut self, statement: Statement) {
        let depth = self.depth();
        self.open[depth].statements.push(statement);
    }

    pub(super) fn close(&mut self) -> Vec<Statement> {
        self.open.pop().map(|open| open.statements).unwrap_or_default()
    }
}
