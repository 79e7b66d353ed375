//! Work-items that each hold a part of one result, and combine the parts through shared memory.

use precast_kernel::{Builder, Value};
use precast_tensor::Size;

use super::grid::Item;

/// The most scalars, and the most vectors, that one work-item reads in a round. Compilers load them
/// all before they combine any.
const MOST_SCALARS: usize = 16;
const MOST_VECTORS: usize = 8;

/// One of the equal teams of a workgroup, whose size is a power of two.
pub struct Team {
    /// This work-item's place in the team.
    pub member: Size,
    pub size: usize,
    number: Size,
    teams: usize,
}

impl Team {
    /// The work-items that are side by side with `item`.
    pub fn across(item: &Item) -> Self {
        Self { member: item.x.clone(), size: item.across, number: item.y.clone(), teams: item.down }
    }

    /// The work-items that are above and below `item`.
    pub fn down(item: &Item) -> Self {
        Self { member: item.y.clone(), size: item.down, number: item.x.clone(), teams: item.across }
    }

    /// The whole workgroup.
    pub fn all(item: &Item) -> Self {
        let (member, size) = item.among_all();
        Self { member, size, number: 0.into(), teams: 1 }
    }

    /// Gives each member what all their parts make, in an order that depends only on the team's size.
    /// The whole workgroup must get here, and in a loop pass another barrier before it does again.
    pub fn combine(
        &self,
        b: &mut Builder,
        part: Value,
        combine: impl Fn(&mut Builder, Value, Value) -> Value,
    ) -> Value {
        if self.size == 1 {
            return part;
        }
        let ty = b.ty(part);
        let place = |member: Size| (member * self.teams + &self.number) * ty.lanes;
        let gather = |b: &mut Builder, array, members: Vec<Size>| {
            let parts: Vec<Value> =
                members.into_iter().map(|member| b.load(ty, array, place(member))).collect();
            parts.into_iter().reduce(|x, y| combine(b, x, y)).expect("a team has members")
        };
        let (mut parts, mut count) = (b.shared(ty.dtype, self.size * self.teams * ty.lanes), self.size);
        b.store(parts, place(self.member.clone()), part);
        b.barrier();
        let most = if ty.lanes == 1 { MOST_SCALARS } else { MOST_VECTORS };
        while count > most {
            count /= most;
            let (fewer, leads) =
                (b.shared(ty.dtype, count * self.teams * ty.lanes), b.size_less(&self.member, count));
            b.when(leads, |b| {
                let total = gather(b, parts, (0..most).map(|n| &self.member + n * count).collect());
                b.store(fewer, place(self.member.clone()), total);
            });
            b.barrier();
            parts = fewer;
        }
        gather(b, parts, (0..count).map(Size::from).collect())
    }
}
