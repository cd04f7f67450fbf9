//! A profile looks inside loops, and adds up the kinds of step.

use std::time::Duration;

use primula::prelude::*;

use crate::support::*;

#[test]
fn the_steps_inside_a_loop_have_their_own_times_and_counts() -> Result<()> {
    let w = wave(&Type::f64([40, 40]));
    let step = |w: Var| scan(w, 0..10, |h, i| (cond((i % 5).eq(0), || h.matmul(w), || h.tanh()), ())).0;
    for profile in [compile(&w, step)?.profile(&w)?, jit(step).profile(&w)?] {
        let scan = profile.steps.iter().find(|step| step.kind == "control").unwrap();
        let branch = scan.steps.iter().find(|step| step.kind == "control").unwrap();
        assert_eq!((scan.runs, branch.runs), (1, 10));
        assert_eq!(
            Vec::from_iter(branch.steps.iter().map(|step| (step.kind, step.runs))),
            [("gemm", 2), ("loops", 8)]
        );
        assert!(branch.steps[0].locations.iter().all(|location| location.file().ends_with("profiles.rs")));

        let total: Duration = profile.steps.iter().map(|step| step.time).sum();
        let by_kind: Duration = profile.kinds().iter().map(|(_, time)| *time).sum();
        assert!(total.abs_diff(by_kind) < Duration::from_nanos(20), "{profile}");
        assert!(profile.to_string().contains("% in gemm"), "{profile}");
    }
    Ok(())
}
