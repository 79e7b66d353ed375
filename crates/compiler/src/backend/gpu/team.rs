//! Work-items that each hold a part of one result, and combine the parts: by exchanges within a subgroup where
//! the machine has those, and else through shared memory.

use precast_kernel::collective::SUBGROUP;
use precast_kernel::{Array, Builder, Value};
use precast_tensor::{DType, Size};

use super::grid::Item;

/// The most scalars, and the most vectors, that one work-item reads in a round. Compilers load them
/// all before they combine any.
const MOST_SCALARS: usize = 16;
const MOST_VECTORS: usize = 8;

/// One of the equal teams of a workgroup. Its size is a power of two, or where members exchange, whole subgroups.
pub struct Team {
    /// This work-item's place in the team.
    pub member: Size,
    pub size: usize,
    number: Size,
    teams: usize,
    /// The bits in which the members of one subgroup differ, if they can exchange values.
    bits: Vec<usize>,
}

impl Team {
    /// The work-items that are side by side with `item`.
    pub fn across(item: &Item) -> Self {
        let bits = exchange_bits(item, item.across, 1);
        Self { member: item.x.clone(), size: item.across, number: item.y.clone(), teams: item.down, bits }
    }

    /// The work-items that are above and below `item`.
    pub fn down(item: &Item) -> Self {
        let bits = exchange_bits(item, item.down, item.across);
        Self { member: item.y.clone(), size: item.down, number: item.x.clone(), teams: item.across, bits }
    }

    /// The whole workgroup.
    pub fn all(item: &Item) -> Self {
        let (member, size) = item.among_all();
        Self { member, size, number: 0.into(), teams: 1, bits: exchange_bits(item, size, 1) }
    }

    /// Gives each member what all their parts make, in an order that depends only on the workgroup's shape.
    /// The whole workgroup must get here, and in a loop pass another barrier before it does again, unless
    /// the team is within a subgroup that exchanges.
    pub fn combine(
        &self,
        b: &mut Builder,
        part: Value,
        combine: impl Fn(&mut Builder, Value, Value) -> Value,
    ) -> Value {
        self.combine_each(b, &[part], combine)[0]
    }

    /// The same for each of several `parts`, with no more barriers than one takes.
    pub fn combine_each(
        &self,
        b: &mut Builder,
        parts: &[Value],
        combine: impl Fn(&mut Builder, Value, Value) -> Value,
    ) -> Vec<Value> {
        let parts: Vec<Value> = parts.iter().map(|&part| butterfly(b, part, &self.bits, &combine)).collect();
        let near = 1_usize << self.bits.len();
        let (member, mut count) = (self.member.floor_div(near), self.size / near);
        if count == 1 {
            return parts;
        }
        let types: Vec<_> = parts.iter().map(|&part| b.ty(part)).collect();
        let place = |member: &Size, n: usize| (member * self.teams + &self.number) * types[n].lanes;
        let share = |b: &mut Builder, count: usize, leads, parts: &dyn Fn(&mut Builder) -> Vec<Value>| {
            let arrays: Vec<_> =
                types.iter().map(|ty| b.shared(ty.dtype, count * self.teams * ty.lanes)).collect();
            b.when(leads, |b| {
                parts(b)
                    .into_iter()
                    .enumerate()
                    .for_each(|(n, part)| b.store(arrays[n], place(&member, n), part));
            });
            b.barrier();
            arrays
        };
        let gather = |b: &mut Builder, arrays: &[Array], members: &[Size]| {
            let total = |n: usize| {
                let parts: Vec<_> =
                    members.iter().map(|member| b.load(types[n], arrays[n], place(member, n))).collect();
                parts.into_iter().reduce(|x, y| combine(b, x, y)).expect("a team has members")
            };
            (0..arrays.len()).map(total).collect()
        };
        let leads = b.size_less(self.member.modulo(near), 1);
        let mut arrays = share(b, count, leads, &|_| parts.clone());
        let most = if types.iter().all(|ty| ty.lanes == 1) { MOST_SCALARS } else { MOST_VECTORS };
        while count > most {
            count /= most;
            let (leads, members) =
                (b.size_less(&member, count), (0..most).map(|n| &member + n * count).collect::<Vec<_>>());
            arrays = share(b, count, leads, &|b| gather(b, &arrays, &members));
        }
        gather(b, &arrays, &(0..count).map(Size::from).collect::<Vec<_>>())
    }

    /// Deals out the lanes of a vector of partial sums: member `n` gets lane `n % lanes`, with the team that must
    /// still add that up. Each exchange halves the vector, so this takes fewer than there are lanes.
    pub fn deal(&self, b: &mut Builder, mut part: Value) -> (Value, Self) {
        let lanes = b.ty(part).lanes;
        let (used, left) = self.bits.split_at(lanes.ilog2() as usize);
        for (n, &bit) in used.iter().enumerate() {
            let is_even = b.size_less(self.member.floor_div(1_usize << n).modulo(2), 1);
            let [even, odd] = [0, 1].map(|first| match b.ty(part).lanes {
                2 => b.extract(part, first),
                live => b.shuffle(part, part, (first..live).step_by(2).collect()),
            });
            let (kept, given) = (b.select(is_even, even, odd), b.select(is_even, odd, even));
            let taken = b.exchange(given, bit);
            part = b.add(kept, taken);
        }
        let team = Self {
            member: self.member.floor_div(lanes),
            size: self.size / lanes,
            number: &self.number * lanes + self.member.modulo(lanes),
            teams: self.teams * lanes,
            bits: left.to_vec(),
        };
        (part, team)
    }
}

/// The bits of a subgroup that tell apart the members of a team of `size`, which are `stride` work-items apart.
fn exchange_bits(item: &Item, size: usize, stride: usize) -> Vec<usize> {
    let exchanges = item.exchanges && item.among_all().1.is_multiple_of(SUBGROUP) && stride.is_power_of_two();
    (0..size.trailing_zeros()).map(|n| stride << n).filter(|&bit| exchanges && bit < SUBGROUP).collect()
}

/// Gives the members of a subgroup that differ in these `bits` what their parts make.
pub fn butterfly(
    b: &mut Builder,
    part: Value,
    bits: &[usize],
    combine: impl Fn(&mut Builder, Value, Value) -> Value,
) -> Value {
    let dtype = b.ty(part).dtype;
    bits.iter().fold(part, |own, &bit| {
        let given = b.convert(own, if dtype == DType::Bool { DType::I32 } else { dtype });
        let taken = b.exchange(given, bit);
        let other = b.convert(taken, dtype);
        combine(b, own, other)
    })
}
