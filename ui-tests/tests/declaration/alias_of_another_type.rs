use primula::prelude::*;

type Count = i32;

#[primitive]
fn scaled(x: f64, n: Count) -> f64 {
    jvp!(unsupported);
    x * f64::from(n)
}

fn main() {}
