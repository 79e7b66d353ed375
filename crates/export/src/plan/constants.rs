//! Lays the constants out in their pools, the busiest in the first.

use std::collections::HashMap;

use precast_artifact::{BufferId, BufferKind};

use super::{ALIGNMENT, Spot, Timed, capacities, described, first_user, layer, traffic};
use crate::{Error, Model, Pool};

/// The contents of each pool, and where each constant lies.
type Placed = (Vec<Vec<u8>>, HashMap<usize, Spot>);

pub fn place(model: Model, pools: &[Pool], dispatches: &[Timed]) -> Result<Placed, Error> {
    let mut constants = stored(model);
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
        let reader = first_user(dispatches, id);
        let needed = first_fit(model, &constants, &[usize::MAX]).map_or(0, |(pools, _)| pools[0].len());
        Error::Constants { needed, pools: described(pools), layer: layer(reader), largest: bytes(largest) }
    })
}

/// The buffers whose bytes go into flash, with the numbers of their constants. A state that starts
/// as zeros needs none.
fn stored(model: Model) -> Vec<(BufferId, usize)> {
    let is_zeros = |number: usize| model.constants[number].iter().all(|&byte| byte == 0);
    let buffers = (0..).map(BufferId).zip(&model.program.buffers);
    buffers
        .filter_map(|(id, buffer)| match buffer.kind {
            BufferKind::Constant(number) => Some((id, number)),
            BufferKind::State(number) if !is_zeros(number) => Some((id, number)),
            _ => None,
        })
        .collect()
}

/// Puts each in the first pool that has room. Equal constants are stored once.
fn first_fit(model: Model, constants: &[(BufferId, usize)], capacities: &[usize]) -> Option<Placed> {
    let mut pools = vec![Vec::new(); capacities.len()];
    let (mut by_contents, mut spots) = (HashMap::new(), HashMap::new());
    for &(_, number) in constants {
        let bytes = &model.constants[number];
        if !by_contents.contains_key(&bytes[..]) {
            let end = |pool: usize| pools[pool].len() + bytes.len().next_multiple_of(ALIGNMENT);
            let pool = (0..pools.len()).find(|&pool| end(pool) <= capacities[pool])?;
            let end = end(pool);
            by_contents.insert(&bytes[..], Spot { pool, offset: pools[pool].len() });
            pools[pool].extend_from_slice(bytes);
            pools[pool].resize(end, 0);
        }
        spots.insert(number, by_contents[&bytes[..]]);
    }
    Some((pools, spots))
}
