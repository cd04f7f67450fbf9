//! Breaks each invariant of a tape in turn, and checks that `verify` reports it.

use std::ops::Range;

use primula_ir::prelude::*;
use primula_ir::{
    Axis, Control, Def, Feed, Instr, Layout, Module, Nodes, ProgramBuilder, Reduction, Reg, Region, Unary,
};

use crate::backend::routine::{PrefixSum, Routine};
use crate::backend::simd::Level;
use crate::backend::{Fold, Load, Loop, Port, Sink, Target};
use crate::lower::{Dataflow, Origin};
use crate::memory::ArrayId;
use crate::nest::Nest;
use crate::plan::verify;
use crate::run::{Action, Home, Procedure, Step};

fn a(index: usize) -> ArrayId {
    ArrayId::new(index)
}

/// An input and three computed arrays, each of 64 bytes.
fn flow() -> Dataflow {
    let mut flow = Dataflow::default();
    for origin in [Origin::Input(0), Origin::Computed, Origin::Computed, Origin::Computed] {
        flow.add_array(Type::f64([8]), origin);
    }
    flow
}

#[track_caller]
fn assert_broken(outcome: Result<()>, cause: &str) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == ErrorKind::Internal && error.to_string().contains(cause), "{error}");
}

/// Checks a loop that copies `a0` to `a1`, after a change.
fn copy(change: impl FnOnce(&mut Loop, &mut Dataflow)) -> Result<()> {
    let (mut body, mut flow) = (copying(0, 1), flow());
    change(&mut body, &mut flow);
    verify::body(&flow, &body)
}

fn copying(from: usize, to: usize) -> Loop {
    let (mut builder, layout) = (ProgramBuilder::default(), Layout::row_major(&Shape::from([8])));
    let value = builder.push(Instr::Input(0), DType::F64);
    Loop {
        length: 8,
        program: builder.finish(vec![value]).into(),
        ports: vec![Port::Array(a(from)), Port::Array(a(to))],
        loads: vec![Load { port: Some(0), layout: layout.clone(), is_paired: false }],
        sinks: vec![Sink { port: 1, layout, fold: None }],
        ..Loop::default()
    }
}

fn target() -> Target {
    Target { level: Level::new(), thresholds: Default::default(), assembly: None }
}

#[test]
fn a_broken_loop_is_refused() {
    copy(|_, _| ()).unwrap();
    assert_broken(copy(|body, _| body.loads[0].layout.start = 1), "leaves a0");
    assert_broken(copy(|body, _| body.sinks[0].layout.axes[0].stride = -1), "leaves a1");
    assert_broken(copy(|_, flow| flow.arrays[a(0)].ty = Type::f32([8])), "loads f64 from a0");
    assert_broken(copy(|_, flow| flow.arrays[a(1)].ty = Type::f32([8])), "stores f64 in a1");
    assert_broken(copy(|body, _| body.sinks[0].port = 0), "writes a0");
    assert_broken(copy(|body, _| body.sinks[0].layout.axes[0].stride = 0), "an element of a1 twice");

    let ill_typed = |instr, dtype| {
        copy(|body, _| _ = std::sync::Arc::make_mut(&mut body.program).instrs.push((instr, dtype)))
    };
    assert_broken(ill_typed(Instr::Unary(Unary::Not, Reg::new(0)), DType::Bool), "cannot give bool");
    assert_broken(ill_typed(Instr::Bitcast(Reg::new(0)), DType::F32), "cannot give f32");
    assert_broken(ill_typed(Instr::Convert(Reg::new(1)), DType::F64), "cannot give f64");

    let fold = Some(Fold { reduction: Reduction::Sum, errors: None, partials: None });
    assert_broken(copy(|body, _| body.sinks[0].fold = fold), "not into its totals");
    let backwards = copy(|Loop { ports, sinks, .. }, _| {
        (ports[1], sinks[0].fold) = (Port::Totals(a(1), 0), fold);
        (sinks[0].layout.start, sinks[0].layout.axes[0].stride) = (7, -1);
    });
    assert_broken(backwards, "out of order");
}

/// A graph that returns its input of 64 bytes, and its procedure.
fn identity() -> (Module, Procedure) {
    let mut nodes = Nodes::default();
    let input = nodes.push(Def::input(Type::f64([8])), Default::default(), Default::default()).first;
    let module = Module::new(nodes, 1, &[input]);
    let procedure = Procedure::new(&module, &Default::default(), &mut target()).unwrap();
    (module, procedure)
}

/// Checks a procedure that goes from `a0` through `a1` and `a2` to `a3`, after a change.
fn chain(change: impl FnOnce(&mut Procedure)) -> Result<()> {
    let step = |index| Step {
        action: Action::Routine(Routine::PrefixSum(PrefixSum { dtype: DType::F64, extent: 8, width: 1 })),
        reads: vec![a(index)],
        writes: vec![a(index + 1)],
        is_copy: false,
        clears: Vec::new(),
        ops: Vec::new(),
        traffic: [64; 2],
        working_bytes: Default::default(),
    };
    let homes = [Home::Input(0), Home::Arena(0..64), Home::Arena(64..128), Home::Output(0)];
    let (_, mut procedure) = identity();
    procedure.steps = (0..3).map(step).collect();
    (procedure.homes, procedure.arena_bytes) = (homes.into_iter().collect(), 128);
    procedure.outputs[0].0 = a(3);
    change(&mut procedure);
    verify::procedure(&flow(), &procedure)
}

#[test]
fn a_broken_plan_is_refused() {
    chain(|_| ()).unwrap();
    let moved = |bytes: Range<usize>| chain(|chain| chain.homes[a(2)] = Home::Arena(bytes));
    assert_broken(moved(56..120), "a2 overlaps");
    assert_broken(moved(64..120), "a2 does not fit");
    assert_broken(moved(128..192), "a2 does not fit");
    assert_broken(chain(|chain| chain.homes[a(2)] = Home::Nowhere), "a2 has no memory");
    assert_broken(chain(|chain| chain.steps[1].writes[0] = a(0)), "writes a0");
    assert_broken(chain(|chain| chain.steps[1].writes.push(a(2))), "writes a2 twice");
    assert_broken(chain(|chain| chain.aliases.push((a(1), a(2)))), "writes a1 under another name");
    assert_broken(chain(|chain| chain.aliases = vec![(a(1), a(2)), (a(2), a(3))]), "a1 cannot lie");
    assert_broken(chain(|chain| chain.steps.swap(0, 1)), "a1 is read before");
    assert_broken(chain(|chain| chain.steps.truncate(2)), "a3 is never written");
    assert_broken(chain(|chain| chain.outputs[0].1 = Type::f64([9])), "not the size of f64[9]");
}

#[test]
fn a_region_on_the_wrong_arrays_is_refused() {
    let (module, procedure) = identity();
    let scan = |feed, writes: &[ArrayId]| {
        let control = Control::scan(2);
        let region = Region { control, graphs: vec![module.clone()], feeds: vec![feed] };
        verify::call(&flow(), &region, [&[a(0)], writes], &[], &procedure)
    };
    scan(Feed::Carried(0), &[a(1)]).unwrap();
    assert_broken(scan(Feed::Carried(0), &[]), "wrong number");
    assert_broken(scan(Feed::Sliced, &[a(1)]), "takes a0 for f64[2, 8]");
    assert_broken(scan(Feed::Fixed, &[a(1)]), "takes a1 for f64[2, 8]");

    let on_part = |part| {
        let region =
            Region { control: Control::scan(1), graphs: vec![module.clone()], feeds: vec![Feed::Sliced] };
        verify::call(&flow(), &region, [&[a(0)], &[a(1)]], &[Some(part)], &procedure)
    };
    on_part(0..64).unwrap();
    assert_broken(on_part(8..72), "takes a0 for f64[1, 8]");
}

#[test]
fn the_stores_of_an_output_must_cover_it_exactly() {
    let store = |parts: &[(usize, usize, isize)]| {
        let loops = parts.iter().map(|&(start, extent, stride)| {
            let mut body = copying(2, 3);
            let layout = Layout { start, axes: smallvec![Axis { extent, stride }] };
            (body.length, body.loads[0].layout, body.sinks[0].layout) = (extent, layout.clone(), layout);
            body
        });
        let nest = Nest::new(&flow(), loops.collect(), None, |_| false, &mut target()).unwrap();
        chain(|chain| chain.steps[2].action = Action::Nest(Box::new(nest)))
    };
    store(&[(0, 4, 2), (7, 4, -2)]).unwrap();
    store(&[(5, 3, 1), (0, 5, 1)]).unwrap();
    for parts in [&[(0, 7, 1)][..], &[(0, 4, 2), (1, 3, 2)], &[(0, 4, 2), (4, 4, 1)], &[(0, 4, 1), (0, 4, 1)]]
    {
        assert_broken(store(parts), "some of the output a3 is never written");
    }
}

#[test]
fn a_block_that_reads_the_rows_of_another_is_refused() {
    let check = |start, stride| {
        let mut second = copying(1, 2);
        (second.loads[0].layout.start, second.loads[0].layout.axes[0].stride) = (start, stride);
        let nest = Nest::new(&flow(), vec![copying(0, 1), second], Some(2), |_| false, &mut target())?;
        verify::nest(&flow(), &nest)
    };
    check(0, 1).unwrap();
    assert_broken(check(7, -1), "a block of a1 reaches into another");
}
