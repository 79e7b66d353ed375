//! The operators that run subgraphs or use resources. Branches and loops carry every state.

use precast_graph::{Builder, Value, bail, ensure};
use precast_tensor::{DType, Size};

use crate::operators::Rule;
use crate::schema::{File, Operator};
use crate::scope::Scope;
use crate::state::{Key, States};
use crate::{Result, loops};

pub const OPERATORS: &[(&str, Rule)] = &[
    ("ASSIGN_VARIABLE", Rule::Flow(assign_variable)),
    ("CALL_ONCE", Rule::Flow(call_once)),
    ("IF", Rule::Flow(branch)),
    ("READ_VARIABLE", Rule::Flow(read_variable)),
    ("STABLEHLO_CASE", Rule::Flow(case)),
    ("STABLEHLO_COMPOSITE", Rule::Flow(composite)),
    ("VAR_HANDLE", Rule::Flow(var_handle)),
    ("WHILE", Rule::Flow(loops::repeat)),
];

type Results = Result<Vec<Value>>;

/// The most branches of a `STABLEHLO_CASE`, as in LiteRT.
const MOST_CASES: usize = 20;

/// The subgraphs that an operator names.
pub fn callees(file: &File, operator: &Operator) -> Result<Vec<usize>> {
    let fields: &[usize] = match file.kind(operator) {
        "CALL_ONCE" => &[0],
        "IF" | "WHILE" => &[0, 1],
        "STABLEHLO_COMPOSITE" => &[1],
        "STABLEHLO_REDUCE_WINDOW" => &[5],
        "STABLEHLO_SCATTER" => &[6],
        "STABLEHLO_CASE" => {
            ensure!(
                operator.options.vector(0, 4)?.1.len() <= 4 * MOST_CASES,
                "it has more than {MOST_CASES} branches"
            );
            return Ok(operator.options.list::<u32>(0)?.into_iter().map(|number| number as usize).collect());
        }
        _ => &[],
    };
    fields.iter().map(|&field| Ok(operator.options.number(field, 0u32)? as usize)).collect()
}

/// Its subgraph has given the states their first values already.
fn call_once(scope: &mut Scope, _: &Operator, _: &mut States, _: &mut Builder) -> Results {
    ensure!(scope.number == scope.context.main, "it is not in the main subgraph");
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

pub fn arguments(scope: &Scope, operator: &Operator, states: &States, g: &mut Builder) -> Results {
    operator.inputs.iter().flatten().map(|&tensor| scope.value(tensor, states, g)).collect()
}

/// The results of a subgraph, of which there must be `count`.
pub fn call(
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

pub fn condition(value: Value, g: &mut Builder) -> Result<Value> {
    ensure!(g.dtype(value) == DType::Bool, "its condition is {}, not a bool", g.ty(value));
    g.reshape(value, &[])
}

/// Its meaning is that of its decomposition.
fn composite(scope: &mut Scope, operator: &Operator, states: &mut States, g: &mut Builder) -> Results {
    let arguments = arguments(scope, operator, states, g)?;
    call(scope.inner(operator, 0)?, &arguments, operator.outputs.len(), states, g)
}

fn branch(scope: &mut Scope, operator: &Operator, states: &mut States, g: &mut Builder) -> Results {
    let arguments = arguments(scope, operator, states, g)?;
    let Some((&flag, arguments)) = arguments.split_first() else { bail!("it has no condition") };
    let flag = condition(flag, g)?;
    let results = choose(scope, operator, 0, &[g.size(flag)?], arguments, states, g)?;
    Ok(states.take_from(&results).into())
}

/// An index that is out of range chooses the last branch.
fn case(scope: &mut Scope, operator: &Operator, states: &mut States, g: &mut Builder) -> Results {
    let arguments = arguments(scope, operator, states, g)?;
    let Some((&index, arguments)) = arguments.split_first() else { bail!("it has no index") };
    let (index, count) = (g.size(index)?, callees(scope.context.file, operator)?.len());
    let conditions: Vec<_> = (1..count).map(|n| index.equal_to(n - 1)).collect();
    let results = choose(scope, operator, 0, &conditions, arguments, states, g)?;
    Ok(states.take_from(&results).into())
}

/// The results and then the states of the first branch, from `first` on, whose condition holds. The last has none.
fn choose(
    scope: &Scope,
    operator: &Operator,
    first: usize,
    conditions: &[Size],
    arguments: &[Value],
    states: &States,
    g: &mut Builder,
) -> Results {
    g.branch(conditions.get(first).cloned().unwrap_or(1.into()), |g, is_true| {
        if !is_true {
            return choose(scope, operator, first + 1, conditions, arguments, states, g);
        }
        let (inner, mut states) = (scope.inner(operator, first)?, states.clone());
        Ok([call(inner, arguments, operator.outputs.len(), &mut states, g)?, states.values()].concat())
    })
}
