//! Plans are deep, and so is the recursion over them. Commands run on stacks of their own.

use corosensei::stack::DefaultStack;
use parking_lot::Mutex;

use super::api::{self, Result};

/// Only the pages that are touched cost memory.
const STACK_BYTES: usize = 256 << 20;

/// Mapping a stack for each step would slow a small refresh.
static SPARE: Mutex<Vec<DefaultStack>> = Mutex::new(Vec::new());

/// Runs `body`, with a panic as an error.
pub fn on_deep_stack<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    let spare = SPARE.lock().pop();
    let mut stack = spare
        .map_or_else(|| DefaultStack::new(STACK_BYTES), Ok)
        .map_err(api::message)?;
    let outcome = corosensei::on_stack(&mut stack, || api::catching(body));
    SPARE.lock().push(stack);
    outcome
}
