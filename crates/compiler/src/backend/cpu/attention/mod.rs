//! Attention as one kernel: the scores never reach memory.

mod many;
mod pairs;
mod single;

use crate::choices::Chooser;
use crate::codegen::{Context, Launch, by_count};
use crate::fuse::{Attention, Epilogue};
use crate::schedule::attention::Heads;

/// Up to this many queries are taken one at a time: a vector of them would be mostly empty.
const FEW_QUERIES: usize = 3;

/// The dispatches for an attention with its epilogue.
pub fn schedule(
    context: &Context,
    attention: &Attention,
    epilogue: &Epilogue,
    chooser: &mut Chooser,
) -> Vec<Launch> {
    let heads = Heads::new(context, attention, epilogue);
    by_count(heads.queries, FEW_QUERIES, |few| {
        if few { single::write(&heads) } else { many::write(&heads, chooser) }
    })
}
