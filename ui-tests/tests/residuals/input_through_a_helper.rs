use primula::prelude::*;

fn slope(x: Var) -> Var {
    exp(x)
}

#[primitive]
fn grow<T: Real>(x: T) -> T {
    jvp!(|dx| dx * slope(x));
    x.exp()
}

fn main() {}
