//! Prints a loop, and compensates the gradients that it sums.
//!
//! An accumulator starts each step at zero, and what the step leaves in it is added to a compensated total. That is a pass
//! over the array, which is too dear if the step touches a few elements of a large one. Such an accumulator gets the same
//! treatment once for each block of steps, so its loop is printed as two nested ones.

use primula_ir::prelude::*;
use primula_ir::ssa::Chain;
use primula_ir::{Call, Feed, Module, Node, Region};

use super::builder::{Builder, Value};
use super::control::{any_node, can_fail, types_of};

/// The most elements of a sparse accumulator that are compensated per step, on average.
const ELEMENTS_PER_STEP: usize = 1 << 12;

/// Prints one turn of a loop, from its state to the next.
type Turn<'a> = &'a dyn Fn(&mut Builder, Vec<Value>) -> Result<Vec<Value>>;

/// Whether every addition to an accumulator covers all of it.
fn is_dense(step: &Module, chain: &Chain) -> bool {
    let is_update = |node: &Node| node.call().is_some_and(Call::is_update);
    let mut additions = chain.additions.iter().map(|&(total, _)| step.nodes.owner(total));
    additions.all(|node| {
        !is_update(node) && node.region().is_none_or(|region| !any_node(&region.graphs, is_update))
    })
}

/// Where the state of a loop has an accumulator, and what rounding has left out of it so far.
#[derive(Clone, Copy)]
struct Sum {
    total: usize,
    error: usize,
}

impl Builder {
    /// The state of a loop is its results, the number of turns so far, and the rounding errors of its accumulators.
    pub(super) fn repeat(
        &mut self,
        region: &Region,
        operands: &[Value],
        types: &[Type],
    ) -> Result<Vec<Value>> {
        let start = |(source, ty): (Option<usize>, _)| {
            source.map_or_else(|| Value::zeros(ty), |at| operands[at].clone())
        };
        let mut state = Vec::from_iter(region.sources().into_iter().zip(types).map(start));
        let (turn, trips) = (types.len(), region.control.max_trips().min(i64::MAX as usize));
        if trips == 0 {
            return Ok(state);
        }
        state.push(Value::index(0));
        let (mut of_steps, mut of_blocks, mut period) = (Vec::new(), Vec::new(), usize::MAX);
        for (_, chain) in region.long_sums() {
            let (ty, sum) = (&types[chain.output], Sum { total: chain.output, error: state.len() });
            let steps = ty.size().div_ceil(ELEMENTS_PER_STEP);
            if steps <= 1 || is_dense(&region.graphs[0], &chain) {
                of_steps.push(sum);
            } else if steps < trips {
                of_blocks.push(sum);
                period = period.min(steps);
            } else {
                continue;
            }
            state.push(Value::zeros(ty));
        }

        let last = Value::index(trips);
        let step = |this: &mut Self, state| {
            this.compensated(&of_steps, state, |this, state| this.step(region, operands, state))
        };
        let block = |this: &mut Self, state: Vec<Value>| {
            let end = this.apply("add", &[&state[turn], &Value::index(period)]);
            let end = this.apply("minimum", &[&end, &last]);
            this.compensated(&of_blocks, state, |this, state| this.until(&end, region, state, &step))
        };
        let mut state =
            self.until(&last, region, state, if of_blocks.is_empty() { &step } else { &block })?;
        state.truncate(turn);
        Ok(state)
    }

    /// Repeats `body` until the number of turns reaches `end`, or the region's condition fails.
    fn until(
        &mut self,
        end: &Value,
        region: &Region,
        state: Vec<Value>,
        body: Turn<'_>,
    ) -> Result<Vec<Value>> {
        let (turn, can_fail) = (region.graphs[0].outputs.len(), can_fail(region));
        let state = self.with_status(state, can_fail);
        let types = types_of(&state);
        let condition = self.region(&types, |this, state| {
            let state = this.without_status(state, can_fail);
            let is_within = this.compare("LT", &state[turn], end);
            // After a failure the condition may be nonsense, and never end. A scan runs on, so that XLA knows its length.
            let Some(condition) = region.condition() else { return Ok(vec![is_within]) };
            let goes_on = this.apply("and", &[&state[condition], &is_within]);
            Ok(vec![this.unless_failed(&goes_on)])
        })?;
        let body = self.region(&types, |this, state| {
            let state = this.without_status(state, can_fail);
            let state = body(this, state)?;
            Ok(this.with_status(state, can_fail))
        })?;
        let state = self.operation("stablehlo.while", &state, &format!("({condition}, {body})"), &types);
        Ok(self.without_status(state, can_fail))
    }

    fn step(&mut self, region: &Region, operands: &[Value], mut state: Vec<Value>) -> Result<Vec<Value>> {
        let (control, step, sources) = (region.control, &region.graphs[0], region.sources());
        let turn = step.outputs.len();
        let index = match control.is_reversed() {
            true => self.apply("subtract", &[&Value::index(control.max_trips() - 1), &state[turn]]),
            false => state[turn].clone(),
        };
        let inputs = operands.iter().zip(&region.feeds).map(|(operand, feed)| match feed.carry() {
            Some((result, _)) => state[result].clone(),
            None if *feed == Feed::Sliced => self.row(operand, &index),
            None => operand.clone(),
        });
        let inputs = inputs.collect();
        for (result, output) in self.module(step, inputs)?.into_iter().enumerate() {
            state[result] = match sources[result] {
                None => self.with_row(&state[result], &output, &index),
                Some(_) => output,
            };
        }
        state[turn] = self.apply("add", &[&state[turn], &Value::index(1)]);
        Ok(state)
    }

    /// Runs `body` with zeros for some accumulators, and adds what it leaves in them to their totals.
    fn compensated(
        &mut self,
        sums: &[Sum],
        mut state: Vec<Value>,
        body: impl FnOnce(&mut Self, Vec<Value>) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let before = state.clone();
        sums.iter().for_each(|sum| state[sum.total] = Value::zeros(&before[sum.total].ty));
        let mut state = body(self, state)?;
        for &Sum { total, error } in sums {
            state[total] = self.compensated_sum(&before[total], &state[total].clone(), &mut state[error]);
        }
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
