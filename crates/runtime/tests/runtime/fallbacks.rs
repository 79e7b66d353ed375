//! A run that one program refuses goes on to the next.

use std::sync::Arc;

use precast_artifact::{BufferKind, Check, Fallback, Step, SymbolSource, Target, Variant};
use precast_device::Device;
use precast_runtime::{Input, LoadOptions, Model};

use crate::discrete::Discrete;
use crate::programs::*;

pub fn load(drafts: &[Draft], device: Arc<dyn Device>) -> Model {
    let fallbacks = drafts[1..].iter().map(|draft| Fallback::new(&draft.program)).collect();
    let variant = Variant { fallbacks, ..drafts[0].variant(Target::host()) };
    Model::load(file(vec![variant]), device, &LoadOptions::default()).unwrap()
}

/// `kept` is `x` plus `addend`, if it passes the check.
pub fn shifted(addend: &str, check: Step) -> Draft {
    let mut draft = Draft::new(&[("n", SymbolSource::Shape)]);
    let (x, kept) = (draft.input("x", &["s0"]), draft.output("kept", &["s0"]));
    draft.steps([check, dispatch("add_scalar", &[x, kept], &[addend], "s0")])
}

fn presumption(left: &str, right: &str) -> Step {
    let Step::Check(check) = check(left, right) else { unreachable!() };
    Step::Check(Check { presumed: true, ..check })
}

#[test]
fn a_check_that_fails_in_the_middle_of_a_run_starts_the_next_program() {
    for device in [cpu(), Arc::new(Discrete::default())] {
        let drafts = [positives().steps([check("s1", "2")]), shifted("7", check("0", "0"))];
        let mut session = load(&drafts, device).session().unwrap();
        let runs: [(&[i32], _, &[i32]); 3] =
            [(&[1, 0, 3], 0, &[101, 103]), (&[1, 0, 0], 1, &[8, 7, 7]), (&[0, 5, 6], 0, &[105, 106])];
        for (x, number, expected) in runs {
            assert_eq!(session.run(&[Input::from_slice("x", &[3], x)]).unwrap(), [ints(expected)]);
            assert_eq!(session.program_number(), number);
        }
    }
}

#[test]
fn the_error_is_that_of_the_last_program_which_was_meant_for_the_run() {
    let checks = [check("s0", "2"), check("s0", "3"), presumption("s0", "1")];
    let model = load(&checks.map(|check| shifted("1", check)), cpu());
    assert_eq!(run(&model, &[&[4]]).unwrap(), ints(&[5]));
    for _ in 0..2 {
        assert!(run(&model, &[&[0; 4]]).unwrap_err().to_string().ends_with("4 rows meet 3"));
    }
}

#[test]
fn programs_share_the_state() {
    let counting = |length: &str, addend: &str| {
        let mut draft = Draft::new(&[("n", SymbolSource::Shape)]);
        let (_, y) = (draft.input("x", &["s0"]), draft.output("y", &["1"]));
        let total = draft.stored(BufferKind::State, &[0]);
        let advance = Step::Copy { from: place(y, "0"), to: place(total, "0"), bytes: size("4") };
        draft.steps([check("s0", length), dispatch("add_scalar", &[total, y], &[addend], "1"), advance])
    };
    let mut session = load(&[counting("1", "1"), counting("2", "10")], cpu()).session().unwrap();
    for (length, total) in [(2, 10), (1, 11), (2, 21)] {
        let outputs = session.run(&[Input::from_slice("x", &[length], &[0, 0][..length])]).unwrap();
        assert_eq!(outputs, [ints(&[total])]);
    }
}

#[test]
fn a_cache_goes_on_growing_in_place() {
    let mut session = load(&[cache().steps([check("s0", "1")]), cache()], cpu()).session().unwrap();
    session.feed_back(&[("present", "past")], Some(8)).unwrap();
    let empty = Input::from_slice::<i32>("past", &[2, 0], &[]);
    session.run(&[empty, Input::from_slice("new", &[2], &[1, 4])]).unwrap();
    for (column, number) in [([2, 5], 0), ([3, 6], 1)] {
        assert_eq!(session.run(&[Input::from_slice("new", &[2], &column)]).unwrap(), [ints(&[1, 1])]);
        assert_eq!(session.program_number(), number);
    }
    assert_eq!(session.held("present").unwrap().bytes(), ints(&[1, 2, 3, 4, 5, 6]).bytes());
}
