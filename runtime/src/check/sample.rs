//! Chooses the types, parameters and points at which an op is checked.

use std::collections::BTreeSet;
use std::fmt;
use std::iter::repeat_n;
use std::ops::Range;

use num_complex::Complex;
use primula_ir::catch_panic;

use super::numbers::{elements, from_elements, is_finite, run};
use crate::declare::{Distribution, Op, Rng, Rule, Samples, Slot, SlotType};
use crate::graph::Graph;
use crate::prelude::*;
use crate::trace::{Arg, Var, apply, build, with_builder};

/// The default ranges of samples. Together they cover both signs, the usual domains and the usual thresholds.
const RANGES: [Range<f64>; 5] = [-2.0..2.0, 0.1..0.9, 1.1..3.0, -0.9..-0.1, -9.0..9.0];
const SHAPES: [&[usize]; 8] = [&[2, 3], &[4], &[3, 3], &[], &[3], &[3, 2], &[2], &[2, 3, 2]];
/// An elementwise op is run on this many candidates, and checked on the first few with finite results.
const CANDIDATES: usize = 32;
const KEPT: usize = 16;
/// How many choices of types are traced in search of cases, and how many cases are enough.
const TRIES: usize = 300;
const ENOUGH: usize = 4;

/// The type parameter under test, and the element type that it is given.
#[derive(Clone, Copy)]
pub struct Focus {
    param: usize,
    pub dtype: DType,
}

/// A call of the op, for one choice of types and parameters.
pub struct Case {
    pub op: Op,
    pub graph: Graph,
    choices: Vec<usize>,
    /// For each operand, the index of the declared input that it belongs to.
    inputs: Vec<usize>,
}

/// The graph of one call of an op.
pub fn call_graph(op: &Op, types: Vec<Type>) -> Result<Graph> {
    build((op.rule().0.roles)(), || {
        let input = |ty| Arg::Var(Var::new(with_builder(|builder| builder.input(ty))));
        Ok(apply(&op.clone().into(), &Vec::from_iter(types.into_iter().map(input)))?.values.to_vec())
    })
}

impl Case {
    pub fn has_derivative(&self) -> bool {
        let has_numbers =
            |types: Vec<Type>| types.iter().any(|ty| ty.dtype().is_differentiable() && ty.size() > 0);
        has_numbers(self.graph.input_types()) && has_numbers(self.graph.output_types())
    }

    pub fn operand_name(&self, operand: usize) -> &'static str {
        self.op.rule().0.inputs[self.inputs[operand]].name
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.op.call(self.graph.input_types()))
    }
}

pub struct Sampler {
    pub rng: Rng,
    rule: &'static Rule,
    samples: Samples,
    /// For each input with a closure in `check!`, the type of the tensors that the closure draws.
    drawn: Vec<Option<Type>>,
    /// The pairs of a parameter and a value index that have appeared in a usable sample.
    used: BTreeSet<(usize, usize)>,
    /// Why the latest sample was left out.
    pub last_rejection: Option<Error>,
}

impl Sampler {
    pub fn new(rule: &'static Rule, samples: Samples) -> Result<Self> {
        if let Some(param) = samples.params.iter().find(|param| param.count == 0) {
            bail!("there is no value to try for `{0}`\nhelp: list some with `check!({0} = […])`", param.name);
        }
        let mut rng = Rng::new();
        let drawn = samples.inputs.iter().map(|source| match source {
            Distribution::Draw(draw) => {
                catch_panic("`check!`", || draw(&mut rng)).map(|tensor| Some(tensor.ty()))
            }
            _ => Ok(None),
        });
        let drawn = drawn.collect::<Result<_>>()?;
        Ok(Self { rng, rule, samples, drawn, used: BTreeSet::new(), last_rejection: None })
    }

    /// Every element type of every type parameter. Double precision comes first, since its failures are the clearest.
    pub fn foci(&self) -> Vec<Focus> {
        let params = match self.rule.0.type_params {
            [] if self.rule.0.inputs.iter().any(|slot| slot.ty == SlotType::Any) => &[DType::ALL],
            params => params,
        };
        let mut foci = Vec::new();
        for (param, dtypes) in params.iter().enumerate() {
            foci.extend(dtypes.iter().map(|&dtype| Focus { param, dtype }));
        }
        foci.sort_by_key(|focus| focus.dtype.real() != DType::F64);
        if foci.is_empty() { vec![Focus { param: 0, dtype: DType::F64 }] } else { foci }
    }

    /// A few calls that trace without error, chosen to cover every value of every parameter.
    pub fn cases(&mut self, focus: Focus) -> Vec<Case> {
        let (mut cases, mut tried, mut covered) = (Vec::new(), Vec::new(), BTreeSet::new());
        let enough = if self.rule.is_elementwise() { 1 } else { ENOUGH };
        for attempt in 0..TRIES {
            let choices =
                Vec::from_iter(self.samples.params.iter().map(|param| self.rng.0.usize(..param.count)));
            let is_new = choices.iter().copied().enumerate().any(|choice| !covered.contains(&choice));
            let (inputs, types) = self.operands(focus, attempt);
            if cases.len() >= enough && !is_new || tried.contains(&(choices.clone(), types.clone())) {
                continue;
            }
            tried.push((choices.clone(), types.clone()));
            let op = (self.samples.make)(&choices);
            match call_graph(&op, types) {
                Ok(graph) => {
                    covered.extend(choices.iter().copied().enumerate());
                    cases.push(Case { op, graph, choices, inputs });
                }
                Err(error) if focus.dtype == DType::F64 => self.last_rejection = Some(error),
                Err(_) => {}
            }
        }
        cases
    }

    /// The declared input and the type of each operand. On even attempts, all operands get the same shape.
    fn operands(&mut self, focus: Focus, attempt: usize) -> (Vec<usize>, Vec<Type>) {
        let type_args = self.rule.0.type_params.iter().enumerate().map(|(param, allowed)| match allowed {
            _ if param == focus.param => focus.dtype,
            _ if allowed.contains(&DType::F64) => DType::F64,
            _ => allowed[0],
        });
        let (type_args, members) = (Vec::from_iter(type_args), [2, 3, 1][attempt % 3]);
        let slots = self.rule.0.inputs.iter().enumerate();
        let operands =
            slots.flat_map(|(input, slot)| repeat_n((input, slot), if slot.many { members } else { 1 }));
        let typed = operands.map(|(input, slot): (usize, &Slot)| {
            let drawn = self.drawn[input].as_ref();
            let dtype = slot.dtype(&type_args).unwrap_or(match (&self.samples.inputs[input], drawn) {
                (Distribution::Integers(_), _) => DType::I64,
                (_, Some(ty)) if !ty.dtype().is_differentiable() => ty.dtype(),
                _ if slot.ty == SlotType::Index => DType::I64,
                _ => focus.dtype,
            });
            let shape = match drawn {
                Some(ty) => ty.shape(),
                None if self.rule.is_elementwise() => {
                    self.drawn.iter().flatten().next().map_or(&[KEPT][..], |ty| ty.shape())
                }
                None if attempt.is_multiple_of(2) => SHAPES[attempt / 2 % SHAPES.len()],
                None => SHAPES[self.rng.0.usize(..SHAPES.len())],
            };
            (input, Type::new(dtype, shape))
        });
        typed.unzip()
    }

    /// How many points to try for each case.
    pub fn points(&self) -> usize {
        let has_default = self.samples.inputs.iter().any(|source| matches!(source, Distribution::Default));
        if has_default { RANGES.len() } else { 2 }
    }

    /// A point with finite results, or else the reason why this attempt gave none.
    pub fn point(&mut self, case: &Case, attempt: usize) -> Result<Result<Vec<Tensor>>> {
        let types = case.graph.input_types();
        let draw = |sampler: &mut Self| {
            let operands = case.inputs.iter().zip(&types);
            operands.map(|(&input, ty)| sampler.tensor(input, ty, attempt)).collect::<Result<Vec<_>>>()
        };
        let outcome = |point: &[Tensor]| {
            let outputs = run(&case.graph, &[point])?;
            ensure!(outputs.iter().all(is_finite), "the result is not finite at {point:?}");
            Ok(())
        };
        let mut point = draw(self)?;
        // Where elements are independent, those outside the domain are replaced by others.
        let can_resample = self.rule.is_elementwise() && types.iter().all(|ty| ty.shape() == [KEPT]);
        if can_resample && outcome(&point).is_err() {
            let mut usable = Vec::new();
            for _ in 0..CANDIDATES {
                let splat_first = |tensor: &Tensor| Tensor::splat(&tensor.ty(), tensor.data().get(0));
                let candidate = draw(self)?.iter().map(splat_first).collect::<Result<Vec<_>>>()?;
                usable.extend(outcome(&candidate).is_ok().then_some(candidate));
                if usable.len() == KEPT {
                    break;
                }
            }
            for (operand, tensor) in point.iter_mut().enumerate().filter(|_| !usable.is_empty()) {
                let column = usable.iter().cycle().map(|row| elements(&row[operand..=operand])[0]);
                *tensor = from_elements(&tensor.ty(), column)?;
            }
        }
        Ok(outcome(&point).map(|()| point))
    }

    fn tensor(&mut self, input: usize, ty: &Type, attempt: usize) -> Result<Tensor> {
        let (rng, shape) = (&mut self.rng, Shape::clone(ty.shape()));
        let (tensor, spread) = match (&self.samples.inputs[input], ty.dtype().kind()) {
            (Distribution::Draw(draw), _) => (catch_panic("`check!`", || draw(rng))?, 0.1),
            (_, Kind::Bool) => (rng.bools(shape), 0.0),
            (Distribution::Integers(range), Kind::Integer) => (rng.integers(shape, range.clone()), 0.0),
            (Distribution::Default, Kind::Integer) => {
                (rng.integers(shape, [0..2, 1..4, 0..3, -3..4][attempt % 4].clone()), 0.0)
            }
            (Distribution::Integers(range), _) => {
                (rng.uniform(shape, range.start as f64..range.end as f64), 0.5)
            }
            (Distribution::Reals(range), _) => (rng.uniform(shape, range.clone()), 0.5),
            (Distribution::Default, _) => (rng.uniform(shape, RANGES[attempt % RANGES.len()].clone()), 0.5),
        };
        let name = self.rule.0.inputs[input].name;
        let has_shape = tensor.shape() == ty.shape();
        ensure!(has_shape, "the closure for `{name}` in `check!` must always give one shape");
        if ty.dtype().kind() != Kind::Complex || tensor.dtype().kind() == Kind::Complex {
            return tensor.convert(ty.dtype());
        }
        // A missing `conj` shows only off the real axis.
        let tilt = |x| x * Complex::new(1.0, spread * rng.number(-1.0..1.0));
        from_elements(ty, elements(&[tensor]).into_iter().map(tilt))
    }

    /// Records that the parameter values of `case` gave a usable sample.
    pub fn mark_used(&mut self, case: &Case) {
        self.used.extend(case.choices.iter().copied().enumerate());
    }

    /// Names a parameter value that the author listed, but that no usable sample had.
    pub fn unused_param(&self) -> Option<String> {
        let mut given = self.samples.params.iter().enumerate().filter(|(_, listed)| listed.is_given);
        given.find_map(|(param, listed)| {
            let choice = (0..listed.count).find(|&choice| !self.used.contains(&(param, choice)))?;
            Some(format!("value {choice} of `{}`", listed.name))
        })
    }

    pub fn ask_for_samples(&self, problem: impl fmt::Display) -> Error {
        let latest = self
            .last_rejection
            .iter()
            .map(|error| format!("\nnote: one was left out because of this: {error}"));
        let example = self.rule.input_names().next().unwrap_or("x");
        let help = if self.rule.is_elementwise() {
            format!("say where the op is finite and smooth, as in `check!({example} = 0.1..10.0)`")
        } else {
            format!("give valid inputs, as in `check!({example} = |rng| rng.uniform([2, 3], 0.1..10.0))`")
        };
        Error::new(format!("{problem}{}\nhelp: {help}", list(latest)))
    }
}
