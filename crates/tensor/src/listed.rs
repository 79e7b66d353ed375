//! Lists in messages, which stay short however many tensors a model has.

/// The first `most` of `items`, and a count of the rest: `a, b, and 58 more`.
pub fn listed(mut items: Vec<String>, most: usize, separator: &str) -> String {
    // Counting a single item would be no shorter than naming it.
    if items.len() > most + 1 {
        let more = items.split_off(most).len();
        items.push(format!("and {more} more"));
    }
    items.join(separator)
}
