//! Turns a graph's groups into the steps of a program.

mod assembly;
mod control;
mod placement;
mod ports;
mod reach;
mod share;
mod verify;

use precast_artifact::{Arch, Check, Step, Target};
use precast_graph::{Graph, Model, Op, Type, Value};
use precast_tensor::{Range, Size, Symbol};

pub use assembly::Assembly;

use crate::fuse::{Group, Priority, fuse};
use crate::schedule::{self, Context, Packing};
use crate::storage::{Memory, Storage};
use crate::{Observed, Options};

/// Lowers a model whose passes have run. With `observe`, also says what its extra outputs hold.
pub fn lower(model: &Model, target: &Target, options: &Options) -> (Assembly, Vec<Observed>) {
    let mut assembly = Assembly::default();
    let (inputs, outputs) = ports::declare(model, &mut assembly);
    let mut observed = Vec::new();
    let packing = &Packing::new(&model.graph);
    let lowering = Lowering { target, options, packing, round: None };
    lowering.graph(&model.graph, &inputs, &outputs, &mut assembly, &mut |context, root, assembly| {
        if options.observe {
            observed.extend(observe(context, root, assembly));
        }
    });
    ports::advance_states(model, &inputs, &outputs, &mut assembly);
    let entry_points = assembly.share_code(target.arch);
    let named = |(mut observed, number): (Observed, Option<usize>)| {
        if let Some(number) = number {
            observed.kernel = assembly.program.entry_points[entry_points[number]].clone();
        }
        observed
    };
    let observed = observed.into_iter().map(named).collect();
    (assembly, observed)
}

/// What a graph hands down to the bodies inside it.
#[derive(Clone, Copy)]
struct Lowering<'a> {
    target: &'a Target,
    options: &'a Options,
    packing: &'a Packing,
    round: Option<&'a Symbol>,
}

impl Lowering<'_> {
    /// Appends the steps that compute `graph` from `inputs` into `outputs`, reserving those that
    /// are late. `after_group` is called with the root of each group once its steps are in.
    fn graph(
        self,
        graph: &Graph,
        inputs: &[Storage],
        outputs: &[Storage],
        assembly: &mut Assembly,
        after_group: &mut dyn FnMut(&Context, Value, &mut Assembly),
    ) {
        let fusion = fuse(graph, Priority::of(self.target));
        let placement = placement::place(graph, &fusion, inputs, outputs, assembly);
        let Self { target, options, packing, round } = self;
        let patches = schedule::choose_patches(graph, target);
        let context = Context { graph, placement: &placement, target, options, packing, round, patches };

        // A part is written into its whole before that whole's own turn, so what the whole's sizes
        // rely on must have been checked by then.
        let is_early = |group: &&Group| match &graph[group.root].op {
            Op::Check(check) => !assembly.is_late_size(&check.left) && !assembly.is_late_size(&check.right),
            _ => false,
        };
        let (checks, rest): (Vec<_>, Vec<_>) = fusion.groups.iter().partition(is_early);
        for group in checks.into_iter().chain(rest) {
            self.group(&context, group, assembly);
            after_group(&context, group.root, assembly);
        }
        for (&output, storage) in graph.outputs.iter().zip(outputs) {
            if !context.storage(output).is(storage) {
                assembly.reserve(storage);
                assembly.launch(schedule::copy(&context, output, storage));
            }
        }
    }

    fn group(self, context: &Context, group: &Group, assembly: &mut Assembly) {
        let node = &context.graph[group.root];
        if let Op::Result(_) = node.op {
            // Its branch or loop has reserved and written it.
            return;
        }
        if let Some(storage) = &context.placement[group.root.index()] {
            assembly.reserve(storage);
        }
        match &node.op {
            Op::Check(check) => assembly.push(Step::Check(Check {
                left: check.left.clone(),
                right: check.right.clone(),
                message: check.message.clone(),
                nodes: vec![node.origin.to_string()],
            })),
            Op::Bind(symbol) => control::bind_operand(context, node.inputs[0], symbol, assembly),
            Op::If(choice) => self.branch(context, group.root, choice, assembly),
            Op::Loop(repeat) => self.repeat(context, group.root, repeat, assembly),
            Op::Concat(_) | Op::Pad(_) => assemble(context, group.root, assembly),
            _ => {
                if self.target.arch == Arch::Hexagon {
                    assembly.check_axes(context, group.root);
                }
                let mut temporary = |ty: &Type| {
                    let storage = assembly.temporary(ty);
                    assembly.reserve(&storage);
                    storage
                };
                let launches = self
                    .packing
                    .within_room(context, group, || schedule::group(context, group, &mut temporary));
                launches.into_iter().for_each(|launch| assembly.launch(launch));
            }
        }
    }
}

/// Completes a concatenation or a padded tensor: copies in the parts that were stored elsewhere.
fn assemble(context: &Context, root: Value, assembly: &mut Assembly) {
    let (node, whole) = (&context.graph[root], context.storage(root));
    for (position, (part, corner)) in placement::parts(context.graph, node).into_iter().enumerate() {
        let place = whole.starting_at(&corner);
        if context.storage(part).is(&place) {
            continue;
        }
        let mut launch = schedule::copy(context, part, &place);
        launch.nodes = vec![node.origin.to_string()];
        let program = &assembly.program;
        let is_grown = |output: usize| whole.memory.is(&Memory::Buffer(program.outputs[output].buffer));
        let is_source =
            |input: usize| context.storage(part).memory.is(&Memory::Buffer(program.inputs[input].buffer));
        let growth = program.growths.iter().find(|growth| is_grown(growth.output) && is_source(growth.input));
        if let Some(growth) = growth.filter(|_| position == 0 && place.offset.is(0)) {
            let capacity = Symbol { id: growth.capacity, range: Range::Extent };
            launch.condition = Size::from(&capacity).equal_to(0);
        }
        assembly.launch(launch);
    }
    if let Op::Pad(before) = &node.op {
        schedule::border(context, root, before).into_iter().for_each(|launch| assembly.launch(launch));
    }
}

/// Copies the value of a group's root to an output of its own. Also gives the number of the kernel
/// that computed it, if one did.
fn observe(context: &Context, root: Value, assembly: &mut Assembly) -> Option<(Observed, Option<usize>)> {
    context.placement[root.index()].as_ref()?;
    let node = &context.graph[root];
    let (number, nodes) = match assembly.program.steps.last().map(last_dispatch) {
        Some(Some(dispatch)) if dispatch.nodes.iter().any(|name| **name == *node.origin) => {
            (Some(dispatch.entry_point), dispatch.nodes.clone())
        }
        _ => (None, vec![node.origin.to_string()]),
    };
    let storage = ports::output(&format!("observed %{}", root.0), &node.ty, &node.ty, assembly);
    assembly.reserve(&storage);
    assembly.launch(schedule::copy(context, root, &storage));
    Some((Observed { value: root, kernel: "steps".to_owned(), nodes }, number))
}

fn last_dispatch(step: &Step) -> Option<&precast_artifact::Dispatch> {
    match step {
        Step::Dispatch(dispatch) => Some(dispatch),
        Step::If { then, .. } => last_dispatch(then.last()?),
        _ => None,
    }
}
