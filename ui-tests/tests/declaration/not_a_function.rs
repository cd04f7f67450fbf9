#[primula::primitive]
pub struct Cube;

fn main() {}
