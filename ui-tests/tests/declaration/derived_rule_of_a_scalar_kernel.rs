use primula::prelude::*;

#[primitive]
fn cube_root(x: f64) -> f64 {
    jvp!(derive);
    x.cbrt()
}

fn main() {}
