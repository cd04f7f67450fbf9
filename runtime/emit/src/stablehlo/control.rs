//! Prints branches and checkpoints, and hands loops to `loops`. A region reads its fixed operands from outside, and passes the status on if it can fail.

use primula_ir::prelude::*;
use primula_ir::{Control, Module, Node, Region, Site};

use super::builder::{Builder, Origin, Value};
use super::status::{Failure, Status};

pub(super) fn any_node(modules: &[Module], test: fn(&Node) -> bool) -> bool {
    modules
        .iter()
        .flat_map(Module::steps)
        .any(|node| test(node) || node.region().is_some_and(|region| any_node(&region.graphs, test)))
}

pub(super) fn can_fail(region: &Region) -> bool {
    any_node(&region.graphs, |node| node.label().is_some_and(|label| label.can_fail))
}

pub(super) fn types_of(values: &[Value]) -> Vec<Type> {
    values.iter().map(|value| value.ty.clone()).collect()
}

impl Builder {
    pub fn control(
        &mut self,
        region: &Region,
        mut operands: Vec<Value>,
        types: &[Type],
        site: Site,
    ) -> Result<Vec<Value>> {
        for operand in operands.iter_mut().filter(|operand| matches!(operand.origin, Origin::Windows(..))) {
            *operand = self.named(operand);
        }
        match region.control {
            Control::Map { .. } => unreachable!("flattening has batched it"),
            Control::Checkpoint { is_sealed: true } if !operands.is_empty() => {
                // Otherwise XLA would merge this run with the first, and keep what the checkpoint is there to drop.
                let sealed =
                    self.operation("stablehlo.optimization_barrier", &operands, "", &types_of(&operands));
                self.module(&region.graphs[0], sealed)
            }
            Control::Checkpoint { .. } => self.module(&region.graphs[0], operands),
            Control::Cond => self.branch(region, &operands, types),
            Control::Scan { .. } | Control::While { .. } => {
                let results = self.repeat(region, &operands, types)?;
                if let (Control::While { bound: Some(_), .. }, Some(condition)) =
                    (region.control, region.condition())
                {
                    self.fail_if(
                        &results[condition],
                        &Value::index(0),
                        Failure::Unfinished(region.control),
                        site,
                    );
                }
                Ok(results)
            }
        }
    }

    fn branch(&mut self, region: &Region, operands: &[Value], types: &[Type]) -> Result<Vec<Value>> {
        let can_fail = can_fail(region);
        let arms = region.graphs.iter().map(|arm| {
            self.region(&[], |this, _| {
                let results = this.module(arm, operands.to_vec())?;
                Ok(this.with_status(results, can_fail))
            })
        });
        let details = format!("({})", list(arms.collect::<Result<Vec<_>>>()?));
        let types = types_of(&self.with_status(types.iter().map(Value::zeros).collect(), can_fail));
        let results = self.operation("stablehlo.if", [&operands[0]], &details, &types);
        Ok(self.without_status(results, can_fail))
    }

    pub(super) fn with_status(&self, mut values: Vec<Value>, is_passed: bool) -> Vec<Value> {
        values.extend(self.status.values().into_iter().filter(|_| is_passed));
        values
    }

    pub(super) fn without_status(&mut self, mut values: Vec<Value>, is_passed: bool) -> Vec<Value> {
        if is_passed {
            self.status = Status::split_off(&mut values);
        }
        values
    }
}
