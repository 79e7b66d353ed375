//! Branches and loops, built with values from outside and run by the interpreter.

use precast_graph::{Builder, Error, Evaluation, Op, interpret_observed};
use precast_tensor::{DType, Tensor};

use crate::{Outcome, extent, finish, floats, input, run, shape};

#[test]
fn branches_capture_values_and_may_differ_in_size() -> Outcome {
    let mut g = Builder::importing();
    let (flag, x) = (input(&mut g, "flag", DType::Bool, &[]), input(&mut g, "x", DType::F32, &shape(&[2])));
    let (condition, offset) = (g.size(flag)?, g.constant(floats(&[2], &[10.0, 20.0])));
    let results = g.branch(condition, |g, taken| {
        Ok::<_, Error>(vec![if taken { g.concat(&[x, x], 0)? } else { g.plus(x, offset)? }])
    })?;
    // Only the size is used, and still the branch must stay to bind it.
    let length = g.vector(&g.shape(results[0]));
    let model = finish(g, &[length]);
    let choice = model.graph.nodes.iter().find(|node| matches!(node.op, Op::If(_))).unwrap();
    assert_eq!(choice.inputs, [model.graph.inputs[1]], "the constant is copied, not passed");
    for (flag, length) in [(1.0, 4.0), (0.0, 2.0)] {
        let inputs = [precast_graph::tensor_of(DType::Bool, [], &[flag]), floats(&[2], &[1.0, 2.0])];
        assert_eq!(run(&model, &inputs)?[0].1, [length]);
    }
    Ok(())
}

#[test]
fn a_check_inside_a_branch_binds_only_that_branch() -> Outcome {
    let mut g = Builder::importing();
    let n = extent(&mut g, "n");
    let x = input(&mut g, "x", DType::F32, std::slice::from_ref(&n));
    let results = g.branch(n.less_than(3), |g, short| {
        Ok::<_, Error>(vec![if short { g.reshape(x, &shape(&[2]))? } else { x }])
    })?;
    let model = finish(g, &results);
    let accepts = |n| run(&model, &[Tensor::vector(vec![0f32; n])]).is_ok();
    assert_eq!([1, 2, 3].map(accepts), [false, true, true]);
    Ok(())
}

#[test]
fn a_loop_grows_what_it_carries_and_stacks_only_the_rounds_that_ran() -> Outcome {
    // One limit is low enough for the stack to be laid out ahead, and one is not.
    for limit in [10, i64::MAX] {
        let mut g = Builder::importing();
        let (rounds, x) =
            (input(&mut g, "rounds", DType::I64, &[]), input(&mut g, "x", DType::F32, &shape(&[1])));
        let starts = g.less(0, rounds)?;
        let results = g.repeat(limit.into(), true, &[starts, x], |g, counter, carried| {
            let next = g.plus(x, counter)?;
            Ok::<_, Error>(vec![g.less(counter + 1, rounds)?, g.concat(&[carried[1], next], 0)?, next])
        })?;
        let model = finish(g, &results[1..]);
        let outputs = |rounds: i64| run(&model, &[Tensor::scalar(rounds), floats(&[1], &[5.0])]);
        assert_eq!(outputs(3)?, [(vec![4], vec![5.0, 5.0, 6.0, 7.0]), (vec![3, 1], vec![5.0, 6.0, 7.0])]);
        assert_eq!(outputs(0)?, [(vec![1], vec![5.0]), (vec![0, 1], vec![])]);
    }
    Ok(())
}

#[test]
fn an_observer_can_replace_a_value() -> Outcome {
    let mut g = Builder::importing();
    let x = input(&mut g, "x", DType::F32, &[]);
    let square = g.times(x, x)?;
    let sum = g.plus(square, x)?;
    let model = finish(g, &[sum]);
    let mut replace =
        |at: &Evaluation, tensor| if at.value == square { Tensor::scalar(100f32) } else { tensor };
    assert_eq!(interpret_observed(&model, &[Tensor::scalar(3f32)], &mut replace)?, [Tensor::scalar(103f32)]);
    Ok(())
}
