//! An op keeps the attributes that it is given, and compiles where lints are forbidden.

#![deny(warnings, missing_docs)]

use primula::prelude::*;

/// No `allow` of ours may meet these.
#[forbid(
    unused_variables,
    unused_mut,
    dead_code,
    non_snake_case,
    non_upper_case_globals,
    elided_lifetimes_in_paths,
    deprecated
)]
pub mod forbidding {
    use primula::prelude::*;

    /// Only a block reads `factor`, and the kernel hands its output on.
    #[primitive]
    pub fn copied<T: RealScalar>(x: In<T>, y: Out<T>, #[param] factor: i32) {
        shape!(x);
        transpose!(|ct| copied(ct, factor));
        check!(factor = [1]);
        let mut own = y;
        own.copy_from_slice(&x);
    }

    /// A struct with a deprecated field.
    #[derive(Clone, Tree)]
    pub struct Layer<T> {
        /// The weights.
        pub weights: T,
        /// The bias.
        #[deprecated]
        pub bias: Option<T>,
        /// A setting.
        #[deprecated]
        #[tree(setting)]
        pub width: usize,
    }

    /// A deprecated struct.
    #[deprecated]
    #[derive(Clone, Tree)]
    pub struct Pair<T>(pub T, pub T);
}

/// An `allow` covers the rules and the parameters.
#[primitive(residuals = input(0))]
#[allow(non_snake_case)]
pub fn energy<T: Real>(V: T, #[param] C: f64) -> T {
    jvp!(|dV| dV * (C * V));
    0.5 * C * V * V
}

/// So does one on an argument or a block.
#[primitive(residuals = input(0))]
pub fn work<T: Real>(
    #[expect(non_snake_case)] F: T,
    #[allow(non_snake_case)]
    #[param]
    D: f64,
) -> T {
    #[expect(non_snake_case, reason = "the tangent of a capital")]
    jvp!(|dF| dF * (2.0 * D * F));
    D * F * F
}

/// An `expect` is met by the kernel, or by the function.
#[primitive]
#[expect(non_snake_case, dead_code, reason = "nothing calls it")]
fn doubled(X: Var) -> Var {
    X + X
}

#[primitive]
#[expect(missing_docs, non_snake_case)]
pub fn tripledX(x: Var) -> Var {
    3 * x
}

/// An inner attribute covers the blocks too.
#[primitive(residuals = input(0))]
pub fn square<T: Real>(x: T) -> T {
    #![allow(non_snake_case)]
    jvp!(|dX| dX * (2 * x));
    let Y = x * x;
    Y + 0
}

/// It takes `x` and `shift`, and gives `x² + shift`.
#[primitive(residuals = input(0))]
pub fn configured<T: Real>(
    x: T,
    #[cfg(target_pointer_width = "16")] absent: T,
    #[cfg(not(target_pointer_width = "16"))]
    #[cfg_attr(true, param)]
    shift: f64,
    #[cfg_attr(true, cfg(false))]
    #[param]
    label: u32,
) -> T {
    #[cfg(false)]
    jvp!(zero);
    #[cfg(true)]
    jvp!(|dx, #[cfg(target_pointer_width = "16")] other| {
        #[cfg(false)]
        let dx = dx * output;
        dx * (2 * x)
    });
    check!(
        #[cfg(false)]
        label = [1],
        shift = [0.5]
    );
    #[cfg_attr(true, allow(non_snake_case))]
    let X = x;
    X * x + shift
}

#[test]
fn what_is_disabled_is_no_part_of_the_op() -> Result<()> {
    let both = compile(Type::f64([]), |x| value_and_grad(x, |x| configured(x, 1.0)))?;
    assert_eq!(both.run(Tensor::scalar(3.0))?, (10.0.into(), 6.0.into()));
    Ok(())
}

macro_rules! from_fragments {
    ($factor:expr, $negative:expr, $ty:ty, $body:block) => {
        /// `factor·x²`, in which each fragment must stay whole.
        #[primitive(residuals = input(0))]
        pub fn fragments(x: f64, unused: f64, #[param] other: $ty) -> f64 {
            jvp!(|dx, #[allow(unused_variables)] other| dx * x * $factor * 2);
            check!(other = [&()]);
            let _ = unused;
            let whole = x * x * $factor * $negative.abs();
            #[cfg(false)]
            {
                0.0
            }
            #[cfg(true)]
            {
                whole
            }
        }

        /// A constant.
        #[primitive]
        pub fn constant_body(_x: f64) -> f64 {
            jvp!(zero);
            $body
        }
    };
}

from_fragments!(1.0 + 2.0, -1_f64, &'static (), { 1.0 });

#[test]
fn an_expression_from_a_macro_keeps_its_grouping() -> Result<()> {
    let both = compile(Type::f64([]), |x| value_and_grad(x, |x| fragments(x, 0.0, &())))?;
    assert_eq!(both.run(Tensor::scalar(10.0))?, (300.0.into(), 60.0.into()));
    Ok(())
}
