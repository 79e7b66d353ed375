//! The portable definitions of collectives and transfers. Values pass between work-items through shared
//! arrays of their own, and a copy has arrived as soon as it has started.

use precast_tensor::DType::{BF16, F16, F32, I32, U16};
use precast_tensor::Size;

use crate::collective::{Collective, Factors, SUBGROUP, Transfer};
use crate::{Array, Builder, Expression, Kernel, Statement, TargetOp, Type, Value, maths};

/// `kernel` with each collective, transfer, overlap and prefetch replaced by its definition, unless the target `has` it.
pub fn expand_collectives(kernel: &Kernel, has: impl Fn(&Statement) -> bool) -> Kernel {
    let (mut kernel, mut b) = (kernel.clone(), Builder::continuing(kernel));
    let along = kernel.items.iter().zip(kernel.workgroup_size());
    let (item, items) = along.fold((Size::from(0), 1), |(item, items), (axis, count)| {
        (item + Size::from(axis) * items, items * count)
    });
    let definer = Definer { member: item.modulo(SUBGROUP), item, items, has: &has };
    definer.block(&mut b, &mut kernel.body);
    let (grown, _) = b.finish(String::new());
    Kernel { values: grown.values, arrays: grown.arrays, ..kernel }
}

struct Definer<'a> {
    /// A work-item's number in its workgroup, how many those are, and its number in its subgroup.
    item: Size,
    items: usize,
    member: Size,
    has: &'a dyn Fn(&Statement) -> bool,
}

/// What each work-item has offered to the others of its subgroup.
struct Offers {
    array: Array,
    lanes: usize,
    /// The number of the subgroup's first work-item.
    first: Size,
}

impl Offers {
    fn take(&self, b: &mut Builder, ty: Type, member: Size, lane: impl Into<Size>) -> Value {
        b.load(ty, self.array, (&self.first + member) * self.lanes + lane.into())
    }
}

impl Definer<'_> {
    fn block(&self, b: &mut Builder, block: &mut Vec<Statement>) {
        for mut statement in std::mem::take(block) {
            statement.blocks_mut().for_each(|inner| self.block(b, inner));
            match statement {
                Statement::Let(value, Expression::Collective(ref collective)) if !(self.has)(&statement) => {
                    block.extend(b.redefine(value, |b| self.collective(b, collective, b.ty(value))));
                    // The offers must all have been taken before a loop makes new ones.
                    block.push(Statement::Barrier);
                }
                Statement::Transfer(Transfer::Start { ref to, ref from, bytes, exists })
                    if !(self.has)(&statement) =>
                {
                    let ty = Type::vector(I32, bytes / 4);
                    block.extend(b.statements(|b| {
                        b.branch(exists, |b, exists| {
                            let words =
                                if exists { b.load_some(ty, from.clone()) } else { b.constant(ty, 0) };
                            b.store_some(to.clone(), words);
                        });
                    }));
                }
                Statement::Transfer(_) | Statement::Overlap(_) | Statement::Prefetch(..)
                    if !(self.has)(&statement) => {}
                _ => block.push(statement),
            }
        }
    }

    fn offer(&self, b: &mut Builder, value: Value) -> Offers {
        let Type { dtype, lanes } = b.ty(value);
        let array = b.shared(dtype, self.items * lanes);
        b.store(array, &self.item * lanes, value);
        b.barrier();
        Offers { array, lanes, first: &self.item - &self.member }
    }

    fn collective(&self, b: &mut Builder, collective: &Collective, ty: Type) -> Value {
        let (quad, within) = (self.member.floor_div(4), self.member.modulo(4));
        match *collective {
            Collective::Exchange(value, bit) => {
                let other = &self.member + bit - self.member.floor_div(bit).modulo(2) * (2 * bit);
                self.offer(b, value).take(b, ty, other, 0)
            }
            Collective::LoadMatrices { ref row, transposes } => {
                let (row, each) = (b.load_some(Type::vector(U16, 8), row.clone()), 2 * ty.lanes);
                let rows = self.offer(b, row);
                let element = |n: usize| {
                    let (own, picked) = (quad.clone(), &within * 2 + n % 2);
                    let (row, column) = if transposes { (picked, own) } else { (own, picked) };
                    rows.take(b, Type::scalar(U16), row + n / 2 * 8, column)
                };
                let elements: Vec<Value> = (0..each).map(element).collect();
                let halves = maths::join_lanes(b, &elements);
                b.bitcast(halves, I32)
            }
            Collective::Multiply(factors, [sums, left, right]) => {
                let (left, right) = (self.offer(b, left), self.offer(b, right));
                let sum = |n: usize| {
                    (0..8).fold(b.extract(sums, n), |sum, word: usize| {
                        let x = left.take(b, Type::scalar(I32), &quad * 4 + word % 4, word / 4 * 2 + n / 2);
                        let column = &within * 2 + n % 2;
                        let y = right.take(b, Type::scalar(I32), column * 4 + word % 4, word / 4);
                        add_products(b, factors, sum, [x, y])
                    })
                };
                let sums: Vec<Value> = (0..4).map(sum).collect();
                maths::join_lanes(b, &sums)
            }
        }
    }
}

/// `sum` plus the products of what two words hold.
fn add_products(b: &mut Builder, factors: Factors, sum: Value, words: [Value; 2]) -> Value {
    let [x, y] = match factors {
        Factors::Bytes => return b.target_op(TargetOp::DotU8I8, &[sum, words[0], words[1]]),
        Factors::Tf32 => words.map(|word| {
            let kept = b.and(word, -1 << 13);
            b.bitcast(kept, F32)
        }),
        Factors::F16 | Factors::Bf16 => words.map(|word| {
            let halves = b.bitcast(word, U16);
            maths::cast(b, halves, if factors == Factors::F16 { F16 } else { BF16 }, F32)
        }),
    };
    (0..b.ty(x).lanes).fold(sum, |sum, lane| {
        let [x, y] = [x, y].map(|numbers| b.extract(numbers, lane));
        b.mul_add(x, y, sum)
    })
}
