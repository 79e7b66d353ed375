//! Each way of breaking a kernel is found.

use precast_kernel::{Kernel, Scope, Statement, Type, Value, Variable, verify};
use precast_tensor::DType;

use crate::row_sums;

#[track_caller]
fn assert_found(problem: &str, damage: impl FnOnce(&mut Kernel)) {
    let mut kernel = row_sums("sums", [0, 1], 0.5);
    assert_eq!(verify(&kernel), Ok(()));
    damage(&mut kernel);
    let error = verify(&kernel).unwrap_err().to_string();
    assert!(error.contains(problem), "{error}");
}

#[test]
fn what_is_out_of_scope_is_found() {
    assert_found("%4 is used out of its scope", |k| k.body.push(Statement::Assign(Variable(0), Value(4))));
    assert_found("r0 is used out of its scope", |k| drop(k.body.remove(1)));
    assert_found("s1 is used out of its scope", |k| k.scalars.clear());
    assert_found("n3 is used out of its scope", |k| {
        let Statement::For(_, body) = k.body[3].clone() else { panic!("the loop has moved") };
        k.body.extend(body);
    });
    for (problem, skipped) in [("%0 is used out of its scope", 1), ("r0 is used out of its scope", 2)] {
        assert_found(problem, |k| {
            let rest = k.body.split_off(skipped);
            k.body.push(Statement::Routine(rest));
        });
    }
    assert_found("defined twice", |k| k.body.push(k.body[0].clone()));
}

#[test]
fn wrong_types_are_found() {
    assert_found("cannot be MulAdd", |k| k.values[1] = Type::vector(DType::F32, 4));
    assert_found("no value can have the type f16", |k| k.values[1] = Type::scalar(DType::F16));
    assert_found("no value can have the type f32x3", |k| k.values[1].lanes = 3);
    assert_found("cannot take (f32)", |k| k.variables[0] = Type::scalar(DType::I32));
    assert_found("an `if` tests f32", |k| k.body.push(Statement::If(Value(0), vec![], vec![])));
}

#[test]
fn stores_and_names_are_checked() {
    assert_found("declared read-only", |k| k.arrays[1].scope = Scope::Global { binding: 1, written: false });
    assert_found("there is no a1", |k| k.arrays.truncate(1));
    assert_found("not an identifier", |k| k.name = "a; b".into());
}
