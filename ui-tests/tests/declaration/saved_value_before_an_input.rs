use primula::prelude::*;

#[primitive(residuals = saved(slope))]
fn sine<T: Real>(#[saved] slope: T, x: T) -> T {
    save!(slope = cos(x));
    jvp!(|dx| dx * slope);
    x.sin()
}

fn main() {}
