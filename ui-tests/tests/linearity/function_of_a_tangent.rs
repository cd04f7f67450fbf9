use primula::prelude::*;

#[primitive(residuals = input(0))]
fn apply(#[traced_at(x)] f: TracedFn<Var, Var>, x: Var) -> Var {
    jvp!(|_, dx| f.call(dx));
    check!(f = |x| x.sin());
    f.call(x)
}

fn main() {}
