use primula::ops::{Add, Mul};

primula::primitive_set! {
    enum Mine { Add, Mul, Add }
}

fn main() {}
