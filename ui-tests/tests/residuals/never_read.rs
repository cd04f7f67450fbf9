use primula::prelude::*;

#[primitive(residuals = input(0) | output(0))]
fn grow<T: Real>(x: T) -> T {
    jvp!(|dx| dx * output);
    x.exp()
}

fn main() {}
