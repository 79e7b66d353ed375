//! Lays the constants out in their pools, the busiest in the first.

use std::collections::HashMap;

use precast_artifact::{BufferId, BufferKind};

use super::{ALIGNMENT, Spot, Timed, capacities, described, layer, traffic};
use crate::{Error, Model, Pool};

/// The contents of each pool, and where each constant lies.
type Placed = (Vec<Vec<u8>>, HashMap<usize, Spot>);

pub fn place(model: Model, pools: &[Pool], dispatches: &[Timed]) -> Result<Placed, Error> {
    let number = |(id, buffer): (u32, &precast_artifact::Buffer)| match buffer.kind {
        BufferKind::Constant(number) => Some((BufferId(id), number)),
        BufferKind::State(number) if model.constants[number].iter().any(|&byte| byte != 0) => {
            Some((BufferId(id), number))
        }
        _ => None,
    };
    let mut constants: Vec<_> = (0..).zip(&model.program.buffers).filter_map(number).collect();
    let (traffic, bytes) = (traffic(dispatches), |number: usize| model.constants[number].len());
    let heat =
        |&(id, number): &(BufferId, usize)| traffic.get(&id).unwrap_or(&0.0) / bytes(number).max(1) as f64;
    constants.sort_by(|a, b| heat(b).total_cmp(&heat(a)));
    if let Some(placed) = first_fit(model, &constants, &capacities(pools)) {
        return Ok(placed);
    }
    constants.sort_by_key(|&(_, number)| std::cmp::Reverse(bytes(number)));
    first_fit(model, &constants, &capacities(pools)).ok_or_else(|| {
        let (id, largest) = constants[0];
        let reader =
            dispatches.iter().map(|(_, dispatch)| *dispatch).find(|dispatch| dispatch.bindings.contains(&id));
        let needed = first_fit(model, &constants, &[usize::MAX]).map_or(0, |(pools, _)| pools[0].len());
        Error::Constants { needed, pools: described(pools), layer: layer(reader), largest: bytes(largest) }
    })
}

/// Puts each in the first pool that has room. Equal constants are stored once.
fn first_fit(model: Model, constants: &[(BufferId, usize)], capacities: &[usize]) -> Option<Placed> {
    let (mut pools, mut stored, mut spots) =
        (vec![Vec::new(); capacities.len()], HashMap::new(), HashMap::new());
    for &(_, number) in constants {
        let bytes = &model.constants[number];
        if !stored.contains_key(&bytes[..]) {
            let end = |pool: usize| pools[pool].len() + bytes.len().next_multiple_of(ALIGNMENT);
            let pool = (0..pools.len()).find(|&pool| end(pool) <= capacities[pool])?;
            let end = end(pool);
            stored.insert(&bytes[..], Spot { pool, offset: pools[pool].len() });
            pools[pool].extend_from_slice(bytes);
            pools[pool].resize(end, 0);
        }
        spots.insert(number, stored[&bytes[..]]);
    }
    Some((pools, spots))
}
