//! Moves constants into the bodies that read them, where they can be folded and packed.

use std::sync::Arc;

use precast_graph::{Error, Graph, Op};
use precast_tensor::Tensor;

use super::rewrite::{require, rewrite};
use crate::pattern::Nodes;

/// Gives each branch and loop its own copy of those operands that folding has made constant.
pub fn capture_constants(graph: &Graph) -> Result<Graph, Error> {
    rewrite(graph, |b, node| {
        require(matches!(node.op, Op::If(_) | Op::Loop(_)))?;
        let carried = if let Op::Loop(repeat) = &node.op { repeat.carried } else { 0 };
        let constant = |(number, &input)| b.tensor(input).filter(|_| number >= carried).cloned();
        let constants: Vec<_> = node.inputs.iter().enumerate().map(constant).collect();
        require(constants.iter().any(Option::is_some))?;
        let mut op = node.op.clone();
        match &mut op {
            Op::If(branch) => {
                let branch = Arc::make_mut(branch);
                capture(&mut branch.then, &constants);
                capture(&mut branch.otherwise, &constants);
            }
            Op::Loop(repeat) => capture(&mut Arc::make_mut(repeat).body, &constants),
            _ => {}
        }
        let kept = node.inputs.iter().zip(&constants).filter(|(_, constant)| constant.is_none());
        Ok(b.add(op, &kept.map(|(&input, _)| input).collect::<Vec<_>>(), node.ty.clone()))
    })
}

/// Replaces the inputs of `body` that have a constant, and numbers the others anew.
fn capture(body: &mut Graph, constants: &[Option<Tensor>]) {
    for (input, constant) in std::mem::take(&mut body.inputs).into_iter().zip(constants) {
        body.nodes[input.index()].op = constant.clone().map_or(Op::Input(body.inputs.len()), Op::Constant);
        if constant.is_none() {
            body.inputs.push(input);
        }
    }
}
