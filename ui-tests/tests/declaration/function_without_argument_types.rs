use primula::prelude::*;

#[primitive]
fn twice(f: TracedFn<Var, Var>, x: Var) -> Var {
    check!(f = |x| x.sin());
    f.call(f.call(x))
}

fn main() {}
