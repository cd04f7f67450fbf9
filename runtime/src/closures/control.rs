//! Branches, loops and checkpoints.

use primula_ir::ssa::Purpose;

use super::carry::{conformed, record_loop};
use super::{Closure, Value, attempt, failed_like, inline, record, types};
use crate::graph::{Control, Feed, Graph, Region, Values, Wire};
use crate::prelude::*;
use crate::trace::structure::{Outline, label, refilled};
use crate::trace::{Tree, Var, Vars, convert, graph_of, push_region, tree, type_of, with_builder};

/// The limit on nesting. Every pass recurses over nested regions, and some passes add a level or two.
const DEEPEST: usize = 48;

/// Runs one of two closures, chosen by a `bool[]` that is known only at run time.
///
/// Both must give the same types. The branch that is not taken does not run, and cannot put a NaN in a gradient. Under
/// `vmap` with a batched predicate, that holds for each example. With an eager predicate, it is Rust's own `if`.
///
/// ```
/// # use primula::prelude::*;
/// let root = compile(Type::f64([]), |x| cond(x.gt(0), || x.sqrt(), || 0.0))?;
/// assert_eq!(root.run(Tensor::scalar(-4.0))?, 0.0.into());
/// # Ok::<(), primula::Error>(())
/// ```
#[must_use]
#[track_caller]
pub fn cond<V: Value, T: Tree<V>, F: Tree<V, Vars = T::Vars>>(
    predicate: impl Tree<V, Vars = V>,
    if_true: impl FnOnce() -> T,
    if_false: impl FnOnce() -> F,
) -> T::Vars {
    V::__cond(predicate.into_vars(), || if_true().__try_into_vars(), || if_false().__try_into_vars())
}

#[track_caller]
pub(super) fn traced_cond<O: Vars>(
    predicate: Var,
    if_true: impl FnOnce() -> Result<O>,
    if_false: impl FnOnce() -> Result<O>,
) -> O {
    attempt("cond", tree::failed, || {
        let predicate = checked("the predicate", predicate)?;
        let branches = [record(&(), Vec::new(), |()| if_true())?, record(&(), Vec::new(), |()| if_false())?];
        let (like, results) = unify_branches(&branches)?;
        let operands = [&[predicate], &branches[0].captured[..], &branches[1].captured].concat();
        let starts = [1, 1 + branches[0].captured.len()];
        let graphs = branches.iter().zip(starts).map(|(branch, start)| {
            graph_of(types(&operands), |inputs| {
                let outputs = inline(&branch.graph, &[&inputs[start..][..branch.captured.len()]]);
                outputs.zip(&results).map(|(output, ty)| convert(output, ty.dtype())).collect()
            })
        });
        let results = add(Control::Cond, graphs.collect::<Result<_>>()?, fixed(&operands).collect())?;
        Ok(tree::refilled(&like, &mut results.into_iter()))
    })
}

/// The common structure and types of two branches' results. A weakly typed result takes the other branch's type.
fn unify_branches<O: Vars>([first, second]: &[Closure<O>; 2]) -> Result<(O, Vec<Type>)> {
    Outline::of(&first.outputs).check(&second.outputs).map_err(|error| error.within("the second branch"))?;
    let [ours, theirs] =
        [first, second].map(|branch| branch.outputs.leaves().into_iter().zip(branch.graph.output_types()));
    let (mut unified, mut leaves) = (Vec::new(), Vec::new());
    for (position, ((a, a_type), (b, b_type))) in ours.zip(theirs).enumerate() {
        let yields = |var: Var, own: &Type, other: &Type| {
            var.is_weak && own.shape() == other.shape() && own.dtype().kind() <= other.dtype().kind()
        };
        unified.push(match () {
            _ if a_type == b_type || yields(b, &b_type, &a_type) => a_type,
            _ if yields(a, &a_type, &b_type) => b_type,
            _ => {
                let which = label(&first.outputs, position);
                bail!("the branches differ in result {which}: one gives {a_type}, and the other {b_type}")
            }
        });
        leaves.push(a.weak_if(a.is_weak && b.is_weak));
    }
    Ok((refilled(&first.outputs, leaves), unified))
}

/// Folds `step` over the first axis of `xs`, and gives the last carry and the stack of the steps' other results.
///
/// `step` takes the carry and a slice of each of `xs`, and gives the next carry, of the same types, and any
/// other results. For a traced loop with no data, pass `0..n`. The body is traced and compiled once, however long the
/// loop is. If every leaf of `init` and `xs` is eager, `step` instead runs at once for each slice. In both modes, a literal in `init`
/// may have `step` called again, once that has shown its type.
///
/// ```
/// # use primula::prelude::*;
/// let running = compile(Type::i32([3]), |xs| scan(1, xs, |product, x| (product * x, product)))?;
/// assert_eq!(running.run(Tensor::from([2, 3, 4]))?, (24.into(), [1, 2, 6].into()));
/// # Ok::<(), primula::Error>(())
/// ```
#[must_use]
#[track_caller]
pub fn scan<V: Value, C: Tree<V>, X: Tree<V>, Y: Vars<V>, R: Tree<V, Vars = (C::Vars, Y)>>(
    init: C,
    xs: X,
    mut step: impl FnMut(C::Vars, X::Vars) -> R,
) -> (C::Vars, Y) {
    V::__scan(init.into_vars(), xs.into_vars(), |carry, x| step(carry, x).__try_into_vars())
}

#[track_caller]
pub(super) fn traced_scan<C: Vars, X: Vars, Y: Vars>(
    init: &C,
    xs: &X,
    mut step: impl FnMut(C, X) -> Result<(C, Y)>,
) -> (C, Y) {
    let failed = || (failed_like(init), tree::failed());
    attempt("scan", failed, || {
        let sliced = tree::values(xs)?;
        let length = common_length(xs, &types(&sliced))?;
        let slices = Vec::from_iter(types(&sliced).iter().map(Type::unstacked));
        let (start, body) = record_loop(init, xs, &slices, |carry, x| step(carry, x).into_vars())?;
        let wires = sliced.into_iter().map(|x| (x, Feed::Sliced));
        run_loop(Control::scan(length), wires, &start, body)
    })
}

pub(crate) fn common_length<V>(xs: &impl Vars<V>, types: &[Type]) -> Result<usize> {
    let mut lengths = types.iter().enumerate().map(|(position, ty)| match ty.shape().first() {
        Some(&length) => Ok((position, length)),
        None => bail!("array {} of `xs` is {ty}, which has no axis to scan", label(xs, position)),
    });
    let Some(first) = lengths.next() else { bail!("`xs` is empty, so the length is unknown; pass `0..n`") };
    let (_, length) = first?;
    for other in lengths {
        let (position, own) = other?;
        ensure!(
            own == length,
            "array {} of `xs` has length {own}, but array {} has length {length}",
            label(xs, position),
            label(xs, 0)
        );
    }
    Ok(length)
}

/// Applies `step` to a carry for as long as `condition` gives true for it.
///
/// Reverse mode runs the loop again, and keeps the residuals of the steps that it takes. To emit that, or to run it on a
/// foreign runtime, use [`bounded_while_loop`].
///
/// ```
/// # use primula::prelude::*;
/// let gcd = compile([Type::i32([]), Type::i32([])], |pair| while_loop(pair, |[_, b]| b.ne(0), |[a, b]| [b, a % b])[0])?;
/// assert_eq!(gcd.run([Tensor::scalar(12), Tensor::scalar(18)])?, 6.into());
/// # Ok::<(), primula::Error>(())
/// ```
#[must_use]
#[track_caller]
pub fn while_loop<C: Tree, P: Tree<Vars = Var>, R: Tree<Vars = C::Vars>>(
    init: C,
    condition: impl FnMut(C::Vars) -> P,
    step: impl FnMut(C::Vars) -> R,
) -> C::Vars {
    repeat(None, &init.into_vars(), condition, step)
}

/// A [`while_loop`] of at most `bound` steps, whose reverse mode can be emitted.
///
/// A run fails if the condition still holds after `bound` steps. To stop there on purpose, count the steps in the
/// carry, and test the count in the condition. On a tape, reverse mode costs only the steps that are taken.
///
/// ```
/// # use primula::prelude::*;
/// let halved = compile(Type::f64([]), |x| bounded_while_loop(3, x, |x| x.gt(1), |x| x / 2))?;
/// assert_eq!(halved.run(Tensor::scalar(6.0))?, 0.75.into());
/// assert!(halved.run(Tensor::scalar(60.0)).is_err());
/// # Ok::<(), primula::Error>(())
/// ```
#[must_use]
#[track_caller]
pub fn bounded_while_loop<C: Tree, P: Tree<Vars = Var>, R: Tree<Vars = C::Vars>>(
    bound: usize,
    init: C,
    condition: impl FnMut(C::Vars) -> P,
    step: impl FnMut(C::Vars) -> R,
) -> C::Vars {
    repeat(Some(bound), &init.into_vars(), condition, step)
}

/// Builds a `while_loop`. Each step ends by evaluating the condition on its own result, so that the two fuse.
#[track_caller]
fn repeat<C: Vars, P: Tree<Vars = Var>, R: Tree<Vars = C>>(
    bound: Option<usize>,
    init: &C,
    mut condition: impl FnMut(C) -> P,
    mut step: impl FnMut(C) -> R,
) -> C {
    let failed = || failed_like(init);
    attempt("while_loop", failed, || {
        let (start, body) = record_loop(init, &Var::failed(), &[Type::bool([])], |carry: C, _| {
            let next = conformed(&step(carry.clone()).into_vars(), &carry).into_vars();
            (next.clone(), condition(next).into_vars())
        })?;
        let first = checked("the condition", condition(start.clone()).into_vars())?;
        let wire = (first, Feed::Carried(body.graph.outputs.len() - 1));
        let last = body.graph.output_types().pop().filter(|ty| *ty == Type::bool([]));
        ensure!(last.is_some(), "the condition must be bool[] at every step");
        Ok(run_loop(Control::while_loop(bound), [wire].into_iter(), &start, body)?.0)
    })
}

/// `start` in the type of `like`, whose value it does not depend on.
pub fn first_counter(start: Var, like: Var) -> Result<Var> {
    Ok(Var::new(convert(start.value()?, like.dtype())?).weak_if(like.is_weak))
}

/// How many integers of this type lie from `start` up to `end`, if both are literals that it can hold, and the count fits in an `i32`.
pub fn known_steps(start: Var, end: Var, dtype: DType) -> Option<usize> {
    let [start, end] = [start, end].map(|bound| {
        let value = bound.value().ok()?;
        match with_builder(|builder| builder.nodes.splat(value))? {
            literal @ Literal::Integer(number) => literal.check_fits(dtype).ok().map(|()| number),
            _ => None,
        }
    });
    i32::try_from(end?.checked_sub(start?)?.max(0)).ok().map(|steps| steps as usize)
}

/// Builds a `for_range` of [known steps](known_steps).
#[track_caller]
pub fn counted_loop<C: Vars>(length: usize, init: &C, mut step: impl FnMut(C) -> C) -> C {
    let failed = || failed_like(init);
    attempt("for_range", failed, || {
        let (start, body) = record_loop(init, &(), &[], |carry, ()| (step(carry), ()))?;
        let control =
            Control::Scan { length, is_reversed: false, is_transposed: false, purpose: Purpose::Range };
        Ok(run_loop(control, std::iter::empty(), &start, body)?.0)
    })
}

/// Returns the result of `body`. A derivative saves only the values that `body` captures, and recomputes the rest in
/// the backward pass. If that would copy a large array for little work, it saves the residuals instead.
///
/// ```
/// # use primula::prelude::*;
/// let slope = compile(Type::f64([]), |x| grad(x, |x| checkpoint(|| x * x * x)))?;
/// assert_eq!(slope.run(Tensor::scalar(2.0))?, 12.0.into());
/// # Ok::<(), primula::Error>(())
/// ```
#[must_use]
#[track_caller]
pub fn checkpoint<O: Tree>(body: impl FnOnce() -> O) -> O::Vars {
    attempt("checkpoint", tree::failed, || {
        let Closure { graph, captured, outputs } = record(&(), Vec::new(), |()| body())?;
        let results = add(Control::Checkpoint { is_sealed: false }, vec![graph], fixed(&captured).collect())?;
        Ok(tree::refilled(&outputs, &mut results.into_iter()))
    })
}

fn checked(noun: &str, predicate: Var) -> Result<ValueId> {
    let value = predicate.value()?;
    check_is_predicate(noun, &type_of(value)).map(|()| value)
}

pub(crate) fn check_is_predicate(noun: &str, ty: &Type) -> Result<()> {
    ensure!(*ty == Type::bool([]), "{noun} must be bool[], not {ty}; `select` chooses element by element");
    Ok(())
}

fn run_loop<C: Vars, Y: Vars>(
    control: Control,
    others: impl Iterator<Item = Wire>,
    start: &C,
    Closure { graph, captured, outputs }: Closure<(C, Y)>,
) -> Result<(C, Y)> {
    let carried = tree::values(start)?.into_iter().zip((0..).map(Feed::Carried));
    let wires = others.chain(carried).chain(fixed(&captured)).collect();
    let results = &mut add(control, vec![graph], wires)?.into_iter();
    Ok((tree::refilled(start, results), tree::refilled(&outputs.1, results)))
}

fn fixed(values: &[ValueId]) -> impl Iterator<Item = Wire> {
    values.iter().map(|&value| (value, Feed::Fixed))
}

fn add(control: Control, graphs: Vec<Graph>, wires: Vec<Wire>) -> Result<Values> {
    let nested = graphs.iter().flat_map(Graph::steps).filter_map(|node| node.region());
    ensure!(
        nested.map(Region::depth).all(|depth| depth < DEEPEST),
        ErrorKind::TooLarge => "control flow is nested more than {DEEPEST} deep"
    );
    let forwarded = |result| forwarded_operand(control, &graphs, &wires, result);
    let unchanged = Vec::from_iter((0..graphs[0].outputs.len()).map(forwarded));
    let results = push_region(control, graphs, &wires)?.into_iter().zip(unchanged);
    Ok(results.map(|(result, operand)| operand.unwrap_or(result)).collect())
}

/// The operand that the region returns unchanged as `result`, if any. Using that operand directly lets an enclosing
/// loop see that a weight in its carry is invariant, and accumulate the weight's gradient in a single sum.
fn forwarded_operand(control: Control, graphs: &[Graph], wires: &[Wire], result: usize) -> Option<ValueId> {
    let feed = if control.is_loop() { Feed::Carried(result) } else { Feed::Fixed };
    let operands = graphs.iter().map(|graph| {
        let input = graph.outputs[result].index();
        let &(operand, own_feed) = wires.get(input)?;
        (own_feed == feed && !(input == 0 && control.has_predicate())).then_some(operand)
    });
    operands.reduce(|first, second| first.filter(|_| first == second))?
}
