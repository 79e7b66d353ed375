//! Every kind of step and buffer, and what a run asks of its device.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use precast_artifact::{Bound, BufferKind, Step, SymbolSource};
use precast_runtime::{Input, RunError};

use crate::discrete::Discrete;
use crate::programs::*;

#[test]
fn one_model_serves_every_size() {
    for model in layers().models() {
        for count in [3, 0, 1, 100_000, 3, 3, 17] {
            let a: Vec<i32> = (0..count).collect();
            let expected: Vec<_> = a.iter().map(|a| 4 * a + 1).collect();
            assert!(run(&model, &[&a, &a]).unwrap() == ints(&expected), "{count}");
        }
    }
}

#[test]
fn threads_run_one_model_at_once() {
    let model = layers().load(cpu());
    std::thread::scope(|scope| {
        for value in 0..6 {
            let model = &model;
            scope.spawn(move || {
                for count in (0..300).map(|n| n / 3) {
                    let y = run(model, &[&vec![value; count], &vec![1; count]]).unwrap();
                    assert_eq!(y, ints(&vec![2 * value + 3; count]));
                }
            });
        }
    });
}

#[test]
fn a_computed_count_sizes_later_buffers() {
    for model in positives().models() {
        assert_eq!(run(&model, &[&[5, -1, 7]]).unwrap(), ints(&[105, 107]));
        assert_eq!(run(&model, &[&[0, -1, 0]]).unwrap(), ints(&[]));
        assert_eq!(run(&model, &[&[1, 2, 3]]).unwrap(), ints(&[101, 102, 103]));
        assert_eq!(run(&model, &[&[1; 1000]]).unwrap(), ints(&[101; 1000]));
    }
}

#[test]
fn a_loop_runs_as_often_as_an_input_says() {
    for model in counter().models() {
        assert_eq!(run(&model, &[&[10], &[4]]).unwrap(), ints(&[6, 10, 11, 12, 13]));
        assert_eq!(run(&model, &[&[20], &[4]]).unwrap(), ints(&[6, 20, 21, 22, 23]));
        assert_eq!(run(&model, &[&[10], &[0]]).unwrap(), ints(&[0]));
        let negative = run(&model, &[&[10], &[-2]]).unwrap_err().to_string();
        assert_eq!(negative, "the size \"rounds\" would be -2, and must be from 0 to 2147483647");
    }
}

#[test]
fn a_branch_not_taken_may_hold_failing_checks_and_negative_sizes() {
    let mut draft = Draft::new(&[("n", SymbolSource::Shape), ("length", SymbolSource::Step)]);
    let (x, y, tail) = (draft.input("x", &["s0"]), draft.output("y", &["s1"]), draft.temporary("4*s0-8"));
    let bind = |length| [Step::Bind { symbol: 1, value: Bound::Size(size(length)) }, Step::Reserve(y)];
    let long = [
        check("s0", "3"),
        Step::Copy { from: place(x, "8"), to: place(tail, "0"), bytes: size("4*s0-8") },
        dispatch("add", &[tail, tail, y], &[], "s1"),
    ];
    let draft = draft.steps([Step::If {
        condition: size("max(s0-2,0)"),
        then: bind("s0-2").into_iter().chain(long).collect(),
        otherwise: bind("s0").into_iter().chain([dispatch("add_scalar", &[x, y], &["-1"], "s0")]).collect(),
    }]);
    for model in draft.models() {
        assert_eq!(run(&model, &[&[5]]).unwrap(), ints(&[4]));
        let failed = run(&model, &[&[1, 2, 3, 4]]).unwrap_err().to_string();
        assert_eq!(failed, "in node \"/join\", with n = 4: 4 rows meet 3");
        assert_eq!(run(&model, &[&[1, 2, 3]]).unwrap(), ints(&[6]));
    }
}

#[test]
fn state_lasts_until_a_reset() {
    let mut draft = Draft::new(&[]);
    let (x, y) = (draft.input("x", &["2"]), draft.output("y", &["2"]));
    let (state, bias) =
        (draft.stored(BufferKind::State, &[100, 200]), draft.stored(BufferKind::Constant, &[1, 2]));
    let draft = draft
        .steps([dispatch("accumulate", &[x, state], &[], "2"), dispatch("add", &[state, bias, y], &[], "2")]);
    let inputs = [Input::from_slice("x", &[2], &[10, 10])];
    for model in draft.models() {
        let mut session = model.session().unwrap();
        assert_eq!(session.run(&inputs).unwrap(), [ints(&[111, 212])]);
        assert_eq!(session.run(&inputs).unwrap(), [ints(&[121, 222])]);
        session.reset();
        for outputs in [session.run(&inputs), model.run(&inputs), model.run(&inputs)] {
            assert_eq!(outputs.unwrap(), [ints(&[111, 212])]);
        }
    }
}

#[test]
fn a_bad_index_names_its_node() {
    let mut draft = Draft::new(&[("rows", SymbolSource::Shape)]);
    let (table, indices, y) =
        (draft.input("table", &["s0"]), draft.input("indices", &["2"]), draft.output("y", &["2"]));
    let found = draft.temporary("8");
    let draft = draft.steps([
        dispatch("add", &[indices, indices, y], &[], "2"),
        dispatch("gather", &[table, indices, found], &["s0"], "2"),
        dispatch("add", &[found, found, y], &[], "2"),
    ]);
    for model in draft.models() {
        for table in [&[7, 8][..], &[]] {
            let error = run(&model, &[table, &[0, 2]]).unwrap_err();
            assert_eq!(error, RunError::IndexOutOfRange { nodes: vec!["/gather".to_owned()] });
            assert!(error.to_string().starts_with("an index is out of range in node \"/gather\""));
        }
        assert_eq!(run(&model, &[&[7, 8], &[1, 0]]).unwrap(), ints(&[16, 14]));
    }
}

#[test]
fn a_run_waits_once_and_once_more_for_each_count_read_back() {
    let mut chooser = layers();
    let [first, second, last] = std::mem::take(&mut chooser.program.steps).try_into().unwrap();
    let choice =
        Step::If { condition: size("s0"), then: vec![check("s0", "1"), second], otherwise: Vec::new() };
    for (draft, inputs, expected) in
        [(chooser.steps([first, choice, last]), 2, [1, 1]), (positives(), 1, [2, 2])]
    {
        let device = Arc::new(Discrete::default());
        run(&draft.load(device.clone()), &vec![&[1][..]; inputs]).unwrap();
        assert_eq!(
            [&device.counts.submissions, &device.counts.waits].map(|count| count.load(Relaxed)),
            expected
        );
    }
}

#[test]
fn a_profile_lists_what_ran_in_order() {
    let inputs = [Input::from_slice("x", &[1], &[0]), Input::from_slice("rounds", &[1], &[2])];
    for model in counter().models() {
        let mut session = model.session().unwrap();
        session.run(&inputs).unwrap();
        let profile = session.profile(&inputs).unwrap();
        let names: Vec<_> = profile.iter().map(|entry| &*entry.entry_point).collect();
        assert_eq!(names, [&["fill"][..], &["add_scalar", "copy"].repeat(4), &["copy"]].concat());
        assert_eq!((&*profile[1].nodes[0], profile[1].flops, profile[1].bytes), ("/add_scalar", 1, 12));
        assert!(profile.windows(2).all(|pair| pair[0].start + pair[0].duration <= pair[1].start));
        assert!(profile[9].start > profile[0].start);
    }
}
