use primula::prelude::*;

#[primitive]
fn copy<T: RealScalar>(x: In<T>, y: Out<T>) {
    shape!(x);
    transpose!(|ct| ct);
    batch!(|_| copy(x));
    y.copy_from_slice(&x);
}

fn main() {}
