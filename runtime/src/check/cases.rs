//! Chooses the calls at which an op is checked: their element types, shapes and parameters.

use std::iter::repeat_n;

use itertools::Itertools;
use primula_ir::catch_panic;

use crate::declare::{Distribution, Make, Rng, Rule, Sampled, Samples, SlotType};
use crate::graph::Graph;
use crate::prelude::*;
use crate::trace::{Arg, Var, apply, build, declare, run_block};

/// Every combination of parameter values is tried if there are at most this many.
const MOST_COMBINATIONS: usize = 64;
/// Shapes by rank. The extents differ where they can, so that a wrong axis shows.
const BY_RANK: [&[&[usize]]; 5] = [
    &[&[]],
    &[&[4], &[3], &[2]],
    &[&[2, 3], &[3, 3], &[3, 2], &[2, 2], &[4, 4]],
    &[&[2, 3, 4], &[2, 3, 3], &[2, 3, 2], &[3, 3, 3]],
    &[&[2, 3, 2, 2], &[2, 2, 3, 3], &[2, 2, 2, 2]],
];
/// Shapes that are longer than a kernel's usual block, and are no multiple of it.
const LONG: &[&[usize]] = &[&[259], &[3, 67], &[67, 3], &[19, 19], &[256]];
/// How many random choices of unequal shapes are traced for each goal.
const MIXES: usize = 40;

/// The type parameter under test, and the element type that it is given.
#[derive(Clone, Copy)]
pub struct Focus {
    param: usize,
    pub dtype: DType,
}

/// A call of the op, for one choice of types and parameters.
pub struct Case {
    pub graph: Graph,
    /// For each parameter, the index of its value.
    pub choices: Vec<usize>,
    /// For each input of the graph, its index among the sampled arrays.
    pub sources: Vec<usize>,
}

/// The op under test, with what its `check!` says.
pub struct Subject {
    pub rule: &'static Rule,
    pub samples: Samples,
    /// For each array that a closure in `check!` draws, its type.
    drawn: Vec<Option<Type>>,
}

/// A kind of shapes that some case should have.
#[derive(Clone, Copy)]
enum Goal {
    Rank(usize),
    Long,
    Unequal,
    /// This operand has fewer axes than the others, or else an extent of 1.
    Broadcast {
        operand: usize,
        keeps_rank: bool,
    },
}

impl Case {
    pub fn has_derivative(&self) -> bool {
        let has_numbers =
            |types: Vec<Type>| types.iter().any(|ty| ty.dtype().is_differentiable() && ty.size() > 0);
        has_numbers(self.graph.input_types()) && has_numbers(self.graph.output_types())
    }

    /// The number of elements in the largest input.
    pub fn size(&self) -> usize {
        self.graph.input_types().iter().map(Type::size).max().unwrap_or(0)
    }
}

impl Subject {
    pub fn new(rule: &'static Rule) -> Result<Self> {
        let Some(samples) = rule.0.samples else { bail!("it says `check!(skip)`, so nothing was checked") };
        let samples = catch_panic("`check!`", || Ok(samples()))?;
        if let Some(param) = samples.params.iter().find(|param| param.count == 0) {
            bail!("there is no value to try for `{0}`\nhelp: list some with `check!({0} = […])`", param.name);
        }
        ensure!(
            (0.0..=1e-2).contains(&samples.accuracy),
            "`accuracy` is {}, but must be between 0 and 0.01: a coarser kernel says little about its rule",
            samples.accuracy
        );
        let drawn = samples.inputs.iter().map(|sampled| match &sampled.distribution {
            Distribution::Draw(draw) => catch_panic("`check!`", || Ok(Some(draw(&mut Rng::new())?.ty()))),
            _ => Ok(None),
        });
        let drawn = drawn.collect::<Result<_>>()?;
        Ok(Self { rule, samples, drawn })
    }

    /// What `check!` says about each input of a case.
    pub fn sampled<'a>(&'a self, case: &'a Case) -> impl Iterator<Item = &'a Sampled> + Clone {
        case.sources.iter().map(|&source| &self.samples.inputs[source])
    }

    /// Prints the call, such as `reduce_sum(f64[2, 3], axes=[0])`.
    pub fn describe(&self, case: &Case) -> String {
        match &self.samples.make {
            Make::Op(make) => make(&case.choices).call(case.graph.input_types()),
            Make::Call(_) => format!("{}({})", self.rule.name(), list(case.graph.input_types())),
        }
    }

    /// Every element type of every type parameter. Double precision comes first, since its failures are the clearest.
    pub fn foci(&self) -> Vec<Focus> {
        let is_generic = |ty| matches!(ty, SlotType::Any | SlotType::Captures);
        let params = match self.rule.0.type_params {
            [] if self.rule.0.inputs.iter().any(|slot| is_generic(slot.ty)) => &[DType::ALL],
            params => params,
        };
        let mut foci = Vec::new();
        for (param, dtypes) in params.iter().enumerate() {
            foci.extend(dtypes.iter().map(|&dtype| Focus { param, dtype }));
        }
        sort_by_number(&mut foci, |focus| {
            usize::from(focus.dtype.real() != DType::F64) + usize::from(focus.dtype != DType::F64)
        });
        if foci.is_empty() { vec![Focus { param: 0, dtype: DType::F64 }] } else { foci }
    }

    /// The graph of one call.
    pub fn trace(&self, choices: &[usize], types: Vec<Type>) -> Result<Graph> {
        build((self.rule.0.roles)(), || {
            let inputs = declare(types).into_iter().map(Var::new);
            match &self.samples.make {
                Make::Op(make) => {
                    Ok(apply(&make(choices).into(), &Vec::from_iter(inputs.map(Arg::Var)))?.values.to_vec())
                }
                Make::Call(call) => {
                    let outputs = run_block("`check!`", || Ok(call(choices, &Vec::from_iter(inputs))))?;
                    outputs.into_iter().map(Var::value).collect()
                }
            }
        })
    }

    /// Calls that trace without error, and why the last of the others did not. They have each combination of
    /// parameters, and if `is_thorough`, each kind of shapes that the op accepts.
    pub fn cases(&self, focus: Focus, is_thorough: bool, rng: &mut Rng) -> (Vec<Case>, Option<Error>) {
        let mut search =
            Search { subject: self, focus, tried: FxHashSet::default(), cases: Vec::new(), rejection: None };
        let mut combinations = self.combinations(rng);
        let ranks: &[usize] = if self.rule.is_elementwise() { &[0] } else { &[2, 3, 1, 0, 4] };
        let mut failures = 0;
        combinations.retain(|choices| {
            // After many failures and no success, it is the element type that the op refuses.
            let is_hopeless = search.cases.is_empty() && failures >= 16;
            let is_valid =
                !is_hopeless && ranks.iter().any(|&rank| search.add(choices, Goal::Rank(rank), rng));
            failures += usize::from(!is_valid);
            is_valid
        });
        if is_thorough {
            let operands = search.cases.first().map_or(0, |case| case.sources.len());
            let broadcasts = (0..operands).filter(|_| operands > 1).cartesian_product([false, true]);
            let mut goals = Vec::from_iter(
                broadcasts.map(|(operand, keeps_rank)| Goal::Broadcast { operand, keeps_rank }),
            );
            if self.rule.is_elementwise() {
                goals.push(Goal::Rank(2));
            } else {
                // With few parameters, such as an axis, each value gets three axes.
                combinations.iter().take(4).for_each(|choices| _ = search.add(choices, Goal::Rank(3), rng));
                goals.extend([2, 1, 0, 4].map(Goal::Rank).into_iter().chain([
                    Goal::Long,
                    Goal::Unequal,
                    Goal::Unequal,
                ]));
            }
            for (turn, goal) in goals.into_iter().enumerate() {
                let mut rotated = combinations.iter().cycle().skip(turn).take(combinations.len().min(6));
                rotated.any(|choices| search.add(choices, goal, rng));
            }
        }
        (search.cases, search.rejection)
    }

    /// Every combination of the parameters' values, or a random sample of them that has every value.
    fn combinations(&self, rng: &mut Rng) -> Vec<Vec<usize>> {
        let counts = || self.samples.params.iter().map(|param| param.count);
        if let total @ ..=MOST_COMBINATIONS = counts().fold(1, usize::saturating_mul) {
            let digits = |number: usize| {
                counts().scan(number, |rest, n| Some(std::mem::replace(rest, *rest / n) % n)).collect()
            };
            return (0..total).map(digits).collect();
        }
        let diagonal = counts().max().unwrap_or(0);
        let choices =
            |at: usize| counts().map(|n| if at < diagonal { at % n } else { rng.0.usize(..n) }).collect();
        (0..MOST_COMBINATIONS.max(diagonal)).map(choices).collect()
    }

    /// The element type of a sampled array.
    fn dtype(&self, source: usize, focus: Focus) -> DType {
        let type_args = self.rule.0.type_params.iter().enumerate().map(|(param, allowed)| match allowed {
            _ if param == focus.param => focus.dtype,
            _ if allowed.contains(&DType::F64) => DType::F64,
            _ => allowed[0],
        });
        let Sampled { input, distribution, .. } = &self.samples.inputs[source];
        let slot = input.map(|input| &self.rule.0.inputs[input]);
        slot.and_then(|slot| slot.dtype(&Vec::from_iter(type_args))).unwrap_or(
            match (distribution, &self.drawn[source]) {
                (Distribution::Integers(_), _) => DType::I64,
                (_, Some(ty)) if !ty.dtype().is_differentiable() => ty.dtype(),
                _ if slot.is_some_and(|slot| slot.ty == SlotType::Index) => DType::I64,
                _ => focus.dtype,
            },
        )
    }

    /// The sampled array behind each operand, if a slice of inputs has this many members.
    fn sources(&self, members: usize) -> Vec<usize> {
        let is_slice =
            |input: usize| self.rule.0.inputs[input].many && matches!(self.samples.make, Make::Op(_));
        let lengths = self
            .samples
            .inputs
            .iter()
            .map(|sampled| if sampled.input.is_some_and(is_slice) { members } else { 1 });
        lengths.enumerate().flat_map(|(source, length)| repeat_n(source, length)).collect()
    }
}

struct Search<'a> {
    subject: &'a Subject,
    focus: Focus,
    tried: FxHashSet<(Vec<usize>, Vec<Vec<usize>>)>,
    cases: Vec<Case>,
    rejection: Option<Error>,
}

impl Search<'_> {
    /// Adds a new case that has these parameters and meets a goal, if the op accepts one.
    fn add(&mut self, choices: &[usize], goal: Goal, rng: &mut Rng) -> bool {
        let Self { subject, focus, .. } = *self;
        let turn = self.cases.len();
        for sources in (0..3).map(|at| subject.sources([2, 3, 1][(turn + at) % 3])).dedup() {
            for mut shapes in goal.candidates(sources.len(), rng) {
                for (shape, &source) in shapes.iter_mut().zip(&sources) {
                    *shape = subject.drawn[source].as_ref().map_or(shape.clone(), |ty| ty.shape().to_vec());
                }
                if !self.tried.insert((choices.to_vec(), shapes.clone())) {
                    continue;
                }
                let types =
                    sources.iter().zip(shapes).map(|(&at, shape)| Type::new(subject.dtype(at, focus), shape));
                match subject.trace(choices, types.collect()) {
                    Ok(graph) => {
                        self.cases.push(Case { graph, choices: choices.to_vec(), sources });
                        return true;
                    }
                    Err(error) => self.rejection = Some(error),
                }
            }
        }
        false
    }
}

impl Goal {
    /// Shapes for this many operands that would meet the goal, the best first.
    fn candidates(self, operands: usize, rng: &mut Rng) -> Vec<Vec<Vec<usize>>> {
        let (equal, pool): (&[&[usize]], Vec<&[usize]>) = match self {
            Self::Rank(rank) => (BY_RANK[rank], BY_RANK[..=rank].concat()),
            Self::Long => (LONG, vec![&[259], &[259, 2], &[2, 259], &[2], &[]]),
            Self::Unequal => (&[], BY_RANK[..=3].concat()),
            Self::Broadcast { operand, keeps_rank } => {
                let pairs: [[&[usize]; 2]; 3] = match keeps_rank {
                    true => [[&[2, 1], &[2, 3]], [&[1], &[4]], [&[1, 3, 3], &[2, 3, 3]]],
                    false => [[&[3], &[2, 3]], [&[], &[4]], [&[3, 3], &[2, 3, 3]]],
                };
                let shapes = |pair: [&[usize]; 2]| {
                    (0..operands).map(|at| pair[usize::from(at != operand)].to_vec()).collect()
                };
                return pairs.map(shapes).into();
            }
        };
        let mut mix = || Vec::from_iter((0..operands).map(|_| pool[rng.0.usize(..pool.len())].to_vec()));
        let mixes = (0..MIXES).map(|_| mix()).filter(|shapes| match self {
            Self::Rank(rank) => shapes.iter().any(|shape| shape.len() == rank),
            Self::Long => shapes.concat().contains(&259),
            _ => !shapes.iter().all_equal(),
        });
        equal.iter().map(|shape| vec![shape.to_vec(); operands]).chain(mixes).collect()
    }
}
