//! Writes kernels. A pure expression is computed once, outside every loop that it does not need.

mod memory;

use std::collections::{BTreeSet, HashMap};

use precast_tensor::{DType, Range, Size, Symbol};

use crate::{
    Access, Array, ArrayDecl, Binary, Cache, Compare, Expression, Kernel, Scope, Statement, TargetOp, Type,
    Unary, Value, Variable,
};

/// A value, or a number that takes the type of the value that it meets.
#[derive(Clone, Copy, Debug)]
pub enum Operand {
    /// A value. A scalar that meets a vector is repeated across it.
    Value(Value),
    /// A real number.
    Float(f64),
    /// An integer, wrapped to the width that it meets.
    Integer(i64),
}

impl From<Value> for Operand {
    fn from(value: Value) -> Self {
        Self::Value(value)
    }
}

impl From<f64> for Operand {
    fn from(number: f64) -> Self {
        Self::Float(number)
    }
}

impl From<i64> for Operand {
    fn from(number: i64) -> Self {
        Self::Integer(number)
    }
}

impl From<i32> for Operand {
    fn from(number: i32) -> Self {
        Self::Integer(number.into())
    }
}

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

/// A kernel that is being written.
pub struct Builder {
    open: Vec<Open>,
    arrays: Vec<ArrayDecl>,
    variables: Vec<Type>,
    /// For each value its type, the depth of its block, and its bits if it is a constant.
    values: Vec<(Type, usize, Option<u64>)>,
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

    /// The finished kernel, and the scratch memory that a workgroup of it needs.
    pub fn finish(mut self, name: String) -> (Kernel, Size) {
        let kernel = Kernel {
            name,
            scalars: self.scalars.into_iter().collect(),
            workgroup: self.workgroup,
            items: self.items,
            arrays: self.arrays,
            values: self.values.into_iter().map(|(ty, ..)| ty).collect(),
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

    // Arrays and variables.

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

    /// A new variable that holds `first`.
    pub fn variable(&mut self, first: Value) -> Variable {
        let variable = Variable(self.variables.len() as u32);
        self.variables.push(self.ty(first));
        self.push(Statement::Declare(variable, first));
        variable
    }

    /// What a variable holds now.
    pub fn read(&mut self, variable: Variable) -> Value {
        self.define(self.depth(), self.variables[variable.0 as usize], Expression::Read(variable))
    }

    /// Changes a variable.
    pub fn assign(&mut self, variable: Variable, value: impl Into<Operand>) {
        let value = self.operand(value, self.variables[variable.0 as usize]);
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

    /// Records a bad index.
    pub fn fault(&mut self) {
        self.push(Statement::Fault);
    }

    // Indices and control.

    /// An index that no statement defines, for algebra that substitutes it away again.
    pub fn placeholder(&mut self, end: impl Into<Size>) -> Symbol {
        self.indices.push(self.depth());
        Symbol { id: self.indices.len() as u32 - 1, range: Range::Below(end.into()) }
    }

    /// Names `value`, which the caller knows to lie in `0..end` here.
    pub fn index(&mut self, value: Size, end: impl Into<Size>) -> Size {
        if value.fixed().is_some() {
            return value;
        }
        self.depth_of(&value);
        let symbol = self.placeholder(end);
        self.push(Statement::Index(symbol.clone(), value));
        Size::from(&symbol)
    }

    /// An integer scalar, which the caller has held to `0..end`, as an index.
    pub fn index_from(&mut self, value: Value, end: impl Into<Size>) -> Size {
        let symbol = self.placeholder(end);
        self.push(Statement::IndexFrom(symbol.clone(), value));
        Size::from(&symbol)
    }

    /// Runs `body` for each index in `0..count`.
    pub fn repeat(&mut self, count: impl Into<Size>, body: impl FnOnce(&mut Self, Size)) {
        let count = count.into();
        match count.fixed() {
            Some(..=0) => {}
            Some(1) => body(self, 0.into()),
            _ => {
                self.depth_of(&count);
                self.open.push(Open::default());
                let symbol = self.placeholder(count);
                body(self, Size::from(&symbol));
                let body = self.close();
                self.push(Statement::For(symbol, body));
            }
        }
    }

    /// Runs `arm` with `true` where the `bool` scalar `condition` holds, and else with `false`.
    pub fn branch(&mut self, condition: Value, mut arm: impl FnMut(&mut Self, bool)) {
        if let Some(bits) = self.constant_bits(condition) {
            return arm(self, bits != 0);
        }
        let [then, otherwise] = [true, false].map(|taken| {
            self.open.push(Open { guarded: true, ..Open::default() });
            arm(self, taken);
            self.close()
        });
        self.push(Statement::If(condition, then, otherwise));
    }

    /// Runs `body` where the `bool` scalar `condition` holds.
    pub fn when(&mut self, condition: Value, body: impl FnOnce(&mut Self)) {
        let mut body = Some(body);
        self.branch(condition, |b, taken| body.take_if(|_| taken).map_or((), |body| body(b)));
    }

    /// Writes `body` as a routine. A C compiler that sees a tile and the loops around it together
    /// keeps their constants in registers, and spills the tile's sums to make room.
    pub fn routine(&mut self, body: impl FnOnce(&mut Self)) {
        self.open.push(Open { guarded: true, sealed: true, ..Open::default() });
        body(self);
        let body = self.close();
        self.push(Statement::Routine(body));
    }

    /// The `bool` scalar `a < b`, which is a constant where ranges decide it.
    pub fn size_less(&mut self, a: impl Into<Size>, b: impl Into<Size>) -> Value {
        let (a, b) = (a.into(), b.into());
        let holds = (&a + 1).known_at_most(&b);
        if holds || b.known_at_most(&a) {
            return self.constant(Type::scalar(DType::Bool), holds.into());
        }
        let (a, b) = (self.size(a), self.size(b));
        self.less(a, b)
    }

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
        let depth = self.values[value.0 as usize].1;
        depth >= self.horizon()
            && self.open.get(depth).is_some_and(|open| open.statements.iter().rev().any(defines))
    }

    // Expressions.

    /// The type of a value.
    pub fn ty(&self, value: Value) -> Type {
        self.values[value.0 as usize].0
    }

    /// The bits in each lane of a value, if it is a constant.
    pub fn constant_bits(&self, value: Value) -> Option<u64> {
        self.values[value.0 as usize].2
    }

    /// These bits in every lane.
    pub fn constant(&mut self, ty: Type, bits: u64) -> Value {
        self.pure(0, ty, Expression::Constant(bits & u64::MAX >> (64 - 8 * ty.dtype.bytes())))
    }

    /// An operand as a value of type `ty`.
    pub fn operand(&mut self, operand: impl Into<Operand>, ty: Type) -> Value {
        match (operand.into(), ty.dtype) {
            (Operand::Value(value), _) => self.splat(value, ty.lanes),
            (Operand::Float(number), DType::F32) => self.constant(ty, (number as f32).to_bits().into()),
            (Operand::Float(number), DType::F64) => self.constant(ty, number.to_bits()),
            (Operand::Float(number), _) => self.constant(ty, number as i64 as u64),
            (Operand::Integer(number), DType::F32 | DType::F64) => self.operand(number as f64, ty),
            (Operand::Integer(number), _) => self.constant(ty, number as u64),
        }
    }

    /// A size as an `i64` scalar.
    pub fn size(&mut self, size: impl Into<Size>) -> Value {
        let (size, ty) = (size.into(), Type::scalar(DType::I64));
        match size.fixed() {
            Some(number) => self.operand(number, ty),
            None => {
                let depth = self.depth_of(&size);
                self.pure(depth, ty, Expression::Size(size))
            }
        }
    }

    /// 0, 1, 2 and so on across the lanes.
    pub fn lane_numbers(&mut self, ty: Type) -> Value {
        self.pure(0, ty, Expression::LaneNumbers)
    }

    /// A scalar in each of `lanes` lanes. A vector stays as it is.
    pub fn splat(&mut self, value: Value, lanes: usize) -> Value {
        let ty = Type::vector(self.ty(value).dtype, lanes);
        match self.constant_bits(value) {
            _ if lanes == 1 || self.ty(value).lanes > 1 => value,
            Some(bits) => self.constant(ty, bits),
            None => self.derived(&[value], ty, Expression::Splat(value)),
        }
    }

    /// One lane.
    pub fn extract(&mut self, value: Value, lane: usize) -> Value {
        match self.ty(value) {
            Type { lanes: 1, .. } => value,
            ty => self.derived(&[value], Type::scalar(ty.dtype), Expression::Extract(value, lane)),
        }
    }

    /// These lanes of `a` and `b` laid end to end.
    pub fn shuffle(&mut self, a: Value, b: Value, lanes: Vec<usize>) -> Value {
        self.derived(&[a, b], Type::vector(self.ty(a).dtype, lanes.len()), Expression::Shuffle(a, b, lanes))
    }

    /// A function of each lane.
    pub fn unary(&mut self, op: Unary, x: Value) -> Value {
        self.derived(&[x], self.ty(x), Expression::Unary(op, x))
    }

    /// A function of each pair of lanes.
    pub fn binary(&mut self, op: Binary, a: impl Into<Operand>, b: impl Into<Operand>) -> Value {
        let [a, b] = self.unify([a.into(), b.into()], 1);
        self.derived(&[a, b], self.ty(a), Expression::Binary(op, a, b))
    }

    /// A comparison of each pair of lanes.
    pub fn compare(&mut self, op: Compare, a: impl Into<Operand>, b: impl Into<Operand>) -> Value {
        let [a, b] = self.unify([a.into(), b.into()], 1);
        self.derived(&[a, b], self.ty(a).of(DType::Bool), Expression::Compare(op, a, b))
    }

    /// `then` where `condition` holds, and else `otherwise`.
    pub fn select(
        &mut self,
        condition: Value,
        then: impl Into<Operand>,
        otherwise: impl Into<Operand>,
    ) -> Value {
        let [then, otherwise] = self.unify([then.into(), otherwise.into()], self.ty(condition).lanes);
        if let Some(bits) = self.constant_bits(condition) {
            return if bits != 0 { then } else { otherwise };
        }
        let condition = self.splat(condition, self.ty(then).lanes);
        self.derived(
            &[condition, then, otherwise],
            self.ty(then),
            Expression::Select(condition, then, otherwise),
        )
    }

    /// `a * b + c`, fused for floats where the target can.
    pub fn mul_add(&mut self, a: impl Into<Operand>, b: impl Into<Operand>, c: impl Into<Operand>) -> Value {
        let [a, b, c] = self.unify([a.into(), b.into(), c.into()], 1);
        if !self.ty(a).dtype.is_float() {
            let product = self.mul(a, b);
            return self.add(product, c);
        }
        self.derived(&[a, b, c], self.ty(a), Expression::MulAdd(a, b, c))
    }

    /// Each lane as another type, as C converts it.
    pub fn convert(&mut self, x: Value, dtype: DType) -> Value {
        match self.ty(x) {
            ty if ty.dtype == dtype => x,
            ty => self.derived(&[x], ty.of(dtype), Expression::Convert(x)),
        }
    }

    /// The same bits as lanes of another type.
    pub fn bitcast(&mut self, x: Value, dtype: DType) -> Value {
        match self.ty(x) {
            ty if ty.dtype == dtype => x,
            ty => {
                let lanes = ty.lanes * ty.dtype.bytes() / dtype.bytes();
                self.derived(&[x], Type::vector(dtype, lanes), Expression::Bitcast(x))
            }
        }
    }

    /// An instruction that some targets have. Scalar operands are repeated across the lanes.
    pub fn target_op(&mut self, op: TargetOp, operands: &[Value]) -> Value {
        let lanes = operands.iter().map(|&value| self.ty(value).lanes).max().unwrap_or(1);
        let (takes, gives) = op.signature(lanes);
        let operands: Vec<_> = operands.iter().zip(takes).map(|(&x, ty)| self.splat(x, ty.lanes)).collect();
        self.derived(&operands, gives, Expression::Target(op, operands.clone()))
    }

    /// The operands as values of one type, with at least `lanes` lanes.
    fn unify<const N: usize>(&mut self, operands: [Operand; N], lanes: usize) -> [Value; N] {
        let types = operands.iter().filter_map(|operand| match operand {
            Operand::Value(value) => Some(self.ty(*value)),
            _ => None,
        });
        let widest = types.max_by_key(|ty| ty.lanes).expect("a number needs a value to take its type from");
        operands.map(|operand| self.operand(operand, Type::vector(widest.dtype, widest.lanes.max(lanes))))
    }

    // Placement.

    fn depth(&self) -> usize {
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
    fn depth_of(&mut self, size: &Size) -> usize {
        let mut depth = 0;
        size.for_each_symbol(&mut |symbol| match symbol.range {
            Range::Below(_) => depth = depth.max(self.indices[symbol.id as usize]),
            _ => drop(self.scalars.insert(symbol.clone())),
        });
        depth
    }

    fn depth_of_access(&mut self, access: &Access) -> usize {
        [&access.offset].into_iter().chain(&access.count).map(|size| self.depth_of(size)).max().unwrap_or(0)
    }

    fn derived(&mut self, operands: &[Value], ty: Type, expression: Expression) -> Value {
        let depth = operands.iter().map(|value| self.values[value.0 as usize].1).max().unwrap_or(0);
        self.pure(depth, ty, expression)
    }

    fn pure(&mut self, depth: usize, ty: Type, expression: Expression) -> Value {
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

    fn define(&mut self, depth: usize, ty: Type, expression: Expression) -> Value {
        let value = Value(self.values.len() as u32);
        let bits = if let Expression::Constant(bits) = expression { Some(bits) } else { None };
        self.values.push((ty, depth, bits));
        self.open[depth].statements.push(Statement::Let(value, expression));
        value
    }

    fn push(&mut self, statement: Statement) {
        let depth = self.depth();
        self.open[depth].statements.push(statement);
    }

    fn close(&mut self) -> Vec<Statement> {
        self.open.pop().map(|open| open.statements).unwrap_or_default()
    }
}

macro_rules! shorthands {
    ($method:ident $kind:ident: $($name:ident $op:ident),*) => {
        impl Builder {$(
            #[doc = concat!("[`", stringify!($kind), "::", stringify!($op), "`] on each pair of lanes.")]
            pub fn $name(&mut self, a: impl Into<Operand>, b: impl Into<Operand>) -> Value {
                self.$method($kind::$op, a, b)
            }
        )*}
    };
}

shorthands!(binary Binary: add Add, sub Sub, mul Mul, div Div, min Min, max Max);
shorthands!(binary Binary: and And, or Or, xor Xor, shl Shl, shr Shr);
shorthands!(compare Compare: equal Equal, less Less, less_or_equal LessOrEqual);
