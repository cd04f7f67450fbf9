//! Prints branches, loops and checkpoints. A region reads its fixed operands from outside, and passes the status on if it can fail.

use primula_ir::prelude::*;
use primula_ir::ssa::Chain;
use primula_ir::{Call, Control, Feed, Module, Node, Region, Site};

use super::builder::{Builder, Origin, Value};
use super::status::{Failure, Status};

/// An accumulator of up to this many elements is compensated even if each step adds to only a few of them.
const LARGEST_SPARSE: usize = 1 << 12;

fn any_node(modules: &[Module], test: fn(&Node) -> bool) -> bool {
    modules
        .iter()
        .flat_map(Module::steps)
        .any(|node| test(node) || node.region().is_some_and(|region| any_node(&region.graphs, test)))
}

fn can_fail(region: &Region) -> bool {
    any_node(&region.graphs, |node| node.label().is_some_and(|label| label.can_fail))
}

/// Whether every addition to an accumulator covers all of it. Compensating a sparse one would cost a pass over it in each step.
fn is_dense(step: &Module, chain: &Chain) -> bool {
    let is_update = |node: &Node| node.call().is_some_and(Call::is_update);
    let mut additions = chain.additions.iter().map(|&(total, _)| step.nodes.owner(total));
    additions.all(|node| {
        !is_update(node) && node.region().is_none_or(|region| !any_node(&region.graphs, is_update))
    })
}

fn types_of(values: &[Value]) -> Vec<Type> {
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
                if let (Control::While { bound: Some(_) }, Some(condition)) =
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

    fn with_status(&self, mut values: Vec<Value>, is_passed: bool) -> Vec<Value> {
        values.extend(self.status.values().into_iter().filter(|_| is_passed));
        values
    }

    fn without_status(&mut self, mut values: Vec<Value>, is_passed: bool) -> Vec<Value> {
        if is_passed {
            self.status = Status::split_off(&mut values);
        }
        values
    }

    /// The state of a loop is its results, the number of turns so far, the rounding errors of its accumulators, and the status.
    fn repeat(&mut self, region: &Region, operands: &[Value], types: &[Type]) -> Result<Vec<Value>> {
        let (control, step, sources, can_fail) =
            (region.control, &region.graphs[0], region.sources(), can_fail(region));
        let start = |(source, ty): (&Option<usize>, _)| {
            source.map_or_else(|| Value::zeros(ty), |at| operands[at].clone())
        };
        let mut state = Vec::from_iter(sources.iter().zip(types).map(start));
        if control.max_trips() == 0 {
            return Ok(state);
        }
        let sums = Vec::from_iter(
            region
                .long_sums()
                .into_iter()
                .filter(|(_, chain)| types[chain.output].size() <= LARGEST_SPARSE || is_dense(step, chain))
                .map(|(_, chain)| chain.output),
        );
        let turn = types.len();
        state.extend([Value::index(0)].into_iter().chain(sums.iter().map(|&sum| Value::zeros(&types[sum]))));
        let state = self.with_status(state, can_fail);

        let condition = self.region(&types_of(&state), |this, state| {
            let state = this.without_status(state, can_fail);
            let is_within =
                this.compare("LT", &state[turn], &Value::index(control.max_trips().min(i64::MAX as usize)));
            // After a failure the condition may be nonsense, and never end. A scan runs on, so that XLA knows its length.
            let Some(condition) = region.condition() else { return Ok(vec![is_within]) };
            let goes_on = this.apply("and", &[&state[condition], &is_within]);
            Ok(vec![this.unless_failed(&goes_on)])
        })?;
        let body = self.region(&types_of(&state), |this, state| {
            let mut state = this.without_status(state, can_fail);
            let index = match control.is_reversed() {
                true => this.apply("subtract", &[&Value::index(control.max_trips() - 1), &state[turn]]),
                false => state[turn].clone(),
            };
            let inputs = operands.iter().zip(&region.feeds).map(|(operand, feed)| match feed.carry() {
                Some((result, _)) if sums.contains(&result) => Value::zeros(&operand.ty),
                Some((result, _)) => state[result].clone(),
                None if *feed == Feed::Sliced => this.row(operand, &index),
                None => operand.clone(),
            });
            let inputs = inputs.collect();
            for (result, output) in this.module(step, inputs)?.into_iter().enumerate() {
                state[result] = match (sources[result], sums.iter().position(|&sum| sum == result)) {
                    (None, _) => this.with_row(&state[result], &output, &index),
                    (_, None) => output,
                    (_, Some(at)) => {
                        this.compensated_sum(&state[result].clone(), &output, &mut state[turn + 1 + at])
                    }
                };
            }
            state[turn] = this.apply("add", &[&state[turn], &Value::index(1)]);
            Ok(this.with_status(state, can_fail))
        })?;

        let state =
            self.operation("stablehlo.while", &state, &format!("({condition}, {body})"), &types_of(&state));
        let mut state = self.without_status(state, can_fail);
        state.truncate(turn);
        Ok(state)
    }

    /// One step of Kahan's summation. `error` is what rounding has left out of the total so far.
    fn compensated_sum(&mut self, total: &Value, term: &Value, error: &mut Value) -> Value {
        let term = self.apply("add", &[term, error]);
        let sum = self.apply("add", &[total, &term]);
        let of_term = self.apply("subtract", &[&sum, total]);
        let of_total = self.apply("subtract", &[&sum, &of_term]);
        let parts = [self.apply("subtract", &[total, &of_total]), self.apply("subtract", &[&term, &of_term])];
        let lost = self.apply("add", &[&parts[0], &parts[1]]);
        // That is NaN if the sum is infinite.
        let is_known = self.compare("EQ", &lost, &lost);
        *error = self.select(&is_known, &lost, &lost.filled(0.0));
        sum
    }

    fn row(&mut self, stack: &Value, index: &Value) -> Value {
        let ty = stack.ty.unstacked();
        if let Some(number) = stack.as_splat().or((ty.size() == 0).then_some(Literal::ZERO)) {
            return Value::splat(number, &ty);
        }
        let row = self.window(stack, &row_start(index, &ty), ty.stacked(1).shape());
        self.reshape(&row, ty.shape())
    }

    fn with_row(&mut self, stack: &Value, row: &Value, index: &Value) -> Value {
        let update = self.reshape(row, row.ty.stacked(1).shape());
        self.overwrite(stack, &update, &row_start(index, &row.ty))
    }
}

fn row_start(index: &Value, row: &Type) -> Vec<Value> {
    [vec![index.clone()], vec![Value::index(0); row.rank()]].concat()
}
