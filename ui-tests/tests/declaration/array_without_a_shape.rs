use primula::prelude::*;

#[primitive]
fn copy<T: Scalar>(x: In<T>, y: Out<T>) {
    transpose!(|ct| ct);
    y.copy_from_slice(&x);
}

fn main() {}
