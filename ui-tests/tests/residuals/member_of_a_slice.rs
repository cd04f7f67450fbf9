use primula::prelude::*;

#[primitive]
fn grow(parts: &[Var]) -> Var {
    jvp!(|dparts| dparts[0] * exp(parts[0]));
    exp(parts[0])
}

fn main() {}
