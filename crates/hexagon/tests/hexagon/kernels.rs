//! Builds kernels for Hexagon, those of the conformance suite among them.

use std::sync::LazyLock;

use precast_emit::{BuildOptions, Toolchain};
use precast_kernel::{Array, Builder, Type, Value, vtcm};
use precast_tensor::DType::{I32, I64};
use precast_tensor::{Range, Size, Symbol};

/// A kernel for a grid of up to this many workgroups.
pub fn kernel(name: &str, grid: [usize; 3], body: impl FnOnce(&mut Builder)) -> precast_kernel::Kernel {
    let mut b = Builder::new(&grid.map(Size::from));
    body(&mut b);
    let mut kernel = b.finish(name.to_owned()).0;
    vtcm::lower(&mut kernel, usize::MAX).unwrap();
    precast_kernel::verify(&kernel).unwrap();
    kernel
}

pub fn library(kernels: &[precast_kernel::Kernel], target: &str, debug: bool) -> Vec<u8> {
    let (toolchain, options) = (Toolchain::find(None).unwrap(), BuildOptions { debug, ..Default::default() });
    let library = toolchain.build(kernels, &target.parse().unwrap(), &options, |_, _| ());
    library.unwrap_or_else(|error| panic!("{error}")).code
}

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

pub static KERNELS: LazyLock<Vec<u8>> = LazyLock::new(|| {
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
