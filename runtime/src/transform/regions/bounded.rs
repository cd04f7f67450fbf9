//! Turns the sweeps of a bounded `while_loop` into scans, for emitted code and foreign runtimes, whose arrays cannot grow.
//!
//! Each scan has as many steps as the bound, and a step does nothing once the condition is false.

use primula_ir::Site;
use primula_ir::ssa::{Purpose, Sweep};

use crate::graph::{Builder, Control, Feed, Graph, Region, Values, is_free_to_rematerialize};
use crate::prelude::*;

impl Graph {
    /// The same function with no sweeps, in its regions either.
    pub(crate) fn without_sweeps(&self) -> Result<Self> {
        if !self.has_regions() {
            return Ok(self.clone());
        }
        self.with_regions_replaced(|builder, region, operands| {
            if region.last_sweep() == 0 {
                let graphs = region.graphs.iter().map(Self::without_sweeps).collect::<Result<_>>()?;
                return Ok(builder.region(region.with_graphs(graphs), operands.into()));
            }
            // The outer loop is split first, so that it stacks an inner loop's operands and not that loop's residuals.
            let scans = as_scans(region, builder.site)
                .map_err(|error| builder.site.blame(error))?
                .without_sweeps()?;
            Ok(builder.inline(&scans, operands).into())
        })
    }
}

/// The graph of scans that a transposed `while_loop` stands for.
pub(crate) fn as_scans(region: &Region, site: Site) -> Result<Graph> {
    let Control::While { bound: Some(length), .. } = region.control else {
        let cause = "the residuals of a `while_loop`, or of a `for_range` with a traced bound, grow with its steps, which only a tape allows";
        bail!(ErrorKind::NoDerivative => "{cause}; reverse mode needs a bound here, so use `bounded_while_loop` or `scan`")
    };
    scans(region, site, length, Purpose::Loop)
}

/// A graph with a scan of `length` steps for each sweep. Except in a block, the scans fail if the condition still holds after them.
pub(super) fn scans(region: &Region, site: Site, length: usize, purpose: Purpose) -> Result<Graph> {
    let mut builder = Builder::new(region.graphs[0].roles);
    builder.site = site;
    let inputs = Vec::from_iter(region.graphs[0].input_types().into_iter().map(|ty| builder.input(ty)));
    let results = push_scans(&mut builder, region, &inputs, length, purpose)?;
    Ok(builder.finish(&results))
}

fn push_scans(
    builder: &mut Builder,
    region: &Region,
    operands: &[ValueId],
    length: usize,
    purpose: Purpose,
) -> Result<Values> {
    let (mut results, mut stacks) =
        (Values::from_elem(ValueId::default(), region.result_count()), FxHashMap::default());
    let mut conditions = None;
    for mut sweep in region.sweeps(is_free_to_rematerialize)? {
        for (operand, result) in fix_unchanged(&region.graphs[0], &mut sweep) {
            results[result] = operands[operand];
        }
        let feeds = conditions.map(|_| Feed::Sliced).into_iter().chain(sweep.feeds.iter().copied()).collect();
        let scan = Region {
            control: sweep.scan(length, purpose),
            graphs: vec![guarded_step(&region.graphs[0], &sweep)],
            feeds,
        };
        scan.result_types()
            .iter()
            .try_for_each(|ty| ty.check_size().map_err(|error| error.within("the residuals of a loop")))?;
        let own =
            sweep.operands.iter().map(|&at| operands[at]).chain(sweep.reads.iter().map(|read| stacks[read]));
        let mut outputs = builder.region(scan, conditions.into_iter().chain(own).collect());
        if sweep.number == 0 && purpose == Purpose::Block {
            conditions = outputs.pop();
        } else if sweep.number == 0 {
            let (carries, rest) = outputs.split_at_mut(sweep.results.len());
            // Later sweeps read the stacked conditions, so they fail too.
            check_bound(
                builder,
                region.control,
                carries[0],
                carries.iter_mut().chain(rest.last_mut()).collect(),
            );
            conditions = outputs.pop();
        }
        let mut outputs = outputs.into_iter();
        sweep.results.iter().zip(outputs.by_ref()).for_each(|(&result, output)| results[result] = output);
        stacks.extend(sweep.saves.into_iter().zip(outputs));
    }
    Ok(results)
}

/// Makes each cotangent that no step changes a fixed operand, so that it is not copied. Gives its operand and its result.
fn fix_unchanged(step: &Graph, sweep: &mut Sweep) -> Vec<(usize, usize)> {
    let (mut unchanged, mut carried) = (Vec::new(), Vec::new());
    for (&operand, feed) in sweep.operands.iter().zip(&mut sweep.feeds) {
        let Some(result) = feed.carry().map(|(place, _)| sweep.results[place]) else { continue };
        if sweep.number > 0 && step.outputs[result].index() == operand {
            *feed = Feed::Fixed;
            unchanged.push((operand, result));
        } else {
            *feed = Feed::Carried(carried.len());
            carried.push(result);
        }
    }
    sweep.results = carried;
    unchanged
}

/// The step of a sweep's scan. The first sweep also gives its condition, and each later one takes that first.
fn guarded_step(step: &Graph, sweep: &Sweep) -> Graph {
    let [inputs, outputs] = sweep.ends(step);
    let (work, skipped) = (step.cut(&inputs, &outputs), usize::from(sweep.number > 0));
    let types = [vec![Type::bool([]); skipped], work.input_types()].concat();
    let taken = Builder::graph(step.roles, types.clone(), |builder, inputs| {
        builder.inline(&work, &inputs[skipped..]).into()
    });
    let idle = Builder::graph(step.roles, types.clone(), |builder, inputs| {
        let carries = inputs[skipped..]
            .iter()
            .zip(&sweep.feeds)
            .filter_map(|(&input, feed)| feed.carry().map(|_| input));
        carries
            .chain(
                sweep.saves.iter().map(|&saved| builder.splat(Literal::ZERO, step.nodes.ty(saved).clone())),
            )
            .collect()
    });
    let branch =
        Region { control: Control::Cond, graphs: vec![taken, idle], feeds: vec![Feed::Fixed; types.len()] };
    Builder::graph(step.roles, types, |builder, inputs| {
        builder
            .region(branch, inputs.into())
            .into_iter()
            .chain((sweep.number == 0).then_some(inputs[0]))
            .collect()
    })
}

/// Fails with the error of a loop that has reached its bound if `is_over` is true. Otherwise it gives false.
pub(super) fn fail_if(builder: &mut Builder, control: Control, is_over: ValueId) -> ValueId {
    let idle = Builder::graph(builder.roles, vec![Type::bool([])], |_, inputs| inputs.into());
    builder.region(Region { control, graphs: vec![idle], feeds: vec![Feed::Carried(0)] }, smallvec![is_over])
        [0]
}

/// Makes the `gated` results of a scan fail where its `while_loop` would exceed the bound, given its `last` condition.
pub(super) fn check_bound(builder: &mut Builder, control: Control, last: ValueId, gated: Vec<&mut ValueId>) {
    let mut operands: Values = smallvec![fail_if(builder, control, last)];
    operands.extend(gated.iter().map(|value| **value));
    let types = Vec::from_iter(operands.iter().map(|&value| builder.nodes.ty(value).clone()));
    let never = Builder::graph(builder.roles, types.clone(), |builder, _| {
        types[1..].iter().map(|ty| builder.splat(Literal::ZERO, ty.clone())).collect()
    });
    let feeds = vec![Feed::Fixed; types.len()];
    let always = Builder::graph(builder.roles, types, |_, inputs| inputs[1..].into());
    let passed =
        builder.region(Region { control: Control::Cond, graphs: vec![never, always], feeds }, operands);
    gated.into_iter().zip(passed).for_each(|(value, passed)| *value = passed);
}
