//! The verifier finds what a faulty pass would leave.

use precast_graph::{Builder, Graph, Op, Value, View, verify};
use precast_tensor::DType;

use crate::{Outcome, finish, input, shape};

#[test]
fn each_kind_of_damage_is_found() -> Outcome {
    let mut g = Builder::importing();
    let x = input(&mut g, "x", DType::F32, &shape(&[4, 3]));
    let rows = g.slice_axis(x, 0, 1, 3)?;
    let product = g.matmul(x, rows)?;
    let graph = finish(g, &[product]).graph;
    let damage: [fn(&mut Graph); 7] = [
        |graph| graph.nodes[1].inputs = vec![Value(2)],
        |graph| graph.nodes[1].op = Op::View(View::Slice(vec![(2.into(), 1.into()), (0.into(), 1.into())])),
        |graph| graph.nodes[2].inputs.reverse(),
        |graph| graph.nodes[2].ty.dtype = DType::F64,
        |graph| graph.nodes.iter_mut().for_each(|node| node.ty.dtype = DType::F16),
        |graph| graph.inputs.clear(),
        |graph| graph.outputs.push(Value(3)),
    ];
    for (number, damage) in damage.into_iter().enumerate() {
        let mut graph = graph.clone();
        damage(&mut graph);
        assert!(verify(&graph).is_err(), "damage {number} passes:\n{graph}");
    }
    Ok(())
}
