use primula::prelude::*;

fn main() {
    let _ = compile(Type::f64([3]), |x| x[0]);
}
