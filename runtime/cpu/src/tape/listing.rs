//! Prints the full listing of a tape, and the summary of a step for profiles and drawings.

use std::fmt;

use primula_ir::Label;
use primula_ir::prelude::*;

use super::Tape;
use crate::backend::routine::Routine;
use crate::backend::{Load, Loop, Port};
use crate::memory::ArrayId;
use crate::run::{Action, Home, Procedure, Step, distinct};

fn indented(f: &mut fmt::Formatter<'_>, text: impl fmt::Display) -> fmt::Result {
    text.to_string().lines().try_for_each(|line| writeln!(f, "  {line}"))
}

impl fmt::Display for Tape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.main.fmt(f)
    }
}

impl fmt::Display for Procedure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let inputs =
            self.input_types.iter().enumerate().map(|(index, ty)| format!("{}: {ty}", ArrayId::new(index)));
        writeln!(f, "tape({}) {{", list(inputs))?;
        for (array, home) in self.homes.iter() {
            if let Home::Constant(tensor) = home {
                writeln!(f, "  {array} = constant({tensor:?})")?;
            }
        }
        for (alias, array) in &self.aliases {
            writeln!(f, "  {alias} is updated in place, as {array}")?;
        }
        self.steps.iter().try_for_each(|step| indented(f, step))?;
        writeln!(f, "  return {}", list(self.outputs.iter().map(|(array, _)| array)))?;
        write!(f, "}} with {} bytes of arrays between steps", self.arena_bytes)
    }
}

impl fmt::Debug for Tape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} = ", list(&self.writes))?;
        match &self.action {
            Action::Routine(Routine::Kernel(def)) => def.call().map_or(Ok(()), |call| {
                f.write_str(&primula_ir::call_text(call.name, &self.reads, &call.params))
            }),
            Action::Routine(routine) => write!(f, "{}({})", routine.name(), list(&self.reads)),
            Action::Control(driver) => {
                let procedures = Vec::from_iter(driver.procedures.iter().map(Procedure::to_string));
                write!(f, "{}({}) {}", driver.control, list(&self.reads), procedures.join(" else "))
            }
            Action::Sweeps(sweeps) => {
                let procedures =
                    Vec::from_iter(sweeps.drivers.iter().map(|driver| driver.procedures[0].to_string()));
                write!(f, "{}({}) {}", sweeps.control, list(&self.reads), procedures.join(" then "))
            }
            Action::ScalarRegion(code) => {
                write!(
                    f,
                    "{}({}) as {} scalar statements in {}",
                    code.control,
                    list(&self.reads),
                    code.len(),
                    code.name()
                )
            }
            Action::Scalars(runner) => write!(f, "scalars {}", runner.body),
            Action::Nest(nest) => {
                let bodies = nest.passes.iter().map(|pass| &pass.runner.body);
                let mut loops = bodies.map(|body| format!("loop {} {body}", body.length));
                if nest.passes.len() == 1 {
                    return f.write_str(&list(loops));
                }
                writeln!(f, "rows {}, {} at a time {{", nest.cut.rows, nest.cut.block_rows)?;
                loops.try_for_each(|text| indented(f, text))?;
                f.write_str("}")
            }
        }
    }
}

impl fmt::Display for Loop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{{")?;
        for (index, Load { port, layout, .. }) in self.loads.iter().enumerate() {
            let source = port.map_or("count".into(), |port| self.ports[port].array().to_string());
            writeln!(f, "  input {index} <- {source}{layout}")?;
        }
        indented(f, &self.program)?;
        for (sink, reg) in self.sinks.iter().zip(&self.program.outputs) {
            let port = self.ports[sink.port];
            let part = if matches!(port, Port::Totals(_, 1)) { ".im" } else { "" };
            let how = sink.fold.map(|fold| format!("{:?} ", fold.reduction).to_lowercase());
            writeln!(f, "  {}{}{part} <- {}{reg}", port.array(), sink.layout, how.unwrap_or_default())?;
        }
        f.write_str("}")
    }
}

/// The names of the ops, without duplicates.
pub(super) fn names(labels: &[Label]) -> Vec<&'static str> {
    distinct(&Vec::from_iter(labels.iter().map(|label| label.op)))
}

/// Summarizes a step, with a line for each of its loops or inner steps.
pub(crate) fn describe(step: &Step) -> String {
    let ops = |labels: &[Label]| if labels.is_empty() { "copy".into() } else { list(names(labels)) };
    let inner = || {
        String::from_iter(
            step.inner_steps().map(|inner| format!("\n{}", describe(inner)).replace('\n', "\n  ")),
        )
    };
    match &step.action {
        Action::Routine(Routine::Product(product)) => {
            let ([m, n, k], batch) = (product.sizes(), product.result.batch.size());
            let times = if batch > 1 { format!(", {batch} times") } else { String::new() };
            format!("gemm of {m}×{k} by {k}×{n}{times}: {}", ops(&step.ops))
        }
        Action::Routine(routine) => format!("{}: {}", routine.name(), ops(&step.ops)),
        Action::Control(driver) => format!("{}{}{}", driver.control, driver.manner(), inner()),
        Action::Sweeps(sweeps) => format!("{} in {} sweeps{}", sweeps.control, sweeps.drivers.len(), inner()),
        Action::ScalarRegion(code) => {
            format!("{} as scalar statements in {}: {}", code.control, code.name(), ops(&step.ops))
        }
        Action::Scalars(runner) => format!("scalars in {}: {}", runner.name(), ops(&step.ops)),
        Action::Nest(nest) => {
            let loops = nest.passes.iter().map(|pass| {
                let body = &pass.runner.body;
                let shape = body.shape().unwrap_or_else(|| [body.length].into());
                format!("loop over {shape} in {}: {}", pass.runner.name(), ops(&body.ops))
            });
            let (passes, cut) = (count(nest.passes.len(), "loop"), nest.cut);
            let heading = format!("{passes} on {} rows, {} at a time", cut.rows, cut.block_rows);
            Vec::from_iter((nest.passes.len() > 1).then_some(heading).into_iter().chain(loops)).join("\n  ")
        }
    }
}
