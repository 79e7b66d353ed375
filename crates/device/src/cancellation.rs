//! A request that work should stop early.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

struct State<F: ?Sized> {
    is_cancelled: AtomicBool,
    condition: F,
}

/// A token that cancels the work that it is given to. Clones share it, and once cancelled it stays so.
#[derive(Clone)]
pub struct Cancellation(Arc<State<dyn Fn() -> bool + Send + Sync>>);

impl Cancellation {
    /// A token that also cancels itself when `condition` holds. Whoever does the work calls that,
    /// between kernels.
    pub fn when(condition: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self(Arc::new(State { is_cancelled: AtomicBool::new(false), condition }))
    }

    /// Asks the work to stop, and does not wait for that.
    pub fn cancel(&self) {
        self.0.is_cancelled.store(true, Relaxed);
    }

    /// Whether the work should stop.
    pub fn is_cancelled(&self) -> bool {
        if !self.0.is_cancelled.load(Relaxed) && (self.0.condition)() {
            self.cancel();
        }
        self.0.is_cancelled.load(Relaxed)
    }
}

impl Default for Cancellation {
    fn default() -> Self {
        Self::when(|| false)
    }
}

impl fmt::Debug for Cancellation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cancellation({})", self.0.is_cancelled.load(Relaxed))
    }
}
