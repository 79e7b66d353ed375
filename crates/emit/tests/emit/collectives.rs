//! Cases for what work-items do together, whose expected outputs are computed here in Rust.

use precast_graph::{tensor_of, to_f64};
use precast_kernel::collective::{Factors, Overlap, Transfer};
use precast_kernel::{Array, Builder, Type};
use precast_tensor::DType::{self, BF16, F16, F32, I8, I32, I64, U8, U16};
use precast_tensor::{Size, Tensor};

use crate::case::{Case, sample};

/// The cases for a target whose tensor cores take these factors.
pub fn cases(factors: &[Factors]) -> Vec<Case> {
    let exchanges =
        [(F32, 1, 16), (I64, 2, 1), (U8, 2, 4)].map(|(dtype, lanes, bit)| exchange(dtype, lanes, bit));
    let loads =
        [(1, false), (2, true), (4, false), (4, true)].map(|(count, turn)| load_matrices(count, turn));
    let products = factors.iter().copied().map(product);
    exchanges.into_iter().chain(loads).chain([4, 8, 16].map(copy)).chain(products).collect()
}

/// Two subgroups exchange twice, so that the second time comes after the first has been read.
fn exchange(dtype: DType, lanes: usize, bit: usize) -> Case {
    let input = sample(dtype, 128 * lanes, 1);
    let items: Vec<&[u8]> = input.bytes().chunks(lanes * dtype.bytes()).collect();
    let bytes: Vec<u8> = (0..128).flat_map(|item| items[item ^ bit]).copied().collect();
    let expected = Tensor::from_bytes(dtype, vec![128 * lanes], bytes.into()).unwrap();
    Case::new(&format!("exchange_{dtype}"), std::slice::from_ref(&input), expected, |b, inputs, output| {
        let item = b.work_items(16) + b.work_items(4) * 16;
        b.repeat(2, |b, round| {
            let at = (round * 64 + &item) * lanes;
            let own = b.load(Type::vector(dtype, lanes), inputs[0], &at);
            let other = b.exchange(own, bit);
            b.store(output, at, other);
        });
    })
}

/// A shared array with 16 bytes of `from` for each member, once all have arrived.
fn stage(b: &mut Builder, from: Array, dtype: DType, member: &Size) -> Array {
    let (each, always) = (16 / dtype.bytes(), b.size_less(0, 1));
    let shared = b.shared(dtype, 32 * each);
    b.start_copy((shared, member * each), (from, member * each), 16, always);
    b.transfer(Transfer::Commit);
    b.transfer(Transfer::Await(0));
    b.barrier();
    shared
}

fn load_matrices(count: usize, transposes: bool) -> Case {
    // The rows are named in reverse, and each element is its own place.
    let element = |n: usize| {
        let (member, matrix, half) = (n / (2 * count), n / 2 % count, n % 2);
        let (row, column) = (member / 4, member % 4 * 2 + half);
        let (row, column) = if transposes { (column, row) } else { (row, column) };
        ((31 - 8 * matrix - row) * 8 + column) as u16
    };
    let [input, expected] =
        [(0..256).collect(), (0..64 * count).map(element).collect()].map(Tensor::vector::<u16>);
    Case::new(&format!("load_{count}_{transposes}"), &[input], expected, |b, inputs, output| {
        let member = b.work_items(32);
        let shared = stage(b, inputs[0], U16, &member);
        let matrices = b.load_matrices(count, (shared, (Size::from(31) - &member) * 8), transposes);
        b.store(output, member * 2 * count, matrices);
    })
}

/// Two batches, of which the first is read while the second may be on its way. Every third copy does not exist.
fn copy(bytes: usize) -> Case {
    let (words, input) = (bytes / 4, Tensor::vector((1..=16 * bytes as i32).collect()));
    let kept = |n: usize| if (n / words % 32).is_multiple_of(3) { 0 } else { n as i32 + 1 };
    let expected = Tensor::vector((0..64 * words).map(kept).collect());
    Case::new(&format!("copy_{bytes}"), &[input], expected, |b, inputs, output| {
        let (member, shared) = (b.work_items(32), b.shared(I32, 64 * words));
        let (exists, places) =
            (b.size_less(0, member.modulo(3)), [0, 32].map(|first| (&member + first) * words));
        b.overlap(Overlap::AdmitNext);
        b.overlap(Overlap::AwaitEarlier);
        for at in &places {
            b.start_copy((shared, at.clone()), (inputs[0], at.clone()), bytes, exists);
            b.transfer(Transfer::Commit);
        }
        for (at, pending) in places.into_iter().zip([1, 0]) {
            b.transfer(Transfer::Await(pending));
            let arrived = b.load(Type::vector(I32, words), shared, &at);
            b.store(output, at, arrived);
        }
    })
}

/// Small whole numbers, so that no sum rounds. The left operand lies by rows and the right one by columns.
fn product(factors: Factors) -> Case {
    let (left, right) = match factors {
        Factors::F16 => (F16, F16),
        Factors::Bf16 => (BF16, BF16),
        Factors::Tf32 => (F32, F32),
        Factors::Bytes => (U8, I8),
    };
    let (each, sums) = (4 / left.bytes(), factors.sums());
    let inputs = [(left, 16, U8), (right, 8, I8)].map(|(dtype, lines, like)| {
        tensor_of(dtype, [lines * 8 * each], &to_f64(&sample(like, lines * 8 * each, lines as u64)))
    });
    let ([x, y], depth) = (inputs.each_ref().map(to_f64), 8 * each);
    let sum = |n: usize| 3.0 + (0..depth).map(|k| x[n / 8 * depth + k] * y[n % 8 * depth + k]).sum::<f64>();
    let expected = tensor_of(sums, [128], &(0..128).map(sum).collect::<Vec<_>>());
    Case::new(&format!("multiply_{factors:?}"), &inputs, expected, |b, inputs, output| {
        let member = b.work_items(32);
        let shared = stage(b, inputs[0], precast_kernel::maths::carrier(left), &member);
        let rows =
            b.load_matrices(4, (shared, (member.modulo(16) * 8 + member.floor_div(16) * 4) * each), false);
        let (quad, within) = (member.floor_div(4), member.modulo(4));
        let [low, high] =
            [0, 4].map(|word| b.load(Type::scalar(I32), inputs[1], (&quad * 8 + &within + word) * each));
        let (columns, first) = (b.shuffle(low, high, vec![0, 1]), b.operand(3, Type::vector(sums, 4)));
        let result = b.multiply(factors, first, rows, columns);
        for half in 0..2 {
            let pair = b.shuffle(result, result, vec![2 * half, 2 * half + 1]);
            b.store(output, (&quad + 8 * half) * 8 + &within * 2, pair);
        }
    })
}
