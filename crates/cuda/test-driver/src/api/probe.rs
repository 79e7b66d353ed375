//! What a test can do to the driver and learn from it.

use super::control::Injection;
use super::results::read_text;
use super::state::lock;

/// Makes the functions whose names start so give a result: `FUNCTION:RESULT` from now on, or
/// `FUNCTION:RESULT:N` once, after N calls that succeed. Any other text injects nothing.
#[unsafe(no_mangle)]
extern "C" fn cuda_test_inject(fault: *const u8) {
    lock().control.injection =
        read_text(fault).ok().and_then(|text| Injection::parse(&String::from_utf8_lossy(text)));
}

/// Stops the cards, so that no work finishes, or starts them again.
#[unsafe(no_mangle)]
extern "C" fn cuda_test_stall(is_stalled: bool) {
    lock().control.is_stalled = is_stalled;
}

/// Shows a test what has happened since it last asked, a line at a time: `call FUNCTION` with a count,
/// `violation TEXT`, and `live KIND` for each object that there is now.
#[unsafe(no_mangle)]
extern "C" fn cuda_test_report(show: extern "C" fn(*mut (), *const u8, usize, u64), test: *mut ()) {
    let mut state = lock();
    let line = |text: String, count| show(test, text.as_ptr(), text.len(), count);
    state.control.calls.drain().for_each(|(function, count)| line(format!("call {function}"), count));
    state.control.violations.drain(..).for_each(|text| line(format!("violation {text}"), 1));
    state.live(|_| true).into_iter().for_each(|kind| line(format!("live {kind}"), 1));
}
