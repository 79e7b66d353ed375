//! Indices, loops and branches.

use precast_tensor::{DType, Range, Size, Symbol};

use super::{Builder, Open};
use crate::{Statement, Type, Value};

impl Builder {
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
}
