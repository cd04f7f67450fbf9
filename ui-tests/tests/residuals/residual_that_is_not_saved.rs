use primula::prelude::*;

#[primitive(residuals = input(0) | saved(slope))]
fn sine(x: f64) -> f64 {
    jvp!(|dx| dx * cos(x));
    x.sin()
}

fn main() {}
