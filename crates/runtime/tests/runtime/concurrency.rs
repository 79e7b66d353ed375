//! Which launches are recorded as needing no barrier before them.

use precast_artifact::{BufferId, Step};
use precast_runtime::Input;

use crate::programs::*;

/// `to = from + 1`, which says that it writes only `to`.
fn increment(from: BufferId, to: BufferId, part: Option<u32>) -> Step {
    let Step::Dispatch(mut dispatch) = dispatch("add_scalar", &[from, to], &["1"], "2") else {
        unreachable!()
    };
    (dispatch.writes, dispatch.part) = (Some(vec![1]), part);
    Step::Dispatch(dispatch)
}

/// A `+` for each command that is concurrent and a `|` for the others. The steps are given an input,
/// three outputs and two temporaries.
fn barriers<const N: usize>(steps: impl FnOnce([BufferId; 6]) -> [Step; N]) -> String {
    let mut draft = Draft::new(&[]);
    let x = draft.input("x", &["2"]);
    let [a, b, c] = ["a", "b", "c"].map(|name| draft.output(name, &["2"]));
    let [t, u] = [(); 2].map(|()| draft.temporary("8"));
    let mut session = draft.steps(steps([x, a, b, c, t, u])).load(cpu()).session().unwrap();
    let profile = session.profile(&[Input::from_slice("x", &[2], &[1, 2])]).unwrap();
    profile.iter().map(|entry| if entry.concurrent { '+' } else { '|' }).collect()
}

#[test]
fn a_barrier_stands_between_a_write_and_any_other_access() {
    let step = |from, to| increment(from, to, None);
    assert_eq!(barriers(|[x, a, b, c, ..]| [step(x, a), step(x, b), step(x, c)]), "|++");
    assert_eq!(barriers(|[x, a, b, c, ..]| [step(x, a), step(x, b), step(a, c)]), "|+|");
    assert_eq!(barriers(|[x, a, b, c, ..]| [step(x, a), step(a, b), step(a, c), step(x, a)]), "||+|");
    assert_eq!(barriers(|[x, a, ..]| [step(x, a), step(x, a)]), "||");
}

#[test]
fn a_temporary_in_the_place_of_a_dead_one_waits_for_its_reader() {
    let step = |from, to| increment(from, to, None);
    assert_eq!(barriers(|[x, a, b, _, t, u]| [step(x, t), step(t, a), step(x, u), step(u, b)]), "||||");
    assert_eq!(barriers(|[x, a, b, _, t, u]| [step(x, t), step(x, u), step(t, a), step(u, b)]), "|+|+");
}

#[test]
fn parts_are_apart_only_as_writes_to_one_buffer() {
    let step = |from, to, part| increment(from, to, Some(part));
    assert_eq!(
        barriers(|[x, a, ..]| [step(x, a, 1), step(x, a, 2), step(x, a, 1), increment(x, a, None)]),
        "|+||"
    );
    assert_eq!(barriers(|[x, a, ..]| [step(x, a, 1), step(a, a, 2)]), "||");
    assert_eq!(barriers(|[x, .., t, u]| [step(x, t, 1), step(x, u, 2)]), "||");
}

#[test]
fn a_fill_and_a_dispatch_that_does_not_say_what_it_writes_run_alone() {
    let silent = |from, to| dispatch("add_scalar", &[from, to], &["1"], "2");
    assert_eq!(barriers(|[x, a, b, ..]| [silent(x, a), silent(x, b)]), "||");
    let fill = |buffer| Step::Fill { to: place(buffer, "0"), bytes: size("8"), value: 0 };
    assert_eq!(barriers(|[x, a, b, c, ..]| [increment(x, a, None), fill(b), increment(b, c, None)]), "|||");
}
