//! The algebra of sizes, against the values that they stand for.

use super::*;

fn symbol(id: u32, range: Range) -> Size {
    Size::from(&Symbol { id, range })
}

#[test]
fn a_split_index_joins_again() {
    let (length, batch) = (symbol(0, Range::Extent), symbol(1, Range::Extent));
    let row = symbol(2, Range::Below(&length * &batch));
    assert_eq!(row.floor_div(&length) * &length + row.modulo(&length), row);
}

#[test]
fn a_joined_index_splits_again() {
    let length = symbol(0, Range::Extent) + symbol(3, Range::Extent);
    let (outer, inner) = (symbol(1, Range::Below(7.into())), symbol(2, Range::Below(length.clone())));
    let flat = &outer * &length + &inner;
    assert_eq!((flat.floor_div(&length), flat.modulo(&length)), (outer, inner));
}

#[test]
fn a_lane_does_not_carry() {
    let (vector, lane) = (symbol(0, Range::Below(24.into())), symbol(1, Range::Below(16.into())));
    assert_eq!((&vector * 16 + lane).floor_div(64), vector.floor_div(4));
}

#[test]
fn open_ended_slices_vanish() {
    let length = symbol(0, Range::Extent);
    assert_eq!(length.lesser(i64::MAX), length);
    assert_eq!(length.greater(i64::MIN), length);
    assert_eq!(length.equal_to(-1), 0.into());
}

#[test]
fn products_of_wide_ranges_prove_nothing_false() {
    let [a, b] = [0, 1].map(|id| symbol(id, Range::Below(((1i64 << 32) + 1).into())));
    assert!(!(&a * &b).known_at_most(5));
    assert_ne!((&a * &b).floor_div(7), 0.into());
}

/// A random expression and its value, worked out apart from the algebra.
fn draw(rng: &mut fastrand::Rng, leaves: &[(Size, i64)], depth: u32) -> (Size, i64) {
    if depth == 0 {
        let constant = rng.i64(-4..17);
        return if rng.u8(..3) == 0 {
            (constant.into(), constant)
        } else {
            rng.choice(leaves).unwrap().clone()
        };
    }
    let below = rng.u32(..depth);
    let ((a, x), (b, y)) = (draw(rng, leaves, depth - 1), draw(rng, leaves, below));
    let floor = || (x as f64 / y as f64).floor() as i64;
    match rng.u8(..10) {
        0 => (a - b, x - y),
        1 | 2 => (a * b, x * y),
        3 | 4 if y != 0 => (a.floor_div(b), floor()),
        5 if y != 0 => (a.modulo(b), x - y * floor()),
        6 => (a.lesser(b), x.min(y)),
        7 => (a.greater(b), x.max(y)),
        8 => (a.equal_to(b), (x == y).into()),
        _ => (a + b, x + y),
    }
}

#[test]
fn simplifying_and_printing_keep_the_value() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let (extent, any) = (rng.i64(1..9), rng.i64(-9..9));
        let values = [extent, any, rng.i64(0..extent), rng.i64(0..4)];
        let ranges =
            [Range::Extent, Range::Any, Range::Below(symbol(0, Range::Extent)), Range::Below(4.into())];
        let leaves: Vec<_> = (0..).zip(ranges).map(|(id, range)| symbol(id, range)).zip(values).collect();
        let (size, value) = draw(&mut rng, &leaves, 4);
        assert_eq!(size.evaluate(&values), Some(value), "{size} at {values:?}");
        assert!((size.bounds().0..=size.bounds().1).contains(&value), "{size} at {values:?}");
        let (stored, _) = draw(&mut rng, &leaves[..2], 3);
        assert_eq!(stored.to_string().parse(), Ok(stored));
    }
}

#[test]
fn malformed_text_is_refused() {
    for text in ["", "s", "1+", "min(1)", "n0", "s0 s1", &"min(1,".repeat(100_000)] {
        assert!(text.parse::<Size>().is_err(), "{text:.20}");
    }
}
