use primula::prelude::*;

#[primitive]
fn sine(x: f64, #[saved] slope: &mut f64) -> f64 {
    jvp!(|dx| dx * slope);
    *slope = x.cos();
    x.sin()
}

fn main() {}
