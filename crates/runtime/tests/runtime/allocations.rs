//! A repeated run allocates nothing.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use precast_runtime::{Input, Output};

use crate::fallbacks::{load, shifted};
use crate::programs::*;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it is the system's allocator, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(address, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_repeated_run_into_the_callers_memory_allocates_nothing() {
    let [a, b, x] = ["a", "b", "x"].map(|name| Input::from_slice(name, &[3], &[1, 0, 3]));
    let cases: [(&[Draft], &[Input], _); 4] = [
        (&[layers()], &[a, b], "y"),
        (&[positives()], std::slice::from_ref(&x), "kept"),
        (&[shifted("1", check("s0", "1")), positives()], std::slice::from_ref(&x), "kept"),
        (&[counter()], &[Input::from_slice("x", &[1], &[0]), Input::from_slice("rounds", &[1], &[3])], "y"),
    ];
    for (drafts, inputs, output) in cases {
        let mut session = load(drafts, cpu()).session().unwrap();
        let [first, second] = [(); 2].map(|()| {
            let before = ALLOCATIONS.get();
            session.run_into(inputs, &mut [Output::from_slice(output, &mut [0; 4])]).unwrap();
            ALLOCATIONS.get() - before
        });
        assert!(first > 0 && second == 0, "{first} allocations, then {second}");
    }
}
