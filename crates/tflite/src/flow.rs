//! The operators that run subgraphs or use resources. Branches and loops carry every state.

use precast_graph::{Builder, Value, bail, ensure};
use precast_tensor::{DType, MAX_EXTENT};

use crate::Result;
use crate::operators::Rule;
use crate::schema::Operator;
use crate::scope::Scope;
use crate::state::{Key, States};

pub const OPERATORS: &[(&str, Rule)] = &[
    ("ASSIGN_VARIABLE", Rule::Flow(assign_variable)),
    ("CALL_ONCE", Rule::Flow(call_once)),
    ("IF", Rule::Flow(branch)),
    ("READ_VARIABLE", Rule::Flow(read_variable)),
    ("VAR_HANDLE", Rule::Flow(var_handle)),
    ("WHILE", Rule::Flow(repeat)),
];

type Results = Result<Vec<Value>>;

/// Its subgraph has given the states their first values already.
fn call_once(scope: &mut Scope, _: &Operator, _: &mut States, _: &mut Builder) -> Results {
    ensure!(std::ptr::eq(scope.subgraph, &scope.context.file.subgraphs[0]), "it is not in the main subgraph");
    Ok(Vec::new())
}

fn var_handle(scope: &mut Scope, operator: &Operator, _: &mut States, _: &mut Builder) -> Results {
    let [handle] = operator.outputs[..] else { bail!("it must have one output") };
    scope.handles.insert(handle, Key::of_handle(operator)?);
    Ok(Vec::new())
}

fn resource<'s>(scope: &'s Scope, operator: &Operator) -> Result<&'s Key> {
    let key = operator.inputs.first().and_then(|&handle| scope.handles.get(&handle?));
    let Some(key) = key else { bail!("its handle does not come from a VAR_HANDLE in the same subgraph") };
    Ok(key)
}

fn read_variable(scope: &mut Scope, operator: &Operator, states: &mut States, _: &mut Builder) -> Results {
    Ok(vec![states.read(resource(scope, operator)?)?])
}

fn assign_variable(scope: &mut Scope, operator: &Operator, states: &mut States, g: &mut Builder) -> Results {
    let [_, Some(tensor)] = operator.inputs[..] else { bail!("it must have two inputs") };
    let value = scope.value(tensor, states, g)?;
    states.write(resource(scope, operator)?, value, g)?;
    Ok(Vec::new())
}

fn arguments(scope: &Scope, operator: &Operator, states: &States, g: &mut Builder) -> Results {
    operator.inputs.iter().flatten().map(|&tensor| scope.value(tensor, states, g)).collect()
}

/// The results of the subgraph that an option names, of which there must be `count`.
fn call(
    mut inner: Scope,
    arguments: &[Value],
    count: usize,
    states: &mut States,
    g: &mut Builder,
) -> Results {
    let results = inner.run(arguments, states, g)?;
    ensure!(results.len() == count, "a subgraph gives {} results, where {count} are needed", results.len());
    Ok(results)
}

fn condition(value: Value, g: &mut Builder) -> Result<Value> {
    ensure!(g.dtype(value) == DType::Bool, "its condition is {}, not a bool", g.ty(value));
    g.reshape(value, &[])
}

fn branch(scope: &mut Scope, operator: &Operator, states: &mut States, g: &mut Builder) -> Results {
    let arguments = arguments(scope, operator, states, g)?;
    let Some((&flag, arguments)) = arguments.split_first() else { bail!("it has no condition") };
    let flag = condition(flag, g)?;
    let flag = g.size(flag)?;
    let results = g.branch(flag, |g, is_true| -> Results {
        let (inner, mut states) = (scope.inner(operator, usize::from(!is_true))?, states.clone());
        Ok([call(inner, arguments, operator.outputs.len(), &mut states, g)?, states.values()].concat())
    })?;
    Ok(states.take_from(&results).into())
}

fn repeat(scope: &mut Scope, operator: &Operator, states: &mut States, g: &mut Builder) -> Results {
    // What the loop carries: whether to go on, the operator's own values, and the states.
    let tested = |values: &[Value], states: &mut States, g: &mut Builder| -> Results {
        let flag = call(scope.inner(operator, 0)?, values, 1, states, g)?[0];
        Ok([&[condition(flag, g)?], values, &states.values()].concat())
    };
    let first = tested(&arguments(scope, operator, states, g)?, states, g)?;
    let results = g.repeat(MAX_EXTENT.into(), true, &first, |g, _, carried| {
        let mut states = states.clone();
        let values = states.take_from(&carried[1..]);
        tested(&call(scope.inner(operator, 1)?, values, values.len(), &mut states, g)?, &mut states, g)
    })?;
    Ok(states.take_from(&results[1..]).into())
}
