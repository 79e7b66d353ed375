//! A tensor in a few lines that a person can judge.

use precast_graph::{integers, to_f64};
use precast_tensor::{DType, Tensor, element_name};

use super::text::table;
use crate::type_of;

/// A tensor of at most this many rows and columns is shown whole.
const SIDE: usize = 12;
/// How many of a larger one's first values, and of its greatest, are shown.
const FEW: usize = 5;

/// Its name and type, and its values or the most telling of them.
pub fn summary(name: &str, tensor: &Tensor) -> String {
    if let Some(elements) = tensor.elements() {
        let shown = elements
            .iter()
            .take(SIDE)
            .enumerate()
            .map(|(n, element)| summary(&element_name(name, n), element));
        return format!("{}: {}\n{}", name.replace('\n', "\\n"), type_of(tensor), shown.collect::<String>());
    }
    let columns = tensor.shape().last().copied().unwrap_or(1);
    let body = match tensor.len() {
        0 => String::new(),
        count if count <= SIDE => table(&">".repeat(SIDE + 1), [indented(&spell(tensor))]),
        count if columns <= SIDE && count / columns <= SIDE => {
            table(&">".repeat(SIDE + 1), spell(tensor).chunks(columns).map(indented))
        }
        _ if tensor.dtype() == DType::String => format!("  first  {} ...\n", spell(tensor)[..FEW].join("  ")),
        _ => digest(tensor),
    };
    format!("{}: {}\n{body}", name.replace('\n', "\\n"), type_of(tensor))
}

fn indented(cells: &[String]) -> Vec<String> {
    [&[String::new()], cells].concat()
}

fn digest(tensor: &Tensor) -> String {
    let values = to_f64(tensor);
    let mut order: Vec<_> = (0..values.len()).filter(|&n| !values[n].is_nan()).collect();
    let element = |n: usize| spell(&tensor.strided(vec![], n as isize, &[])).remove(0);
    let mut rows = vec![("first", format!("{} ...", (0..FEW).map(element).collect::<Vec<_>>().join("  ")))];
    if let Some(&least) = order.iter().min_by(|&&a, &&b| values[a].total_cmp(&values[b])) {
        let mean = order.iter().map(|&n| values[n]).sum::<f64>() / order.len() as f64;
        let descending = |&a: &usize, &b: &usize| values[b].total_cmp(&values[a]).then(a.cmp(&b));
        if order.len() > FEW {
            order.select_nth_unstable_by(FEW, descending);
            order.truncate(FEW);
        }
        order.sort_by(descending);
        let located = |&n: &usize| format!("{} at {:?}", element(n), index(n, tensor.shape()));
        rows.push(("greatest", order.iter().map(located).collect::<Vec<_>>().join(", ")));
        rows.push(("least", format!("{}, mean {}", element(least), floats(&[mean])[0])));
    }
    match values.iter().filter(|value| value.is_nan()).count() {
        0 => {}
        count => rows.push(("NaN", format!("{count} of {}", values.len()))),
    }
    table("<<<", rows.into_iter().map(|(label, text)| indented(&[label.into(), text])))
}

/// The coordinates of element number `n`.
fn index(mut n: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = vec![0; shape.len()];
    for (coordinate, size) in index.iter_mut().zip(shape).rev() {
        (*coordinate, n) = (n % size, n / size);
    }
    index
}

fn spell(tensor: &Tensor) -> Vec<String> {
    match tensor.dtype() {
        DType::String => tensor.strings().into_iter().flatten().map(|string| format!("{string:?}")).collect(),
        dtype if dtype.is_float() => floats(&to_f64(tensor)),
        dtype if dtype.is_integer() => integers(tensor).iter().map(i128::to_string).collect(),
        _ => tensor.bytes().iter().map(|&byte| (byte != 0).to_string()).collect(),
    }
}

/// All in one notation, which the largest decides.
fn floats(values: &[f64]) -> Vec<String> {
    let largest =
        values.iter().filter(|value| value.is_finite()).fold(0f64, |largest, value| largest.max(value.abs()));
    let is_plain = largest == 0.0 || (1e-2..1e6).contains(&largest);
    values.iter().map(|value| if is_plain { format!("{value:.4}") } else { format!("{value:.3e}") }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_tensor_shows_where_its_greatest_values_are() {
        let mut values = vec![0f32; 40];
        (values[3], values[27], values[30], values[39]) = (f32::NAN, 9.0, 4.5, -0.5);
        let text = summary("logits", &Tensor::from_vec(vec![2, 20], values).unwrap());
        assert!(text.starts_with("logits: f32[2, 20]\n  first     0.0000  0.0000  0.0000  NaN"), "{text}");
        assert!(text.contains("greatest  9.0000 at [1, 7], 4.5000 at [1, 10], 0.0000 at [0, 0]"), "{text}");
        assert!(text.ends_with("least     -0.5000, mean 0.3333\n  NaN       1 of 40\n"), "{text}");
    }

    #[test]
    fn a_small_tensor_is_shown_exactly() {
        assert_eq!(summary("n", &Tensor::scalar(i64::MAX)), "n: i64[]\n  9223372036854775807\n");
        assert_eq!(summary("x", &Tensor::vector(vec![1e-9f32, 0.0])), "x: f32[2]\n  1.000e-9  0.000e0\n");
        assert_eq!(summary("none", &Tensor::vector(Vec::<u8>::new())), "none: u8[0]\n");
    }
}
