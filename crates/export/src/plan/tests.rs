//! Leads and packings, on kernels and buffers that are made up.

use std::collections::HashMap;

use precast_artifact::{BufferId, Dispatch};
use precast_kernel::{Builder, Type};
use precast_tensor::{DType, Size};

use super::lead;
use super::packing::{Item, Packing};

/// The lead of a kernel that, for each `i` below `count`, copies a byte between the two `places`.
fn lead_of(count: usize, places: impl Fn(Size) -> [Size; 2]) -> i64 {
    let grid = [2, 1, 1].map(Size::from);
    let mut b = Builder::new(&grid);
    let (from, to) = (b.global(DType::U8, false), b.global(DType::U8, true));
    let first = &b.workgroup()[0] * (count / 2);
    b.repeat(count / 2, |b, i| {
        let [read, written] = places(first + i);
        let byte = b.load(Type::scalar(DType::U8), from, read);
        b.store(to, written, byte);
    });
    let (kernel, scratch_bytes) = b.finish("copy".into());
    let bindings = vec![BufferId(0), BufferId(1)];
    let (flops, traffic_bytes) = (0.into(), 0.into());
    let dispatch = Dispatch {
        entry_point: 0,
        bindings,
        scalars: vec![],
        grid,
        workgroup: Default::default(),
        scratch_bytes,
        nodes: vec![],
        flops,
        traffic_bytes,
        writes: None,
        part: None,
    };
    lead::between(&kernel, &dispatch, BufferId(1), BufferId(0))
}

#[test]
fn a_lead_is_exact_for_short_loops_and_a_little_more_for_long_ones() {
    for (count, slack) in [(100, 0), (100_000, 400)] {
        let last = count as i64 - 1;
        let cases = [
            (lead_of(count, |i| [i.clone(), i]), 0),
            (lead_of(count, |i| [&i * 2 + 7, i]), -8),
            (lead_of(count, |i| [i.floor_div(2), i]), last - last / 2),
            (lead_of(count, |i| [Size::from(last) - &i, i]), last),
        ];
        for (found, needed) in cases {
            assert!((needed..=needed + slack).contains(&found), "{found} for {needed}, of {count}");
        }
    }
}

#[test]
fn buffers_that_are_alive_together_meet_only_as_their_leads_allow() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20 {
        let item = |first| Item {
            bytes: random.usize(..500),
            lifetime: (first, first + random.usize(1..4)),
            traffic: random.f64(),
        };
        let items: Vec<_> = (0..12).map(item).collect();
        let follows = |new: &usize| items[new - 1].lifetime.1 == *new;
        let leads: HashMap<_, _> =
            (1..12).filter(follows).map(|new| ((new, new - 1), random.i64(-100..100))).collect();
        let packing = Packing::new(&items, &leads);
        let (order, bytes) = packing.tightest();
        assert!(packing.within(&[bytes / 3], order.clone()).is_none());
        for capacities in [vec![bytes], vec![bytes / 2, bytes]] {
            let spots = packing.within(&capacities, order.clone()).unwrap();
            let end = |n: usize| spots[n].offset + items[n].bytes;
            for (new, old) in (0..12).flat_map(|new| (0..new).map(move |old| (new, old))) {
                let meet = spots[new].pool == spots[old].pool
                    && spots[new].offset.max(spots[old].offset) < end(new).min(end(old));
                let follows = leads
                    .get(&(new, old))
                    .is_some_and(|lead| spots[new].offset as i64 + lead <= spots[old].offset as i64);
                assert!(!meet || items[old].lifetime.1 < new || follows);
                assert!(end(new) <= capacities[spots[new].pool] && spots[new].offset.is_multiple_of(8));
            }
        }
    }
}

#[test]
fn thousands_of_buffers_that_are_alive_together_lie_side_by_side() {
    let lasting = (0..20_000).map(|time| Item { bytes: 8, lifetime: (time, 20_000), traffic: 0.0 });
    let brief = (30_000..30_100).map(|time| Item { bytes: 16, lifetime: (time, time), traffic: 0.0 });
    let items: Vec<_> = lasting.chain(brief).collect();
    let packing = Packing::new(&items, &HashMap::new());
    let (order, bytes) = packing.tightest();
    let mut offsets: Vec<_> =
        packing.within(&[bytes], order).unwrap().iter().map(|spot| spot.offset).collect();
    offsets.sort_unstable();
    offsets.dedup();
    assert_eq!((bytes, offsets), (160_016, (0..=20_000).map(|n| 8 * n).collect()));
}

#[test]
fn the_busiest_buffer_gets_the_first_pool() {
    let items = [1.0, 9.0, 3.0].map(|traffic| Item { bytes: 64, lifetime: (0, 1), traffic });
    let packing = Packing::new(&items, &HashMap::new());
    let spots = packing.within(&[64, 64, 64], packing.tightest().0).unwrap();
    assert_eq!(spots.iter().map(|spot| spot.pool).collect::<Vec<_>>(), [2, 0, 1]);
}
