//! Names the place where a schedule makes its choices, so that tuning can make others there.

use precast_graph::{Graph, Op, Value};

use crate::choices::Chooser;
use crate::codegen::{Context, Launch};
use crate::fuse::{Attention, Epilogue, Group};

/// Lets `schedule` write a group that has a product, and records its choices for tuning.
pub fn with_choices(
    context: &Context,
    group: &Group,
    schedule: impl FnOnce(&Epilogue, &mut Chooser) -> Option<Vec<Launch>>,
) -> Option<Vec<Launch>> {
    let epilogue = group.epilogue.as_ref()?;
    let key = site_key(context.graph, epilogue.source, group.attention.as_ref());
    at_site(context, key, |chooser| schedule(epilogue, chooser))
}

/// The same for a group with no product, which is known by the `kind` of its schedule and the type of its `root`.
pub fn with_choices_of(
    context: &Context,
    kind: &str,
    root: Value,
    schedule: impl FnOnce(&mut Chooser) -> Option<Vec<Launch>>,
) -> Option<Vec<Launch>> {
    at_site(context, format!("{kind} {}", type_key(context.graph, root)), schedule)
}

fn at_site(
    context: &Context,
    key: String,
    schedule: impl FnOnce(&mut Chooser) -> Option<Vec<Launch>>,
) -> Option<Vec<Launch>> {
    let mut chooser = Chooser::new(key, &context.options.choices);
    let launches = schedule(&mut chooser)?;
    let site = Some(chooser.site).filter(|site| !site.knobs.is_empty());
    Some(launches.into_iter().map(|launch| Launch { site: site.clone(), ..launch }).collect())
}

/// Stored tuning results are found by this text, so it must stay as it is.
fn site_key(graph: &Graph, product: Value, attention: Option<&Attention>) -> String {
    let node = &graph[product];
    let mut key = match (&node.op, attention) {
        (Op::Conv(windows), _) => {
            windows.iter().fold("conv".to_owned(), |key, w| format!("{key} {}/{}", w.stride, w.dilation))
        }
        (_, Some(_)) => "attention".to_owned(),
        _ => "matmul".to_owned(),
    };
    for operand in [attention.map_or(node.inputs[0], |attention| attention.queries), node.inputs[1]] {
        key += &format!(" {}", type_key(graph, operand));
    }
    key
}

fn type_key(graph: &Graph, value: Value) -> String {
    let ty = &graph[value].ty;
    let sizes: Vec<String> =
        ty.shape.iter().map(|size| size.fixed().map_or("?".into(), |size| size.to_string())).collect();
    format!("{}[{}]", ty.dtype, sizes.join(","))
}
