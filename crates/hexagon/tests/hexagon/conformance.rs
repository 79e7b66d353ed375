//! The suite that every device must pass, under the emulator and through a stand-in for FastRPC.

use std::fs;
use std::path::PathBuf;
use std::process::Command as Process;
use std::sync::{Arc, LazyLock};

use precast_device::{Buffer, Command, Device, Driver, Launch, Location, Scope, StreamMode, conformance};
use precast_hexagon::FastRpcDriver;
use precast_kernel::{Array, Builder, Type, Value};
use precast_tensor::DType::{I32, I64};
use precast_tensor::{Range, Size, Symbol};
use tempfile::TempDir;

use crate::rig::{Rig, kernel, library};

const WORD: Type = Type::scalar(I32);

const ANY_GRID: [usize; 3] = [1 << 20; 3];

fn scalar(id: u32, range: Range) -> Size {
    Size::from(&Symbol { id, range })
}

fn word(b: &mut Builder, size: &Size) -> Value {
    let wide = b.size(size);
    b.convert(wide, I32)
}

fn arrays(b: &mut Builder) -> ([Array; 3], Size) {
    ([false, false, true].map(|written| b.global(I32, written)), b.workgroup()[0].clone())
}

static KERNELS: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let add = kernel("add", ANY_GRID, |b| {
        let ([first, second, sum], x) = arrays(b);
        let [first, second] = [first, second].map(|array| b.load(WORD, array, &x));
        let value = b.add(first, second);
        b.store(sum, x, value);
    });
    let visit = kernel("visit", ANY_GRID, |b| {
        let (cells, scratch, [x, y, z]) = (b.global(I32, true), b.local(I32, 256), b.workgroup());
        let n = (z * scalar(1, Range::Extent) + y) * scalar(0, Range::Extent) + x;
        let (mark, zero) = (word(b, &(&n + 1)), b.constant(WORD, 0));
        b.repeat(256, |b, i| b.store(scratch, i, mark));
        let sum = b.variable(zero);
        b.repeat(256, |b, i| {
            let found = b.load(WORD, scratch, i);
            b.update(sum, |b, sum| b.add(sum, found));
        });
        let (sum, old) = (b.read(sum), b.load(WORD, cells, &n));
        let mean = b.div(sum, 256);
        let new = b.add(old, mean);
        b.store(cells, n, new);
    });
    let gather = kernel("gather", ANY_GRID, |b| {
        let (([table, indices, found], x), length) = (arrays(b), scalar(0, Range::Extent));
        let (index, end) = (b.load(WORD, indices, &x), word(b, &length));
        let (is_negative, is_past) = (b.less(index, 0), b.less_or_equal(end, index));
        let is_bad = b.or(is_negative, is_past);
        b.when(is_bad, Builder::fault);
        let safe = b.select(is_bad, 0, index);
        let safe = b.index_from(safe, length);
        let element = b.load(WORD, table, safe);
        b.store(found, x, element);
    });
    let total = kernel("total", [1; 3], |b| {
        let out = b.global(I32, true);
        let mut sum = b.size((0..202).map(|id| scalar(id, Range::Any)).sum::<Size>());
        for _ in 0..300 {
            let array = b.global(I32, false);
            let first = b.load(WORD, array, 0);
            let first = b.convert(first, I64);
            sum = b.add(sum, first);
        }
        let sum = b.convert(sum, I32);
        b.store(out, 0, sum);
    });
    library(&[add, visit, gather, total], "hexagon-v66", false)
});

/// The device behind a stand-in library of its own, and the log of its calls.
fn stand_in() -> (Arc<dyn Device>, PathBuf, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let [built, log] = ["libcdsprpc.so", "log"].map(|name| folder.path().join(name));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/hexagon/libcdsprpc.c");
    let mut cc = Process::new("cc");
    cc.args(["-shared", "-fPIC", source, &format!("-DLOG={log:?}"), "-o"]).arg(&built);
    assert!(cc.status().unwrap().success());
    // SAFETY: it was just built to have those functions.
    let driver = unsafe { FastRpcDriver::with_library(built) };
    (driver.open("hexagon", &Default::default()).unwrap(), log, folder)
}

#[test]
#[ignore = "needs cargo xtask test"]
fn the_emulated_device_conforms() {
    // SAFETY: these are the suite's kernels.
    unsafe { conformance::run(&Rig::emulated(Default::default()).0, &KERNELS) }
}

#[test]
#[ignore = "needs cargo xtask test"]
fn the_device_behind_fastrpc_conforms() {
    let (device, _, _folder) = stand_in();
    assert_eq!(device.attributes().target.to_string(), "hexagon-v68");
    // SAFETY: these are the suite's kernels.
    unsafe { conformance::run(&device, &KERNELS) }
}

#[test]
#[ignore = "needs cargo xtask test"]
fn all_the_work_up_to_a_wait_is_one_remote_call() {
    let (device, log, _folder) = stand_in();
    let kernel = Rig(device.clone()).load(&KERNELS, "add").unwrap();
    // The second is too large to share a region with the first.
    let slots = [4, 32 << 20].map(|bytes| device.allocate(bytes, 64, Scope::Device).unwrap().slice(0, 4));
    let bindings = &[0, 0, 1].map(|slot| Location { slot, offset: 0 });
    let double = Launch { kernel: &kernel, bindings, scalars: &[], grid: [1; 3], scratch_bytes: 0, site: 1 };
    let (mut list, mut stream) = (device.command_list().unwrap(), device.stream(StreamMode::Eager).unwrap());
    list.push(Command::Launch(double)).unwrap();
    let mut result = [0; 4];
    // SAFETY: every buffer is one word, and the wait follows.
    unsafe {
        stream.copy(&Buffer::borrowed(&3i32.to_le_bytes()), &slots[0]);
        for _ in 0..5 {
            stream.submit(&*list, &slots);
            stream.copy(&slots[1], &slots[0]);
        }
        stream.copy(&slots[0], &Buffer::borrowed_mut(&mut result));
    }
    stream.wait().unwrap();
    assert_eq!(i32::from_le_bytes(result), 96);
    drop((list, kernel));
    assert_eq!(fs::read_to_string(log).unwrap(), "open\ninvoke\nclose\n");
}
