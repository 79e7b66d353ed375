//! Outputs that are fed back to inputs.

use precast_runtime::{Input, Output, RunError, Session};
use precast_tensor::Tensor;

use crate::programs::*;

fn rows(values: &[i32]) -> Tensor {
    Tensor::from_vec(vec![2, values.len() / 2], values.to_vec()).unwrap()
}

/// Appends a column, to `past` if that is given, and says whether it was done in place.
fn append(session: &mut Session, past: Option<&[i32]>, new: [i32; 2]) -> Result<bool, RunError> {
    let past = past.map(rows);
    let mut inputs = vec![Input::from_slice("new", &[2], &new)];
    inputs.extend(past.as_ref().map(|past| Input::new("past", past)));
    Ok(session.run(&inputs)? == [ints(&[1, 1])])
}

#[test]
fn a_cache_grows_alike_in_place_and_by_turns() {
    for (model, capacity) in cache().models().iter().flat_map(|model| [(model, None), (model, Some(40))]) {
        let mut session = model.session().unwrap();
        session.feed_back(&[("present", "past")], capacity).unwrap();
        assert_eq!(append(&mut session, Some(&[]), [0, 100]), Ok(capacity.is_some()));
        for n in 1..40 {
            assert_eq!(append(&mut session, None, [n, 100 + n]), Ok(capacity.is_some()));
        }
        assert_eq!(session.held("present").unwrap(), rows(&(0..40).chain(100..140).collect::<Vec<_>>()));

        append(&mut session, Some(&[1, 2, 5, 6]), [3, 7]).unwrap();
        append(&mut session, None, [4, 8]).unwrap();
        assert_eq!(session.held("present").unwrap(), rows(&[1, 2, 3, 4, 5, 6, 7, 8]));

        session.reset();
        assert!(session.held("present").is_err());
        assert!(
            append(&mut session, None, [0, 0])
                .unwrap_err()
                .to_string()
                .contains("\"past\" (i32[2, past]) is missing")
        );

        session.feed_back(&[], None).unwrap();
        let past = rows(&[1, 3]);
        let outputs = session.run(&[Input::new("past", &past), Input::from_slice("new", &[2], &[2, 4])]);
        assert_eq!(outputs.unwrap(), [rows(&[1, 2, 3, 4]), ints(&[0, 0])]);
    }
}

#[test]
fn a_run_that_is_refused_loses_nothing() {
    for model in cache().models() {
        let mut session = model.session().unwrap();
        session.feed_back(&[("present", "past")], Some(2)).unwrap();
        append(&mut session, Some(&[1, 3]), [2, 4]).unwrap();
        for past in [None, Some(&[0; 6][..])] {
            assert!(
                append(&mut session, past, [9, 9])
                    .unwrap_err()
                    .to_string()
                    .contains("over its capacity of 2")
            );
        }
        assert!(session.run(&[]).is_err());
        assert_eq!(session.held("present").unwrap(), rows(&[1, 2, 3, 4]));
    }
}

#[test]
fn an_output_whose_size_is_computed_can_be_fed_back() {
    for model in positives().models() {
        let mut session = model.session().unwrap();
        session.feed_back(&[("kept", "x")], Some(8)).unwrap();
        assert_eq!(session.run(&[Input::from_slice("x", &[3], &[1, -1, 2])]).unwrap(), []);
        (0..2).for_each(|_| session.run_into(&[], &mut []).unwrap());
        assert_eq!(session.held("kept").unwrap(), ints(&[301, 302]));
    }
}

#[test]
fn pairs_that_cannot_work_are_refused() {
    let mut session = cache().load(cpu()).session().unwrap();
    for (pairs, capacity, message) in [
        (&[("present", "new")][..], None, "cannot be fed back"),
        (&[("future", "past")], None, "no output \"future\""),
        (&[("present", "past"); 2], None, "in two pairs"),
        (&[("present", "past")], Some(0), "a capacity must be"),
    ] {
        assert!(session.feed_back(pairs, capacity).unwrap_err().to_string().contains(message));
    }
    session.feed_back(&[("present", "past")], None).unwrap();
    let refused = session.run_into(&[], &mut [Output::from_slice("present", &mut [0; 2])]);
    assert!(refused.unwrap_err().to_string().contains("stays in the session"));
}
