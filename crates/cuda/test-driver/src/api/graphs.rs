//! Graphs of kernels.

use std::sync::Arc;

use super::launches::{self, Parameters};
use super::results::*;
use super::schedule::Node;
use super::state::{Handle, Owner, State, enter};

/// The bytes of a `CUgraphEdgeData`: the two ports, the type and padding.
type EdgeData = [u8; 8];

#[derive(Default)]
struct Graph {
    nodes: Vec<Node>,
    /// What each node depends on, and whether by a programmatic edge.
    edges: Vec<Vec<(usize, bool)>>,
}

#[derive(Clone, Copy)]
struct GraphNode {
    graph: Handle,
    index: usize,
}

struct GraphExec {
    graph: Handle,
    /// A launch that is still in a stream keeps the nodes as they were.
    nodes: Arc<Vec<Node>>,
}

fn index_in(state: &mut State, graph: Handle, node: Handle) -> Outcome<usize> {
    let node = *state.get::<GraphNode>(node)?;
    require(node.graph == graph, "the node is of another graph").map(|()| node.index)
}

fn add_edge(state: &mut State, graph: Handle, from: Handle, to: Handle, data: EdgeData) -> Outcome {
    let (from, to) = (index_in(state, graph, from)?, index_in(state, graph, to)?);
    require(from < to, "the test driver takes only edges from an earlier node to a later one")?;
    require(
        matches!(data, [0, 0, 0, 0, 0, 0, 0, 0] | [0..=1, 0, 1, 0, 0, 0, 0, 0]),
        "the edge's data is unknown",
    )?;
    let edges = &mut state.get::<Graph>(graph)?.edges[to];
    require(edges.iter().all(|edge| edge.0 != from), "the edge is already there")?;
    edges.push((from, data[2] == 1));
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphCreate(mut graph: Out<'_, Handle>, flags: u32) -> i32 {
    enter("cuGraphCreate", |state| {
        require(flags == 0, "the flags must be 0")?;
        give(&mut graph, state.create(Owner::Process, Graph::default()))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphDestroy(graph: Handle) -> i32 {
    enter("cuGraphDestroy", |state| state.destroy::<Graph>(graph))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphAddKernelNode_v2(
    mut node: Out<'_, Handle>,
    graph: Handle,
    dependencies: *const Handle,
    count: usize,
    parameters: &Parameters,
) -> i32 {
    enter("cuGraphAddKernelNode_v2", |state| {
        let (new, Graph { nodes, edges }) = (parameters.node(state)?, state.get(graph)?);
        let index = nodes.len();
        nodes.push(new);
        edges.push(Vec::new());
        let handle = state.create(Owner::Object(graph), GraphNode { graph, index });
        slice(dependencies, count)
            .iter()
            .try_for_each(|&from| add_edge(state, graph, from, handle, [0; 8]))?;
        give(&mut node, handle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphAddDependencies_v2(
    graph: Handle,
    from: *const Handle,
    to: *const Handle,
    data: *const EdgeData,
    count: usize,
) -> i32 {
    enter("cuGraphAddDependencies_v2", |state| {
        (0..count).try_for_each(|index| {
            let data = if data.is_null() { [0; 8] } else { slice(data, count)[index] };
            add_edge(state, graph, slice(from, count)[index], slice(to, count)[index], data)
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphInstantiateWithFlags(mut executable: Out<'_, Handle>, graph: Handle, flags: u64) -> i32 {
    enter("cuGraphInstantiateWithFlags", |state| {
        require(flags == 0, "the test driver takes no flags")?;
        let (card, Graph { nodes, edges }) = (state.current()?, state.get(graph)?);
        let mut nodes = nodes.clone();
        for (index, edges) in edges.iter().enumerate() {
            let follows = |earlier: &usize| {
                edges.iter().any(|&(from, _)| {
                    from >= *earlier && nodes[from].unordered.binary_search(earlier).is_err()
                })
            };
            nodes[index].unordered = (0..index).filter(|earlier| !follows(earlier)).collect();
            nodes[index].prerequisites = edges.iter().filter(|edge| edge.1).map(|edge| edge.0).collect();
        }
        give(&mut executable, state.create(Owner::Context(card), GraphExec { graph, nodes: Arc::new(nodes) }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphExecKernelNodeSetParams_v2(
    executable: Handle,
    node: Handle,
    parameters: &Parameters,
) -> i32 {
    enter("cuGraphExecKernelNodeSetParams_v2", |state| {
        let graph = state.get::<GraphExec>(executable)?.graph;
        let (index, new) = (index_in(state, graph, node)?, parameters.node(state)?);
        let node = Arc::make_mut(&mut state.get::<GraphExec>(executable)?.nodes).get_mut(index);
        let node = node.filter(|node| node.launch.card == new.launch.card);
        let node = node
            .ok_or_else(|| invalid("the node is newer than the executable graph, or changes its context"))?;
        (node.launch, node.function) = (new.launch, new.function);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphLaunch(executable: Handle, stream: Handle) -> i32 {
    enter("cuGraphLaunch", |state| {
        let nodes = state.get::<GraphExec>(executable)?.nodes.clone();
        launches::enqueue(state, nodes, stream)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphExecDestroy(executable: Handle) -> i32 {
    enter("cuGraphExecDestroy", |state| state.destroy::<GraphExec>(executable))
}
