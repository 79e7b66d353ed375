//! Writes `docs/operators.md` from the operator table.

use super::{DOMAINS, FAMILIES, REFUSED};

const INTRODUCTION: &str = "\
# Operators

These tables list the ONNX operators that precast supports, by domain. Each operator is supported from
the opset in its row up to the one in the table's heading, and follows its definition in the model's
own opset. To check a model against this list, run `precast inspect model.onnx`. You can
[define a missing operator yourself](custom-operators.md). [ONNX models](onnx.md) has the rules that
apply to all operators.

Where a note says that `axis` or `axes` must be known, precast needs that value
[at compile time](onnx.md#what-must-be-known-at-compile-time).

This page is generated from the source by `UPDATE_DOCS=1 cargo test -p precast-onnx manual`.
";

/// The page of the manual that lists the operators.
pub fn operator_manual() -> String {
    let mut page = String::from(INTRODUCTION);
    for &(domain, newest) in DOMAINS {
        let mut rows: Vec<_> =
            FAMILIES.iter().copied().flatten().filter(|row| row.domain == domain).collect();
        rows.sort_by_key(|row| row.name);
        let title = if domain.is_empty() { "ai.onnx" } else { domain };
        page += &format!(
            "\n## {title}, up to opset {newest}\n\n| operator | from opset | notes |\n|---|---|---|\n"
        );
        page.extend(rows.iter().map(|row| format!("| {} | {} | {} |\n", row.name, row.since, row.note)));
    }
    page += "\n## Refused\n\n| operators | why |\n|---|---|\n";
    page.extend(REFUSED.iter().map(|(reason, names)| format!("| {} | {reason} |\n", names.join(", "))));
    page
}
