//! Prints a graph.

use std::fmt::{self, from_fn};

use itertools::Itertools;

use super::{Feed, Graph, Operation, ValueId};

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A scalar constant is printed where it is used, so only the other values are numbered.
        let inline = |value| self.nodes.splat(value).filter(|_| self.nodes.ty(value).rank() == 0);
        let mut numbers = self.table(0..self.input_count);
        let named = self.steps().flat_map(|node| node.results()).filter(|&value| inline(value).is_none());
        named.zip(self.input_count..).for_each(|(value, number)| numbers[value] = number);
        let name = |&value: &ValueId| {
            let number = numbers[value];
            from_fn(move |f| match inline(value) {
                Some(literal) => f.write_str(&literal.display(self.nodes.ty(value).dtype())),
                None => write!(f, "v{number}"),
            })
        };
        let declare =
            |value: ValueId| from_fn(move |f| write!(f, "{}: {}", name(&value), self.nodes.ty(value)));

        writeln!(f, "graph({}) {{", self.inputs().map(declare).format(", "))?;
        for node in self.steps().filter(|node| inline(node.first).is_none()) {
            write!(f, "  {} = ", node.results().map(declare).format(", "))?;
            match &node.def.operation {
                Operation::Input => writeln!(f, "input"),
                Operation::Splat(value) => {
                    writeln!(f, "fill({})", value.display(node.def.results[0].dtype()))
                }
                Operation::Constant(tensor) => writeln!(f, "constant({tensor:?})"),
                Operation::Call(call) => {
                    let prefix = if call.is_linearized() { "linearized " } else { "" };
                    writeln!(f, "{prefix}{}", call.op.call(node.operands.iter().map(name)))
                }
                Operation::Region(region) => {
                    let operands =
                        node.operands.iter().zip(&region.feeds).map(|(operand, feed)| match feed {
                            Feed::Fixed => name(operand).to_string(),
                            Feed::Sliced => format!("each {}", name(operand)),
                            Feed::Carried(output) => format!("{} then output {output}", name(operand)),
                        });
                    let graphs = region.graphs.iter().format(" else ").to_string().replace('\n', "\n  ");
                    writeln!(f, "{}({}) {graphs}", region.control, operands.format(", "))
                }
            }?;
        }
        write!(f, "  return {}\n}}", self.outputs.iter().map(name).format(", "))
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
