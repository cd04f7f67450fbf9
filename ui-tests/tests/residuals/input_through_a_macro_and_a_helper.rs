use primula::prelude::*;

macro_rules! same {
    ($x:expr) => {
        $x
    };
}

fn slope(x: Var) -> Var {
    exp(x)
}

#[primitive]
fn grow<T: Real>(x: T) -> T {
    jvp!(|dx| dx * slope(same!(x)));
    x.exp()
}

fn main() {}
