use primula::prelude::*;

fn main() {
    let _ = compile(Type::f64([3]), |x| select(x > 0.0, x, 0));
}
