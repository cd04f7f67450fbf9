//! Prints a graph or a module as a text listing.

use std::fmt::{self, Display, from_fn};

use itertools::Itertools;

use super::{Feed, Operation};
use crate::prelude::*;

/// Writes a listing that opens with `keyword`. `call` formats one call, given the names of its operands. The `#` flag
/// adds each node's source location.
pub fn write_listing<G: Ssa + Display>(
    f: &mut fmt::Formatter<'_>,
    keyword: &str,
    graph: &G,
    call: fn(&G::Call, &mut dyn Iterator<Item = &dyn Display>) -> String,
) -> fmt::Result {
    let ((nodes, input_count, outputs), has_locations) = (graph.parts(), f.alternate());
    // A scalar constant is printed where it is used, so only the other values are numbered.
    let inline = |value| nodes.splat(value).filter(|_| nodes.ty(value).rank() == 0);
    let mut numbers = graph.table(0..input_count);
    let named = graph.steps().flat_map(|node| node.results()).filter(|&value| inline(value).is_none());
    named.zip(input_count..).for_each(|(value, number)| numbers[value] = number);
    let name = |&value: &ValueId| {
        let number = numbers[value];
        from_fn(move |f| match inline(value) {
            Some(literal) => f.write_str(&literal.display(nodes.ty(value).dtype())),
            None => write!(f, "v{number}"),
        })
    };
    let declare = |value: ValueId| from_fn(move |f| write!(f, "{}: {}", name(&value), nodes.ty(value)));

    writeln!(f, "{keyword}({}) {{", graph.inputs().map(declare).format(", "))?;
    for node in graph.steps().filter(|node| inline(node.first).is_none()) {
        write!(f, "  {} = ", node.results().map(declare).format(", "))?;
        match &node.def.operation {
            Operation::Input => write!(f, "input"),
            Operation::Splat(value) => write!(f, "fill({})", value.display(node.def.results[0].dtype())),
            Operation::Constant(tensor) => write!(f, "constant({tensor:?})"),
            Operation::Call(callee) => {
                let names = SmallVec::<[_; 4]>::from_iter(node.operands.iter().map(name));
                f.write_str(&call(callee, &mut names.iter().map(|name| name as _)))
            }
            Operation::Region(region) => {
                let operands = node.operands.iter().zip(&region.feeds).map(|(operand, feed)| match feed {
                    Feed::Fixed => name(operand).to_string(),
                    Feed::Sliced => format!("each {}", name(operand)),
                    Feed::Carried(output) => format!("{} then output {output}", name(operand)),
                    Feed::Swept { result, sweep } => {
                        format!("{} then output {result} in sweep {sweep}", name(operand))
                    }
                });
                let graphs = region.graphs.iter().format(" else ");
                let graphs = if has_locations { format!("{graphs:#}") } else { graphs.to_string() };
                write!(f, "{}({}) {}", region.control, operands.format(", "), graphs.replace('\n', "\n  "))
            }
        }?;
        if has_locations && let Some((op, location)) = node.site.call() {
            let prefix = if node.site == node.site.derivative() { "derivative of " } else { "" };
            write!(f, "  // {prefix}{op} at {location}")?;
        }
        writeln!(f)?;
    }
    write!(f, "  return {}\n}}", outputs.iter().map(name).format(", "))
}
