use primula::prelude::*;

#[primitive(residuals = inputs)]
fn scaled(#[no_derivative] k: f64, x: f64) -> f64 {
    transpose!(k, |ct| ct * x);
    transpose!(x, |ct| ct * k);
    k * x
}

fn main() {}
