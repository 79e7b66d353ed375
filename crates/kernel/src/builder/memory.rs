//! Arrays and variables, and their loads and stores.

use precast_tensor::{DType, Size};

use super::{Builder, Open, Operand};
use crate::vtcm::Vtcm;
use crate::{Access, Array, ArrayDecl, Cache, Expression, Scope, Statement, Type, Value, Variable};

impl Builder {
    fn array(&mut self, dtype: DType, scope: Scope) -> Array {
        let alignment = if matches!(scope, Scope::Global { .. } | Scope::Vtcm) { dtype.bytes() } else { 64 };
        self.arrays.push(ArrayDecl { dtype, scope, alignment });
        Array(self.arrays.len() as u32 - 1)
    }

    /// The dispatch's next binding.
    pub fn global(&mut self, dtype: DType, written: bool) -> Array {
        let binding = self.arrays.iter().filter(|array| matches!(array.scope, Scope::Global { .. })).count();
        self.array(dtype, Scope::Global { binding, written })
    }

    /// An array in the workgroup's scratch memory.
    pub fn local(&mut self, dtype: DType, elements: impl Into<Size>) -> Array {
        let offset = self.scratch_bytes.clone();
        self.depth_of(&offset);
        self.scratch_bytes = &offset + (elements.into() * dtype.bytes()).round_up(64);
        self.array(dtype, Scope::Local(offset))
    }

    /// An array that the work-items of a workgroup share.
    pub fn shared(&mut self, dtype: DType, elements: usize) -> Array {
        self.array(dtype, Scope::Shared(elements))
    }

    /// A small array on the stack.
    pub fn private(&mut self, dtype: DType, elements: usize) -> Array {
        self.array(dtype, Scope::Private(elements))
    }

    /// Runs `body` with an array in VTCM, which lasts no longer.
    pub fn vtcm<T>(&mut self, dtype: DType, elements: usize, body: impl FnOnce(&mut Self, Array) -> T) -> T {
        let array = self.array(dtype, Scope::Vtcm);
        self.enclosed(|b| body(b, array), |block| Vtcm::Scoped(array, elements, block))
    }

    /// Runs `body` with its allocations of VTCM aligned to `bytes`.
    pub fn aligned<T>(&mut self, bytes: usize, body: impl FnOnce(&mut Self) -> T) -> T {
        self.enclosed(body, |block| Vtcm::Aligned(bytes, block))
    }

    fn enclosed<T>(
        &mut self,
        body: impl FnOnce(&mut Self) -> T,
        wrap: impl FnOnce(Vec<Statement>) -> Vtcm,
    ) -> T {
        self.open.push(Open { guarded: true, ..Open::default() });
        let result = body(self);
        let block = self.close();
        self.push(Statement::Vtcm(wrap(block)));
        result
    }

    /// Promises that an array's address is a multiple of `bytes`, on a target where that matters.
    pub fn assume_aligned(&mut self, array: Array, bytes: usize) {
        let alignment = &mut self.arrays[array.0 as usize].alignment;
        *alignment = bytes.max(*alignment);
    }

    /// A new variable that holds `first`.
    pub fn variable(&mut self, first: Value) -> Variable {
        let variable = Variable(self.variables.len() as u32);
        self.variables.push(self.ty(first));
        self.push(Statement::Declare(variable, first));
        variable
    }

    /// The type of a variable.
    pub fn variable_type(&self, variable: Variable) -> Type {
        self.variables[variable.0 as usize]
    }

    /// What a variable holds now.
    pub fn read(&mut self, variable: Variable) -> Value {
        self.define(self.depth(), self.variable_type(variable), Expression::Read(variable))
    }

    /// Changes a variable.
    pub fn assign(&mut self, variable: Variable, value: impl Into<Operand>) {
        let value = self.operand(value, self.variable_type(variable));
        self.push(Statement::Assign(variable, value));
    }

    /// Changes a variable by a function of what it holds.
    pub fn update(&mut self, variable: Variable, change: impl FnOnce(&mut Self, Value) -> Value) {
        let old = self.read(variable);
        let new = change(self, old);
        self.assign(variable, new);
    }

    /// Loads all lanes.
    pub fn load(&mut self, ty: Type, array: Array, offset: impl Into<Size>) -> Value {
        self.load_some(ty, Access { array, offset: offset.into(), count: None })
    }

    /// Loads the lanes that `access` counts.
    pub fn load_some(&mut self, ty: Type, access: Access) -> Value {
        let depth = self.depth_of_access(&access);
        match self.arrays[access.array.0 as usize].scope {
            Scope::Global { written: false, .. } => self.pure(depth, ty, Expression::Load(access)),
            _ => self.define(self.depth(), ty, Expression::Load(access)),
        }
    }

    /// Stores all lanes.
    pub fn store(&mut self, array: Array, offset: impl Into<Size>, value: Value) {
        self.store_some(Access { array, offset: offset.into(), count: None }, value);
    }

    /// Stores the lanes that `access` counts.
    pub fn store_some(&mut self, access: Access, value: Value) {
        self.depth_of_access(&access);
        self.push(Statement::Store(access, value));
    }

    /// Asks for an element's cache line.
    pub fn prefetch(&mut self, array: Array, offset: Size, cache: Cache) {
        self.depth_of(&offset);
        self.push(Statement::Prefetch(array, offset, cache));
    }
}
