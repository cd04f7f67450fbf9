use primula::prelude::*;

#[primitive(residuals = input(1))]
fn apply<X: Vars>(f: TracedFn<X, X>, x: X) -> X {
    jvp!(|_, dx| f.jvp(&x, dx));
    check!(f = |x: Var| x.sin());
    f.call(x)
}

fn main() {}
