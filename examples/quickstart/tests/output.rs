//! Runs the program as a user would.

#[test]
fn it_shows_a_gradient_and_finds_the_line() {
    let output = std::process::Command::new(env!("CARGO_BIN_EXE_quickstart")).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(text.contains("= tanh(") && text.ends_with("y = 2.007x + 1.005\n"), "{text}");
}
