use primula::prelude::*;

#[primitive]
fn twice(f: impl Fn(f64) -> f64, x: f64) -> f64 {
    jvp!(unsupported);
    f(f(x))
}

fn main() {}
