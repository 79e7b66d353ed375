//! Attention as one kernel: the scores never reach memory.

mod many;
mod pairs;
mod single;
mod turned;

use precast_tensor::Size;

use crate::choices::Chooser;
use crate::codegen::{Context, Launch, Temporaries};
use crate::fuse::{Attention, Epilogue};
use crate::schedule::attention::Heads;

/// Up to this many queries are taken one at a time: a vector of them would be mostly empty.
const FEW_QUERIES: usize = 3;

/// The dispatches for an attention with its epilogue.
pub fn schedule(
    context: &Context,
    attention: &Attention,
    epilogue: &Epilogue,
    temporaries: Temporaries,
    chooser: &mut Chooser,
) -> Vec<Launch> {
    let heads = Heads::new(context, attention, epilogue);
    let are_few = heads.queries.less_than(FEW_QUERIES + 1);
    let mut launches = Vec::new();
    if !are_few.is(0) {
        launches.extend(single::write(&heads, temporaries).into_iter().map(|launch| launch.when(&are_few)));
    }
    if !are_few.is(1) {
        launches.push(many::write(&heads, chooser).when(&(Size::from(1) - are_few)));
    }
    launches
}
