//! Generated code needs no imports, survives names that shadow the prelude, and raises no lint. Each
//! op's generated test shows that it works.

#![deny(warnings, missing_docs, unused, unreachable_pub, rust_2018_idioms, clippy::pedantic)]

/// No imports, no prelude, and other meanings for the usual names.
#[no_implicit_prelude]
pub mod hostile {
    use crate::reexported as renamed;

    /// Not the standard one.
    pub mod core {}
    /// Not the standard one.
    pub mod std {}
    /// Not the standard one.
    pub struct Result;
    /// Not the standard one.
    pub struct Option;
    /// Not the standard one.
    pub struct Vec;
    /// Not the standard one.
    pub struct Ok;
    /// Not the standard one.
    pub struct Some;
    /// Not the standard one.
    pub trait Clone {}
    /// Not the rule's.
    pub fn output() {}

    /// Its arguments have the names of the macro's own locals.
    #[renamed::primitive(crate = renamed, residuals = input(0) | input(1))]
    pub fn scaled<T: renamed::Real>(value: T, result0: T, #[param] other: f64, #[param] state: i32) -> T {
        transpose!(value, |ct| ct * result0 * other * state);
        transpose!(result0, |ct| ct * value * other * state);
        value * result0 * other * state
    }

    /// Raw identifiers, and an argument named `output`.
    #[renamed::primitive(crate = renamed)]
    pub fn r#move<T: renamed::Scalar>(
        r#in: renamed::In<'_, T>,
        output: renamed::Out<'_, T>,
        #[param] r#type: bool,
    ) {
        shape!(r#in);
        transpose!(|ct| r#move(ct, r#type));
        batch!(|[axis]| (r#move(r#in, r#type), axis));
        output.copy_from_slice(&r#in);
    }

    /// The rule's `output` beside the module's.
    #[renamed::primitive(crate = "crate::reexported", residuals = output(0))]
    pub fn grow(x: f64) -> f64 {
        vjp!(|ct| ct * output);
        check!(x = |rng| rng.uniform([2], 0.0..1.0));
        x.exp()
    }

    renamed::primitive_set! {
        /// With a member that is configured out.
        #[primitive(crate = renamed)]
        pub enum Set { Scaled, Move, Grow, #[cfg(any())] Missing }
    }
}

use crate::reexported::prelude::*;

/// It is configured out, so its body is never read.
#[primitive(crate = crate::reexported)]
#[cfg(any())]
pub fn absent(x: NoSuchType) {}

macro_rules! scalings {
    ($($(#[$doc:meta])* $vis:vis $name:ident($x:ident: $ty:ty) = $factor:expr, $rule:expr;)*) => {$(
        $(#[$doc])*
        #[primitive(crate = $crate::reexported)]
        $vis fn $name<T: Real>($x: $ty) -> $ty {
            jvp!($rule);
            $x * $factor
        }
    )*};
}

scalings! {
    /// Public.
    pub double(x: T) = 2.0, |dx| dx * 2.0;
    pub(crate) triple(y: T) = 3.0, |dy| dy * 3.0;
    halve(z: T) = 0.5, |dz| dz * 0.5;
}

/// Uses the private ops, and one that is declared inside a function.
///
/// # Errors
/// None is expected.
pub fn slope() -> Result<f64> {
    #[primitive(crate = crate::reexported, residuals = inputs)]
    fn product(parts: &[Var], #[param] label: String) -> Var {
        jvp!(|dparts| dparts[0] * parts[1] + parts[0] * dparts[1]);
        parts[0] * parts[1]
    }

    let graph = trace([Type::f64([])], |[x]| product([triple(x), halve(x)], "label"))?;
    graph.grad(&[0])?.compile()?.run(&[&Tensor::scalar(2.0)])?[0].item()
}

#[test]
fn the_ops_work_and_keep_their_names() {
    assert_eq!(slope().unwrap().to_bits(), 6_f64.to_bits());
    assert_eq!((hostile::Set::from_name("move"), hostile::Set::COUNT), (Some(hostile::Set::Move), 3));
}
