//! The test driver catches the mistakes that it is there for. These tests make them on purpose.

use std::ptr::null;

use precast_gpu::{ApiError, Handle};
use precast_level_zero::sys::*;

use crate::probe::{ZE, child, printed};

type Outcome = Result<(), ApiError>;

struct Raw {
    ze: Loader,
    context: Handle,
    device: Handle,
    queue: Handle,
}

fn made(create: impl FnOnce(*mut Handle) -> Outcome) -> Handle {
    let mut handle = Handle::NULL;
    create(&mut handle).unwrap();
    handle
}

impl Raw {
    /// The first device and a queue of its first group.
    unsafe fn new() -> Self {
        let ze = Loader::open(precast_gpu::bindings::Interface::LevelZero).unwrap();
        // SAFETY: each is given room for one handle.
        unsafe {
            ze.zeInit(0).unwrap();
            let driver = made(|out| ze.zeDriverGet(&mut 1, out));
            let device = made(|out| ze.zeDeviceGet(driver, &mut 1, out));
            let context = made(|out| ze.zeContextCreate(driver, &Default::default(), out));
            let queue = made(|out| ze.zeCommandQueueCreate(context, device, &Default::default(), out));
            Self { ze, context, device, queue }
        }
    }

    /// New host memory, and a closed list that fills it twice.
    unsafe fn fills(&self, has_barrier: bool) -> (Handle, Handle) {
        let Self { ze, context, device, .. } = self;
        // SAFETY: the memory is as long as the fills.
        unsafe {
            let memory = made(|out| ze.zeMemAllocHost(*context, &Default::default(), 64, 64, out));
            let list = made(|out| ze.zeCommandListCreate(*context, *device, &Default::default(), out));
            for value in [1, 2] {
                ze.zeCommandListAppendMemoryFill(list, memory, &value, 1, 64, Handle::NULL, 0, null())
                    .unwrap();
                if has_barrier {
                    ze.zeCommandListAppendBarrier(list, Handle::NULL, 0, null()).unwrap();
                }
            }
            ze.zeCommandListClose(list).unwrap();
            (memory, list)
        }
    }
}

#[track_caller]
fn assert_caught(outcome: Outcome, words: &str) {
    let violations = ZE.report().violations;
    assert!(outcome.is_err() && violations.len() == 1 && violations[0].contains(words), "{violations:?}");
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn it_defers_work_and_fails_on_a_missing_barrier_a_use_after_free_and_a_leak() {
    // SAFETY: the test driver refuses each call that would do harm.
    let mistakes = || unsafe {
        let raw = Raw::new();
        let Raw { ref ze, context, queue, .. } = raw;
        let execute = |list, fence| ze.zeCommandQueueExecuteCommandLists(queue, 1, &list, fence);
        assert_caught(execute(raw.fills(false).1, Handle::NULL), "a barrier is missing");

        let (memory, list) = raw.fills(true);
        let fence = made(|out| ze.zeFenceCreate(queue, &Default::default(), out));
        execute(list, fence).unwrap();
        assert_caught(execute(list, Handle::NULL), "already running");
        assert_caught(ze.zeMemFree(context, memory), "has yet to finish");
        assert_ne!(memory.0.cast::<u8>().read(), 2);
        ze.zeFenceHostSynchronize(fence, u64::MAX).unwrap();
        assert_eq!(memory.0.cast::<u8>().read(), 2);

        assert_caught(execute(list, fence), "has not been reset");
        ze.zeMemFree(context, memory).unwrap();
        assert_caught(execute(list, Handle::NULL), "use after free");

        // The validation layer is between, and refuses this before the driver sees it.
        let untyped = ze_fence_desc_t { stype: 0, ..Default::default() };
        ZE.report();
        assert!(ze.zeFenceCreate(queue, &untyped, &mut Handle::default()).is_err());
        assert_eq!(ZE.report().count("zeFenceCreate"), 0);
    };
    let Some(output) = child(&[("EXPECTS_VIOLATIONS", "1")], mistakes) else { return };
    let text = printed(&output);
    assert!(text.contains("1 passed") && text.contains("leaked [\"") && !output.status.success(), "{text}");
}
