//! Prints a graph.

use std::fmt;

use super::{Feed, Graph, Operation, ValueId};
use crate::error::list;

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A scalar constant is printed where it is used, so only the other values are numbered.
        let inline = |value| {
            let ty = self.nodes.ty(value);
            self.nodes.splat(value).filter(|_| ty.rank() == 0).map(|literal| literal.display(ty.dtype()))
        };
        let mut numbers = self.table(0..self.input_count);
        let named = self.steps().flat_map(|node| node.results()).filter(|&value| inline(value).is_none());
        named.zip(self.input_count..).for_each(|(value, number)| numbers[value] = number);
        let name = |value: ValueId| inline(value).unwrap_or_else(|| format!("v{}", numbers[value]));
        let declare = |value: ValueId| format!("{}: {}", name(value), self.nodes.ty(value));

        writeln!(f, "graph({}) {{", list(self.inputs().map(declare)))?;
        for node in self.steps().filter(|node| inline(node.first).is_none()) {
            let operation = match &node.def.operation {
                Operation::Input => "input".into(),
                Operation::Splat(value) => format!("fill({})", value.display(node.def.results[0].dtype())),
                Operation::Constant(tensor) => format!("constant({tensor:?})"),
                Operation::Call(call) => {
                    let prefix = if call.is_linearized() { "linearized " } else { "" };
                    format!("{prefix}{}", call.op.call(node.operands.iter().copied().map(name)))
                }
                Operation::Region(region) => {
                    let operands =
                        node.operands.iter().zip(&region.feeds).map(|(&operand, feed)| match feed {
                            Feed::Fixed => name(operand),
                            Feed::Sliced => format!("each {}", name(operand)),
                            Feed::Carried(output) => format!("{} then output {output}", name(operand)),
                        });
                    let graphs = Vec::from_iter(region.graphs.iter().map(Self::to_string)).join(" else ");
                    format!("{}({}) {}", region.control, list(operands), graphs.replace('\n', "\n  "))
                }
            };
            writeln!(f, "  {} = {operation}", list(node.results().map(declare)))?;
        }
        write!(f, "  return {}\n}}", list(self.outputs.iter().copied().map(name)))
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
