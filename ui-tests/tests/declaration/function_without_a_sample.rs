use primula::prelude::*;

#[primitive]
fn twice<X: Vars>(f: TracedFn<X, X>, x: X) -> X {
    f.call(f.call(x))
}

fn main() {}
