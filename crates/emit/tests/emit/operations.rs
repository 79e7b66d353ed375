//! Cases for the kernel IR's own expressions and statements.

use precast_graph::to_f64;
use precast_kernel::{Access, Builder, Cache, Type, Value, maths};
use precast_tensor::DType::{self, Bool, F32, F64, I8, I32, I64, U8, U16};
use precast_tensor::{Range, Size, Symbol, Tensor};

use crate::case::{Case, floats, integers, sample};
use crate::target_ops;

pub fn cases(lanes: usize, fused: bool) -> Vec<Case> {
    let mut cases = vec![sizes(), control(lanes)];
    cases.extend([1, lanes / 2, lanes].into_iter().flat_map(target_ops::cases));
    for lanes in [1, 2, lanes / 2, lanes].into_iter().collect::<std::collections::BTreeSet<_>>() {
        cases.extend([F32, F64].map(|dtype| mul_add(dtype, lanes, fused)));
        cases.extend([Bool, U8, U16, F32, I64].map(|dtype| partial(dtype, lanes)));
        cases.extend([Bool, I8, U16, F32, F64].map(|dtype| transpose(dtype, lanes)));
        cases.extend([I8, I32, I64].map(|dtype| fold(dtype, lanes)));
        cases.push(masks(lanes));
    }
    cases
}

fn mul_add(dtype: DType, lanes: usize, fused: bool) -> Case {
    let [a, b, c] = [1, 2, 3].map(|seed| to_f64(&sample(dtype, 4096, seed)));
    // Where the sum cancels, all that is left is what an unfused product loses.
    let c = (0..c.len()).map(|n| if n % 4 == 0 { -a[n] * b[n] } else { c[n] });
    let inputs = [floats(dtype, a.clone()), floats(dtype, b.clone()), floats(dtype, c)];
    let c = to_f64(&inputs[2]);
    let expected = (0..c.len()).map(|n| match (dtype, fused, [a[n], b[n], c[n]]) {
        (F64, true, [a, b, c]) => a.mul_add(b, c),
        (F64, false, [a, b, c]) => a * b + c,
        (_, true, [a, b, c]) => (a as f32).mul_add(b as f32, c as f32).into(),
        (_, false, [a, b, c]) => (a as f32 * b as f32 + c as f32).into(),
    });
    let expected = floats(dtype, expected);
    Case::lanewise(&format!("mul_add_{dtype}"), lanes, &inputs, expected, |b, x| b.mul_add(x[0], x[1], x[2]))
}

/// For each count, loads that many of the input's last elements and stores all lanes, then stores
/// that many into a row that is otherwise left alone.
fn partial(dtype: DType, lanes: usize) -> Case {
    let (input, width) = (sample(dtype, lanes, 5), dtype.bytes());
    let rows = (0..=lanes).flat_map(|count| {
        let (tail, rest) = (&input.bytes()[(lanes - count) * width..], (lanes - count) * width);
        [tail, &vec![0; rest], tail, &vec![Case::UNTOUCHED; rest]].concat()
    });
    let expected = Tensor::vector(rows.collect::<Vec<u8>>());
    Case::new(
        &format!("partial_{dtype}_x{lanes}"),
        std::slice::from_ref(&input),
        expected,
        |b, inputs, output| {
            b.repeat(lanes + 1, |b, count| {
                let (offset, row) = (Size::from(lanes) - &count, &count * (2 * lanes * width));
                let x = b.load_some(
                    Type::vector(dtype, lanes),
                    Access { array: inputs[0], offset, count: Some(count.clone()) },
                );
                b.store(output, &row, x);
                b.store_some(Access { array: output, offset: row + lanes * width, count: Some(count) }, x);
            });
        },
    )
}

fn transpose(dtype: DType, lanes: usize) -> Case {
    let input = sample(dtype, lanes * lanes, 6);
    let expected = input.strided(vec![lanes, lanes], 0, &[1, lanes as isize]);
    Case::new(&format!("transpose_{dtype}_x{lanes}"), &[input], expected, |b, inputs, output| {
        let rows: Vec<_> =
            (0..lanes).map(|row| b.load(Type::vector(dtype, lanes), inputs[0], row * lanes)).collect();
        for (n, column) in maths::transpose(b, &rows).into_iter().enumerate() {
            b.store(output, n * lanes, column);
        }
    })
}

fn fold(dtype: DType, lanes: usize) -> Case {
    let input = sample(dtype, lanes, 7);
    let expected = integers(dtype, [precast_graph::integers(&input).into_iter().sum()]);
    Case::new(&format!("fold_{dtype}_x{lanes}"), &[input], expected, |b, inputs, output| {
        let x = b.load(Type::vector(dtype, lanes), inputs[0], 0);
        let sum = maths::fold_lanes(b, x, |b, x, y| b.add(x, y));
        b.store(output, 0, sum);
    })
}

/// `bool`s as constants, in variables, repeated, extracted and as bytes.
fn masks(lanes: usize) -> Case {
    let input = sample(Bool, 256, 8);
    let flags = input.bytes();
    let expected = (0..flags.len())
        .map(|n| (flags[n] ^ flags[n / lanes * lanes + lanes - 1] ^ 1) & u8::from(n % lanes < 3));
    Case::lanewise(
        "masks",
        lanes,
        std::slice::from_ref(&input),
        Tensor::vector(expected.collect()),
        |b, x| {
            let last = b.extract(x[0], lanes - 1);
            let (variable, numbers) = (b.variable(x[0]), b.lane_numbers(Type::vector(I32, lanes)));
            b.update(variable, |b, flags| b.xor(flags, last));
            b.update(variable, |b, flags| b.xor(flags, 1));
            let (flags, early) = (b.read(variable), b.less(numbers, 3));
            let both = b.and(flags, early);
            b.bitcast(both, U8)
        },
    )
}

/// Sizes whose divisors are 0 or negative, and whose parts do not fit in 64 bits.
fn sizes() -> Case {
    let scalars = vec![0, 7, -7, -1, i64::MIN, i64::MAX];
    let symbol = |id: u32| Size::from(&Symbol { id, range: if id < 2 { Range::Extent } else { Range::Any } });
    let pairs = (0..6).flat_map(|a| (0..6).map(move |b| (symbol(a), symbol(b))));
    let forms = pairs.flat_map(|(a, b)| {
        [
            a.floor_div(&b),
            a.floor_div(3),
            (0..4).map(|n| a.floor_div(n + 2) - &b.lesser(9).greater(-9) + n).product(),
            (&a + &b).greater(0).lesser(9),
            (&a - &b - 1).floor_div(&b).lesser(&a).greater(-9),
        ]
    });
    let (forms, values): (Vec<_>, Vec<_>) =
        forms.filter_map(|size| Some((size.clone(), size.evaluate(&scalars)?))).unzip();
    let case = Case::new("sizes", &[], Tensor::vector(values), |b, _, output| {
        for (n, size) in forms.into_iter().enumerate() {
            let value = b.size(size);
            b.store(output, n, value);
        }
    });
    Case { scalars, ..case }
}

/// A checked gather, by way of scratch memory and the stack.
fn control(lanes: usize) -> Case {
    let inputs = [floats(F32, (0..lanes).map(|n| n as f64 + 0.5)), Tensor::vector(vec![3i64, 99, 1])];
    let case = Case::new("control", &inputs, floats(F32, [3.5, 0.5, 1.5]), |b, inputs, output| {
        let (_, local, private) = (b.local(U8, 3), b.local(F32, lanes), b.private(F32, lanes));
        for (from, to) in [(inputs[0], local), (local, private)] {
            let row = b.load(Type::vector(F32, lanes), from, 0);
            b.store(to, 0, row);
        }
        b.repeat(3, |b, n| {
            b.prefetch(inputs[1], &n + (1i64 << 40), Cache::L2);
            let position = b.load(Type::scalar(I64), inputs[1], &n);
            let valid = b.less(position, lanes as i64);
            b.branch(valid, |b: &mut Builder, valid| {
                let position: Value = if valid { position } else { b.size(0) };
                if !valid {
                    b.fault();
                }
                let index = b.index_from(position, lanes);
                let element = b.load(Type::scalar(F32), private, index);
                b.store(output, &n, element);
            });
        });
    });
    Case { faults: true, ..case }
}
