use primula::prelude::*;

#[primitive(residuals = inputs)]
fn power(#[no_derivative] order: f64, x: f64) -> f64 {
    jvp!(|_dorder, dx| dx * (order * power(order - 1, x)));
    x.powf(order)
}

fn main() {}
