//! What a test can do to the driver and learn from it, and the verdict when the process ends.

use std::collections::HashMap;
use std::ffi::{CStr, c_char};

use precast_gpu::lock;
use precast_level_zero::sys::RESULTS;

use crate::state::{Failure, Outcome, STATE};

/// The variable that injects a fault from the start, written as [`ze_test_inject`] takes it.
const FAULT_VARIABLE: &str = "ZE_TEST_FAULT";

/// The exit status of a process that has leaked or broken a rule.
const FAILED: i32 = 70;

struct Fault {
    function: String,
    result: i32,
    /// How many calls succeed before it. With no number, every call fails.
    after: Option<u64>,
}

impl Fault {
    fn parse(text: &str) -> Option<Self> {
        let mut words = text.split(':');
        let (function, name) = (words.next()?.to_owned(), words.next()?);
        let result = RESULTS.iter().find(|(known, _)| *known == name)?.1;
        Some(Self { function, result, after: words.next().map(str::parse).transpose().ok()? })
    }
}

pub struct Control {
    calls: HashMap<&'static str, u64>,
    fault: Option<Fault>,
    pub has_just_injected: bool,
    /// Whether the devices have stopped working.
    pub is_stalled: bool,
    pub violations: Vec<String>,
}

impl Default for Control {
    fn default() -> Self {
        // SAFETY: the function stays loaded for as long as it is registered.
        unsafe { libc::atexit(judge) };
        let parse = |text: String| Fault::parse(&text).expect("a fault is written FUNCTION:RESULT[:AFTER]");
        let fault = std::env::var(FAULT_VARIABLE).ok().map(parse);
        Self {
            calls: HashMap::new(),
            fault,
            has_just_injected: false,
            is_stalled: false,
            violations: Vec::new(),
        }
    }
}

impl Control {
    /// Counts a call, and fails it if its turn has come.
    pub fn intercept(&mut self, function: &'static str) -> Outcome {
        *self.calls.entry(function).or_default() += 1;
        self.has_just_injected = false;
        // `zeInit` stands for `zeInitDrivers` too, and `zeMemAlloc` for all three.
        let Some(fault) = self.fault.as_mut().filter(|fault| function.starts_with(&fault.function)) else {
            return Ok(());
        };
        let result = fault.result;
        match &mut fault.after {
            Some(0) => self.fault = None,
            Some(after) => {
                *after -= 1;
                return Ok(());
            }
            None => {}
        }
        self.has_just_injected = true;
        Err(Failure::Result(result))
    }
}

extern "C" fn judge() {
    let state = lock(&STATE);
    let (leaked, violations) = (state.live(), &state.control.violations);
    if !leaked.is_empty() || !violations.is_empty() {
        eprintln!("Level Zero test driver: leaked {leaked:?}, and saw the violations {violations:?}");
        // SAFETY: the process is ending anyway.
        unsafe { libc::_exit(FAILED) };
    }
}

/// Makes the functions whose names start so give a result: `FUNCTION:RESULT` from now on, or
/// `FUNCTION:RESULT:N` once, after N calls that succeed. Any other text injects nothing.
///
/// # Safety
/// `fault` must be a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ze_test_inject(fault: *const c_char) {
    // SAFETY: the caller's promise.
    lock(&STATE).control.fault = Fault::parse(&unsafe { CStr::from_ptr(fault) }.to_string_lossy());
}

/// Stops the devices, so that no wait ends but by its time-out, or starts them again.
#[unsafe(no_mangle)]
pub extern "C" fn ze_test_stall(is_stalled: bool) {
    lock(&STATE).control.is_stalled = is_stalled;
}

/// Shows a test what has happened since it last asked, a line at a time: `call FUNCTION` with a count,
/// `violation TEXT`, and `live KIND` for each object that there is now.
#[unsafe(no_mangle)]
pub extern "C" fn ze_test_report(show: extern "C" fn(*mut (), *const u8, usize, u64), test: *mut ()) {
    let mut state = lock(&STATE);
    let line = |text: String, count| show(test, text.as_ptr(), text.len(), count);
    state.control.calls.drain().for_each(|(function, count)| line(format!("call {function}"), count));
    state.control.violations.drain(..).for_each(|text| line(format!("violation {text}"), 1));
    state.live().into_iter().for_each(|kind| line(format!("live {kind}"), 1));
}
