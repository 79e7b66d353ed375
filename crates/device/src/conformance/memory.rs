//! The cases for allocation, copies and fills.

use bytes::Bytes;

use super::{Fixture, to_bytes};
use crate::{Buffer, DeviceError, Scope, Workspace};

pub fn attributes_make_sense(fixture: &mut Fixture) {
    let attributes = fixture.device.attributes();
    assert!(!attributes.name.is_empty() && !attributes.description.is_empty());
    assert!(attributes.compute_units > 0 && attributes.memory_bytes > 0);
}

pub fn allocations_are_aligned_and_as_long_as_asked(fixture: &mut Fixture) {
    for scope in [Scope::Device, Scope::Shared, Scope::Pinned] {
        for (bytes, alignment) in [(0, 1), (1, 64), (1000, 4096), (100_000, 64), (3 << 20, 1 << 16)] {
            let buffer = fixture.device.allocate(bytes, alignment, scope).unwrap();
            assert_eq!((buffer.len(), buffer.is_borrowed()), (bytes, false));
            assert!(
                buffer.host_address().is_none_or(|address| address.addr().get().is_multiple_of(alignment))
            );
            fixture.fill(&buffer, 1);
        }
    }
    fixture.stream.wait().unwrap();
}

pub fn too_large_an_allocation_is_an_error(fixture: &mut Fixture) {
    for bytes in [fixture.device.attributes().memory_bytes.saturating_add(1), usize::MAX] {
        let refused = fixture.device.allocate(bytes, 64, Scope::Device);
        assert!(matches!(refused, Err(DeviceError::OutOfMemory { .. })), "{refused:?}");
    }
}

pub fn copies_go_in_every_direction(fixture: &mut Fixture) {
    for count in [0, 1, 1000, 300_001] {
        let values: Vec<i32> = (0..count).collect();
        let (first, second) = (fixture.upload(&values), fixture.upload(&vec![-1; values.len()]));
        fixture.copy(&first, &second);
        assert!(fixture.download(&second) == values);
    }
}

pub fn copies_and_fills_keep_to_their_ranges(fixture: &mut Fixture) {
    let buffer = fixture.upload(&[1, 2, 3, 4, 5, 6]);
    fixture.copy(&buffer.slice(0, 8), &buffer.slice(12, 12));
    fixture.fill(&buffer.slice(4, 8).slice(4, 1), 9);
    assert_eq!(fixture.download(&buffer), [1, 2, 9, 1, 2, 6]);

    let long = fixture.upload(&vec![0; 300_003]);
    fixture.fill(&long.slice(4, long.len() - 8), 0xff);
    assert!(fixture.download(&long) == [&[0][..], &vec![-1; 300_001], &[0]].concat());
}

pub fn the_host_reaches_pinned_and_shared_memory(fixture: &mut Fixture) {
    for scope in [Scope::Shared, Scope::Pinned] {
        let (near, far) = (fixture.device.allocate(4, 64, scope).unwrap(), fixture.upload(&[41]));
        let word = near.host_address().expect("it has a host address").cast::<i32>();
        fixture.copy(&far, &near);
        fixture.stream.wait().unwrap();
        // SAFETY: the buffer is one aligned word, and no work is queued.
        assert_eq!(unsafe { word.replace(42) }, 41);
        fixture.copy(&near, &far);
        assert_eq!(fixture.download(&far), [42]);
    }
}

pub fn constants_hold_their_data(fixture: &mut Fixture) {
    let values: Vec<i32> = (0..100).collect();
    let data = Bytes::from(to_bytes(&values));
    // One of these starts is aligned, whatever the allocator chose.
    for skipped in (0..16).chain([100]) {
        let constant = fixture.device.constant(data.slice(4 * skipped..)).unwrap();
        assert!(constant.host_address().is_none_or(|address| address.addr().get().is_multiple_of(64)));
        assert_eq!(fixture.download(&constant), values[skipped..]);
    }
}

pub fn a_workspace_reuses_what_comes_back(fixture: &mut Fixture) {
    let workspace = Workspace::new(fixture.device.clone(), Scope::Pinned, 1);
    let (first, second) = (workspace.take(1000).unwrap(), workspace.take(1000).unwrap());
    // The clones keep the allocator from giving out the same addresses.
    let [older, newer] = [Buffer::clone(&first), Buffer::clone(&second)];
    assert!(older.len() >= 1000 && older.host_address() != newer.host_address());
    drop((first, second));
    let loans = [10, 900, 1000].map(|bytes| workspace.take(bytes).unwrap());
    let reused = loans
        .each_ref()
        .map(|pooled| [&older, &newer].iter().position(|b| b.host_address() == pooled.host_address()));
    assert_eq!(reused, [None, Some(1), None]);
}
