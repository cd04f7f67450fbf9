//! Each file shows one mistake, and is named for it.
//!
//! The snapshots hold rustc's wording too, so they belong to one version of it.
//! `TRYBUILD=overwrite cargo test -p primula-ui-tests` writes them again; read each change.

#[rustversion::attr(not(stable(1.95)), ignore = "the snapshots are those of Rust 1.95")]
#[test]
fn mistakes_get_a_message_that_says_what_to_write() {
    let cases = trybuild::TestCases::new();
    for folder in ["residuals", "linearity", "declaration"] {
        cases.compile_fail(format!("tests/{folder}/*.rs"));
    }
}
