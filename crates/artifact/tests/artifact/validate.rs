//! Each rule of a valid program, broken once.

use precast_artifact::*;

use crate::sample::{self, dispatch, size};

type Breach = (fn(&mut Program), &'static str);

#[test]
fn each_broken_rule_is_named() {
    let breaches: &[Breach] = &[
        (|p| p.buffers[5].bytes = size("s9"), "not declared"),
        (|p| p.buffers[3].bytes = size("101"), "constant 0 lacks"),
        (|p| p.buffers[4].kind = BufferKind::State(5), "constant 5 lacks"),
        (|p| p.inputs[1].buffer = BufferId(0), "no buffer of its own"),
        (|p| p.buffers[5].kind = BufferKind::Output, "belongs to no port"),
        (|p| p.inputs[0].shape[0] = size("s0+1"), "neither fixed nor a symbol"),
        (|p| p.symbols[1].source = SymbolSource::Element { input: 0, element: 0 }, "no integer input"),
        (|p| p.growths[0].axis = 2, "cannot grow"),
        (|p| p.growths[0].capacity = 0, "not a capacity"),
        (|p| p.steps.push(dispatch(&[8])), "buffer that is not declared"),
        (|p| p.entry_points.clear(), "entry point 0"),
        (|p| p.steps.push(Step::Reserve(BufferId(3))), "cannot be reserved"),
        (|p| p.steps.push(Step::Bind { symbol: 0, value: Bound::Size(size("1")) }), "may bind"),
        (|p| p.steps.push(Step::Loop { condition: size("v7"), body: Vec::new() }), "not declared"),
        (
            |p| {
                p.steps.push(Step::Fill {
                    to: Place { buffer: BufferId(0), offset: size("0") },
                    bytes: size("1"),
                    value: 0,
                })
            },
            "read-only",
        ),
    ];
    assert_eq!(sample::program().validate(&[100, 8]), Ok(()));
    for (breach, message) in breaches {
        let mut program = sample::program();
        breach(&mut program);
        let error = program.validate(&[100, 8]).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn whatever_nesting_is_written_can_be_read() {
    let mut artifact = sample::artifact();
    for depth in 2.. {
        let steps = &mut artifact.variants[0].program.steps;
        *steps = vec![Step::If { condition: size("1"), then: std::mem::take(steps), otherwise: Vec::new() }];
        let mut bytes = Vec::new();
        if artifact.write(&mut bytes).is_err() {
            return assert_eq!((depth, bytes.len()), (33, 0));
        }
        assert_eq!(
            ArtifactFile::parse(bytes.into()).unwrap().program(0).unwrap(),
            artifact.variants[0].program
        );
    }
}
