//! Ops that take a function: solvers with implicit derivatives, and linear code for rules.

use std::cell::Cell;

use crate::__private::TracedLeaf;
use crate::prelude::*;
use crate::{Error, ErrorKind, Operands, TreeOperand};

/// Applies a closure that is linear in its argument, which in a rule may therefore be made of tangents.
///
/// Inside the closure they are plain values, so it can use loops, methods and any op. The compiler cannot see that it
/// is linear, so the test of the op whose rule it serves does that. Its adjoint is derived from its ops.
#[primitive]
pub fn linear_map<X: Vars, Y: Vars>(f: TracedFn<X, Y>, x: X) -> Y {
    transpose!(x);
    check!(f = |x: Var| x * a.sin(), a = -2.0..2.0);
    f.call(x)
}

/// The `x` for which `matvec(x)` is `b`, found by any solver and differentiated implicitly, to any order.
///
/// `matvec` is linear, and may capture the values that make up its matrix. `solve` gets `matvec` and `b`.
/// `adjoint_solve` gets the adjoint of `matvec` and a cotangent, and may be the same solver. Neither is differentiated,
/// so they may loop without a bound, and capture a factorisation or a preconditioner. `b` is a value or a structure of
/// them, and in a rule may be made of tangents.
///
/// ```
/// # use primula::prelude::*;
/// // Richardson's iteration, for a matrix near the identity.
/// let iterate = |matvec: &dyn Fn(Var) -> Var, b: Var| {
///     while_loop(b, |x| (b - matvec(x)).abs().sum().gt(1e-14), |x| x + b - matvec(x))
/// };
/// let slope = compile(Type::f64([]), |a| grad(a, |a| custom_linear_solve(|x| a * x, 1.0, iterate, iterate)))?;
/// assert!((slope.run(Tensor::scalar(0.8))?.item::<f64>()? + 1.0 / 0.64).abs() < 1e-12);
/// # Ok::<(), primula::Error>(())
/// ```
#[must_use]
#[track_caller]
pub fn custom_linear_solve<X: Vars, B, M, S, T, Leaf: TracedLeaf>(
    matvec: impl Fn(X) -> M,
    b: B,
    solve: impl FnOnce(&dyn Fn(X) -> X, X) -> S,
    adjoint_solve: impl FnOnce(&dyn Fn(X) -> X, X) -> T,
) -> <X as Structure<Var>>::With<Leaf>
where
    B: TreeOperand<Vars = X>,
    M: Tree<Vars = X>,
    S: Tree<Vars = X>,
    T: Tree<Vars = X>,
    (Var, Var, Var, B::Leaf): Operands<LinearSolve, Output = Leaf>,
{
    let solve_adjoint = |y: X| -> Result<T> {
        let adjoint = TracedFn::new(&y, &matvec)?.adjoint().map_err(|error| {
            Error::new(format_args!("`matvec` must be linear and have an adjoint: {error}"))
                .with_kind(error.kind())
        })?;
        Ok(adjoint_solve(&|v| adjoint.call(v), y))
    };
    linear_solve::<X, _, _, _, _, Leaf>(
        &matvec,
        |y| solve(&|v| matvec(v).into_vars(), y),
        solve_adjoint,
        b,
        None,
    )
}

/// The op behind [`custom_linear_solve`]. If `no_adjoint` gives a reason, `adjoint_solve` is a placeholder.
#[primitive(residuals = input(0) | input(1) | input(2) | output(0))]
pub fn linear_solve<X: Vars>(
    matvec: TracedFn<X, X>,
    solve: TracedFn<X, X>,
    adjoint_solve: TracedFn<X, X>,
    b: X,
    #[param] no_adjoint: Option<String>,
) -> Result<X> {
    jvp!(|dmatvec, _, _, db| {
        let excess = db.zip_leaves(&matvec.jvp_captures(&output, dmatvec), |db, change| db - change)?;
        linear_solve(|v| matvec.call(v), |y| solve.call(y), |y| adjoint_solve.call(y), excess, no_adjoint)
    });
    transpose!(b, |ct| {
        if let Some(reason) = no_adjoint {
            bail!(ErrorKind::NoDerivative => "{reason}");
        }
        let adjoint = matvec.adjoint()?;
        linear_solve(|v| adjoint.call(v), |y| adjoint_solve.call(y), |y| solve.call(y), ct, None)
    });
    check!(
        matvec = |x| (2 + a * a) * x,
        solve = |y| y / (2 + a * a),
        adjoint_solve = |y| y / conj(2 + a * a),
        a = -0.9..0.9,
        no_adjoint = [None],
    );
    keeps_types("`matvec`", &matvec, &b)?;
    keeps_types("`adjoint_solve`", &adjoint_solve, &b)?;
    keeps_types("`solve`", &solve, &b)?;
    Ok(solve.call(&b))
}

/// An `x` at which `f(x)` is zero, found by any solver and differentiated implicitly, to any order.
///
/// Derivatives are by the values that `f` captures. `solve` gets `f` and `guess`, which is a value or a structure of
/// them. `tangent_solve` gets the linearization `g` of `f` at the root and a `y`, and gives the `v` for which `g(v)` is
/// `y`. For one unknown that is `y / g(1)`. Neither solver is differentiated, so they may loop without a bound.
///
/// Reverse mode uses the adjoint of `tangent_solve`. If that has none, as when it iterates, `tangent_solve` gets the
/// adjoint of `g` instead, and must then solve with the `g` that it is given.
///
/// ```
/// # use primula::prelude::*;
/// let newton = |f: &dyn Fn(Var) -> Var, guess: Var| {
///     while_loop(guess, |x| f(x).abs().gt(1e-14), |x| x - f(x) / grad(x, f))
/// };
/// let cube_root = |a: Var| custom_root(|x| x * x * x - a, 1.0, newton, |g, y| y / g(1.0.into()));
/// let slope = compile(Type::f64([]), |a| grad(a, cube_root))?;
/// assert!((slope.run(Tensor::scalar(8.0))?.item::<f64>()? - 1.0 / 12.0).abs() < 1e-14);
/// # Ok::<(), primula::Error>(())
/// ```
#[must_use]
#[track_caller]
pub fn custom_root<X: Vars, F: Tree<Vars = X>, S: Tree<Vars = X>, T: Tree<Vars = X>>(
    f: impl Fn(X) -> F,
    guess: impl Tree<Vars = X>,
    solve: impl FnOnce(&dyn Fn(X) -> X, X) -> S,
    tangent_solve: impl Fn(&dyn Fn(X) -> X, X) -> T,
) -> X {
    let solve_tangent = |(x, y): (X, X)| -> Result<T> {
        let f = TracedFn::new(&x, &f)?;
        Ok(tangent_solve(&|v| f.jvp(&x, v), y))
    };
    let solve_adjoint = |(x, y): (X, X)| -> Result<X> {
        let cause = match TracedFn::new(&y, |y| solve_tangent((x.clone(), y)))?.adjoint() {
            Ok(adjoint) => return Ok(adjoint.call(y)),
            Err(cause) => cause,
        };
        let (f, is_used) = (TracedFn::new(&x, &f)?, Cell::new(false));
        let adjoint = |v: X| {
            is_used.set(true);
            vjp::<Var, X, Var, X>(x.clone(), v, |x| f.call(x)).1
        };
        let solution = tangent_solve(&adjoint, y).into_vars();
        ensure!(is_used.get(), "`tangent_solve` does not call its `g`, and has no adjoint: {cause}");
        Ok(solution)
    };
    // A value or a forward derivative needs no adjoint, so the lack of one is reported only by reverse mode.
    let guess = guess.into_vars();
    let adjoint = TracedFn::new((&guess, &guess), solve_adjoint);
    let no_adjoint =
        adjoint.as_ref().err().map(|error| format!("`custom_root` has no reverse mode here: {error}"));
    let adjoint = |(x, y): (X, X)| adjoint.map_or(y.clone(), |adjoint| adjoint.call((x, y)));
    root::<X, _, _, _, _, _, Var>(
        &f,
        |x| solve(&|v| f(v).into_vars(), x),
        solve_tangent,
        adjoint,
        guess,
        no_adjoint,
    )
}

/// The op behind [`custom_root`]. The last two functions take the root, and then a right-hand side.
#[primitive(residuals = input(0) | input(2) | input(3) | output(0))]
fn root<X: Vars>(
    f: TracedFn<X, X>,
    solve: TracedFn<X, X>,
    tangent_solve: TracedFn<(X, X), X>,
    adjoint_solve: TracedFn<(X, X), X>,
    guess: X,
    #[param] no_adjoint: Option<String>,
) -> Result<X> {
    jvp!(|df, _, _, _, _| {
        let (x, excess) = (&output, f.jvp_captures(&output, df).map_leaves(|change| -change));
        let (forward, adjoint) = (|y| tangent_solve.call((x, y)), |y| adjoint_solve.call((x, y)));
        linear_solve(|v: Vec<Var>| f.jvp(x, v), forward, adjoint, excess, no_adjoint)
    });
    check!(
        f = |x| x.exp() - a,
        solve = |_| a.ln(),
        tangent_solve = |(x, y)| y / x.exp(),
        adjoint_solve = |(x, y)| y / conj(x.exp()),
        a = 0.5..4.0,
        no_adjoint = [None],
    );
    keeps_types("`f`", &f, &guess)?;
    keeps_types("`solve`", &solve, &guess)?;
    Ok(solve.call(&guess))
}

/// Checks that a function gives the types of its argument. The call is in a trace of its own, so a print in it does not run.
fn keeps_types<X: Vars>(name: &str, function: &TracedFn<X, X>, argument: &X) -> Result<()> {
    let check = |argument: X| {
        for (given, wanted) in function.call(&argument).leaves().iter().zip(argument.leaves()) {
            ensure!(given.ty() == wanted.ty(), "{name} gives {} for {}", given.ty(), wanted.ty());
        }
        Ok(())
    };
    TracedFn::new(argument, check).map(drop)
}
