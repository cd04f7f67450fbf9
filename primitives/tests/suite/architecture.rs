//! The listings in `docs/architecture.md` are the real ones.

use primula::__private::flatten;
use primula::prelude::*;

#[test]
fn the_architecture_page_shows_each_stage_as_it_prints() -> Result<()> {
    let loss = trace([Type::f32([1000]), Type::f32([1000])], |[x, w]| sum(w * sin(x)))?;
    let ((primal, linear), both) = (loss.linearize(&[0])?, loss.value_and_grad(&[0])?);
    let listings = [
        loss.to_string(),
        format!("{primal}\n{linear}"),
        linear.linear_transpose(&[2])?.to_string(),
        both.to_string(),
        flatten(&both)?.to_string(),
        both.compile()?.to_string(),
        loss.grad(&[0])?.to_rust("slopes")?.lines().skip(2).collect::<Vec<_>>().join("\n"),
    ];
    let page =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/architecture.md")).unwrap();
    let stale = Vec::from_iter(
        listings
            .into_iter()
            .filter(|listing| !page.replace("\r\n", "\n").contains(&format!("\n{listing}\n```"))),
    );
    assert!(stale.is_empty(), "the page lacks these listings:\n\n{}", stale.join("\n\n"));
    Ok(())
}
