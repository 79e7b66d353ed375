//! Packs buffers with known lifetimes into pools.
//!
//! Each buffer in turn takes the lowest place that those before it leave, so a packing is an order.
//! Going backwards in time puts each result just below the operand that it overwrites, and a search
//! from there lets the buffers at the top choose earlier.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use super::{ALIGNMENT, Spot};

/// The most orders that are tried, and the most pairs of buffers that all of them may look at.
const MOST_TRIES: usize = 2000;
const MOST_PAIRS: usize = 1 << 19;

/// Where more pairs of buffers than [`MOST_PAIRS`] are alive together, one that meets more than this
/// many others gets memory of its own, so that the pairs do not grow with the square of the buffers.
const MOST_RIVALS: usize = 64;

/// Something that needs memory.
pub struct Item {
    pub bytes: usize,
    /// The first and the last time at which it does.
    pub lifetime: (usize, usize),
    /// How often it is read or written, roughly.
    pub traffic: f64,
}

/// An order, and how it fares in one pool.
struct Attempt {
    order: Vec<usize>,
    bytes: usize,
    /// The first position in the order of an item that ends at the top.
    top: usize,
}

/// Items, and how they may not overlap.
pub struct Packing<'a> {
    items: &'a [Item],
    /// For each item, the others that it may meet. With each, the distances from that one's start
    /// to its own that are ruled out: those strictly between two ends.
    rivals: Vec<Vec<(usize, i64, i64)>>,
    /// Whether each item lies below all the others, and shares its memory with none.
    is_apart: Vec<bool>,
}

impl<'a> Packing<'a> {
    /// `leads` has, for a result and an operand, how far below the operand the result must start if
    /// they are to overlap.
    pub fn new(items: &'a [Item], leads: &HashMap<(usize, usize), i64>) -> Self {
        let mut by_birth: Vec<usize> = (0..items.len()).filter(|&item| items[item].bytes > 0).collect();
        by_birth.sort_by_key(|&item| items[item].lifetime.0);
        let is_apart = crowded(items, &by_birth);
        by_birth.retain(|&item| !is_apart[item]);
        let mut rivals = vec![Vec::new(); items.len()];
        for (position, &old) in by_birth.iter().enumerate() {
            for &new in by_birth[position + 1..]
                .iter()
                .take_while(|&&new| items[new].lifetime.0 <= items[old].lifetime.1)
            {
                let below =
                    leads.get(&(new, old)).map_or(i64::MAX, |&lead| lead).min(items[new].bytes as i64);
                let above = items[old].bytes as i64;
                if below > -above {
                    rivals[new].push((old, -below, above));
                    rivals[old].push((new, -above, below));
                }
            }
        }
        Self { items, rivals, is_apart }
    }

    /// The best order that is found for one pool, and the bytes that it needs.
    pub fn tightest(&self) -> (Vec<usize>, usize) {
        let backwards = self.attempt(self.sorted(|item| Reverse(item.lifetime)));
        let largest_first = self.attempt(self.sorted(|item| Reverse(item.bytes)));
        let mut best = if largest_first.bytes < backwards.bytes { largest_first } else { backwards };
        let mut random = fastrand::Rng::with_seed(0);
        for _ in 0..self.tries() {
            // One item gets another turn: half the time the one at the top, and else any.
            let mut order = best.order.clone();
            let moved = order.remove(if random.bool() { best.top } else { random.usize(..order.len()) });
            order.insert(random.usize(..=order.len()), moved);
            let attempt = self.attempt(order);
            if attempt.bytes <= best.bytes {
                best = attempt;
            }
        }
        (best.order, best.bytes)
    }

    fn attempt(&self, order: Vec<usize>) -> Attempt {
        let spots = self.place(&order, &[usize::MAX]).expect("one pool has no limit");
        let end = |item: usize| spots[item].offset + self.items[item].bytes;
        let bytes = order.iter().map(|&item| end(item)).max().unwrap_or(0);
        let top = order.iter().position(|&item| end(item) == bytes).unwrap_or(0);
        Attempt { order, bytes, top }
    }

    /// A place for each item in pools of these sizes: all in the first if they fit there in the
    /// `tightest` order, and else the busiest, as far as the rest still find room.
    pub fn within(&self, capacities: &[usize], tightest: Vec<usize>) -> Option<Vec<Spot>> {
        let heat = |item: &Item| Reverse((item.traffic / item.bytes.max(1) as f64).to_bits());
        let busiest = self.sorted(heat);
        // The busiest choose first, in ever smaller numbers, and the others in the order that packs well.
        let counts =
            std::iter::successors(Some(busiest.len()), |&count| (count > 0).then_some(count * 3 / 4));
        let compromise = |count: usize| {
            let chosen: HashSet<&usize> = busiest[..count].iter().collect();
            let (first, rest): (Vec<usize>, Vec<usize>) =
                tightest.iter().partition(|item| chosen.contains(item));
            let first = if count == busiest.len() { busiest.clone() } else { first };
            self.place(&[first, rest].concat(), capacities)
        };
        let alone = |pool: usize| self.place(&tightest, &[&vec![0; pool], &capacities[pool..=pool]].concat());
        alone(0)
            .or_else(|| counts.clone().find_map(compromise))
            .or_else(|| self.place(&self.sorted(|item| Reverse(item.bytes)), capacities))
            .or_else(|| (1..capacities.len()).find_map(alone))
    }

    fn tries(&self) -> usize {
        if self.items.len() < 2 {
            return 0;
        }
        (MOST_PAIRS / self.rivals.iter().map(|rivals| rivals.len() + 1).sum::<usize>()).min(MOST_TRIES)
    }

    fn sorted<K: Ord>(&self, key: impl Fn(&Item) -> K) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.items.len()).collect();
        order.sort_by_key(|&item| key(&self.items[item]));
        order
    }

    /// Gives each item in turn the lowest place in the first pool that has one.
    fn place(&self, order: &[usize], capacities: &[usize]) -> Option<Vec<Spot>> {
        let (mut spots, mut floors) = (vec![None; self.items.len()], vec![0; capacities.len()]);
        let (apart, others): (Vec<usize>, Vec<usize>) = order.iter().partition(|&&item| self.is_apart[item]);
        for item in apart.into_iter().chain(others) {
            let lowest = |pool: usize| Spot { pool, offset: self.lowest(item, pool, floors[pool], &spots) };
            let fits = |spot: &Spot| spot.offset + self.items[item].bytes <= capacities[spot.pool];
            let spot = (0..capacities.len()).map(lowest).find(fits)?;
            if self.is_apart[item] {
                floors[spot.pool] += self.items[item].bytes.next_multiple_of(ALIGNMENT);
            }
            spots[item] = Some(spot);
        }
        spots.into_iter().collect()
    }

    /// The lowest offset in a pool, from `floor` up, that the rivals with `spots` so far leave to an item.
    fn lowest(&self, item: usize, pool: usize, floor: usize, spots: &[Option<Spot>]) -> usize {
        let ruled_out = |&(rival, from, to): &(usize, i64, i64)| {
            let start = spots[rival].filter(|spot| spot.pool == pool)?.offset as i64;
            Some((start + from, start + to))
        };
        let mut taken: Vec<_> = self.rivals[item].iter().filter_map(ruled_out).collect();
        taken.sort_unstable();
        let mut offset = floor;
        for (from, to) in taken {
            if (from + 1..to).contains(&(offset as i64)) {
                offset = (to as usize).next_multiple_of(ALIGNMENT);
            }
        }
        offset
    }
}

/// Which items are alive with too many others. `by_birth` has those that need memory.
fn crowded(items: &[Item], by_birth: &[usize]) -> Vec<bool> {
    let mut deaths: Vec<usize> = by_birth.iter().map(|&item| items[item].lifetime.1).collect();
    deaths.sort_unstable();
    let mut met = vec![0; items.len()];
    for &item in by_birth {
        let (first, last) = items[item].lifetime;
        let born = by_birth.partition_point(|&other| items[other].lifetime.0 <= last);
        met[item] = born - deaths.partition_point(|&death| death < first) - 1;
    }
    let is_crowded = met.iter().sum::<usize>() > MOST_PAIRS;
    met.into_iter().map(|others| is_crowded && others > MOST_RIVALS).collect()
}
