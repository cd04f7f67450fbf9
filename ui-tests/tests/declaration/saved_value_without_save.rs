use primula::prelude::*;

#[primitive(residuals = saved(slope))]
fn sine<T: Real>(x: T, #[saved] slope: T) -> T {
    jvp!(|dx| dx * slope);
    x.sin()
}

fn main() {}
