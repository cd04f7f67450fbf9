//! Four ops on the engine and the macro alone, with none of the standard set.

use primula_macros::{primitive, primitive_set};
use primula_runtime::{Real, Result, Tensor, Type, trace};

#[primitive(crate = primula_runtime, set = Ops)]
fn add<T: Real>(a: T, b: T) -> T {
    transpose!((a, b), |ct| (ct, ct));
    a + b
}

#[primitive(crate = primula_runtime, set = Ops, residuals = inputs)]
fn mul<T: Real>(a: T, b: T) -> T {
    transpose!(a, |ct| ct * b);
    transpose!(b, |ct| a * ct);
    a * b
}

#[primitive(crate = primula_runtime, set = Ops)]
fn neg<T: Real>(x: T) -> T {
    transpose!(|ct| -ct);
    -x
}

#[primitive(crate = primula_runtime, set = Ops, residuals = output(0))]
fn exp<T: Real>(x: T) -> T {
    jvp!(|dx| dx * output);
    x.exp()
}

primitive_set! {
    #[primitive(crate = primula_runtime)]
    enum Ops { #[role(add)] Add, #[role(mul)] Mul, #[role(neg)] Neg, Exp }
}

fn main() -> Result<()> {
    let (primal, linear) = trace::<Ops, _, _>([Type::f64([])], |[x]| x * x)?.linearize(&[0])?;
    let adjoint = linear.linear_transpose(&[1])?;
    println!("{primal}\n{linear}\n{adjoint}");

    // The primal graph gives the value, then the residuals that the other two take.
    let saved = primal.compile()?.run(&[&Tensor::scalar(3.0)])?;
    let tangent = linear.compile()?.run(&[&saved[1], &Tensor::scalar(1.5)])?;
    let cotangent = adjoint.compile()?.run(&[&saved[1], &Tensor::scalar(2.0)])?;
    let [value, tangent, cotangent] = [&saved, &tangent, &cotangent].map(|outputs| outputs[0].item::<f64>());
    println!("value {}, tangent {}, cotangent {}", value?, tangent?, cotangent?);
    Ok(())
}
