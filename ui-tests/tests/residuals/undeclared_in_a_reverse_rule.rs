use primula::prelude::*;

#[primitive]
fn grow<T: Real>(x: T) -> T {
    vjp!(|ct| ct * output);
    x.exp()
}

fn main() {}
