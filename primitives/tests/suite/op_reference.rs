//! Generates `docs/ops.md` from the rule table. `UPDATE=1 cargo test -p primula op_reference` writes it.

use std::fmt::Write;

use primula::PrimitiveOpKind;
use primula::prelude::*;

use crate::catalog::{Sample, samples};

const HEAD: &str = "\
# Standard ops

This page is generated from the rule table by `UPDATE=1 cargo test -p primula op_reference`.
[Conventions](conventions.md) has what holds for every op.

- An argument with a type is a static parameter. One in brackets is a list of operands.
- *Types* are those of the data. Indices may be of any integer type, and a condition is `bool`.
- *Keeps* is the residual mask. A composite that differentiates its body declares all its inputs.
- *Linear in* lists where a rule may pass a tangent. Inputs in parentheses are linear together.
- The helpers that end some families serve other ops. They are in `primula::ops`, but not in the prelude.
- `split`, `split_into` and `random_key` are plain functions, which [the library's page](library.md) shows. So are those
  [whose lengths depend on data](using.md#lengths-that-depend-on-data).
- A parameter called `axis` or `axes` may be negative in a call, except in `iota` and `dot_general`.
";

const COLUMNS: &str =
    "| Op | Types | Keeps | Linear in | Meaning, and convention at kinks |\n|---|---|---|---|---|";

/// The types for which the sample traces, by kind where a kind is whole.
fn types(sample: &Sample) -> String {
    let kinds =
        [(Kind::Bool, "bool"), (Kind::Integer, "integer"), (Kind::Real, "real"), (Kind::Complex, "complex")];
    let allowed = kinds.into_iter().flat_map(|(kind, name)| {
        let all = DType::ALL.iter().filter(|dtype| dtype.kind() == kind);
        let traced = Vec::from_iter(
            all.clone().filter(|&&dtype| sample.graph(dtype).is_ok()).map(|dtype| dtype.name()),
        );
        if traced.len() == all.count() { vec![name] } else { traced }
    });
    match Vec::from_iter(allowed) {
        names if names == kinds.map(|(_, name)| name) => "all".into(),
        names => names.join(", "),
    }
}

fn row(sample: &Sample) -> [String; 5] {
    let rule = sample.op.rule();
    let names = Vec::from_iter(rule.input_names());
    let groups = rule.__linear_inputs().map(|group| match group {
        &[input] => format!("`{}`", names[input]),
        _ => format!("`({})`", Vec::from_iter(group.iter().map(|&input| names[input])).join(", ")),
    });
    // A link to another op, such as [`take()`], becomes its name.
    let doc = Vec::from_iter(rule.doc().split_whitespace()).join(" ").replace("[`", "`").replace("()`]", "`");
    let keeps = rule.residual_spec().to_string().replace(" |", ",");
    [
        format!("`{}`", rule.signature()),
        types(sample),
        keeps,
        Vec::from_iter(groups).join(", "),
        doc.replace('|', "\\|"),
    ]
}

#[test]
fn the_op_reference_is_current() {
    let (mut page, samples) = (HEAD.to_string(), samples());
    for family in PrimitiveOpKind::ALL.chunk_by(|a, b| a.family() == b.family()) {
        let feature =
            family[0].feature().map_or(String::new(), |name| format!("These need the feature `{name}`.\n\n"));
        writeln!(page, "\n## {}\n\n{feature}{COLUMNS}", family[0].family()).unwrap();
        for &op in family {
            let sample = samples.iter().find(|sample| sample.op == op).unwrap();
            writeln!(page, "| {} |", row(sample).join(" | ")).unwrap();
        }
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/ops.md");
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(path, &page).unwrap();
    }
    let written = std::fs::read_to_string(path).unwrap();
    assert!(
        written.lines().eq(page.lines()),
        "docs/ops.md is stale: run `UPDATE=1 cargo test -p primula op_reference`"
    );
}
