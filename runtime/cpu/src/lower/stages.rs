//! Splits the unrolled scalar program into one task per depth, since parts of it must wait for a loop or a routine.

use primula_ir::prelude::*;
use primula_ir::{Instr, Label, Layout, Program, Reg, ScalarCall};

use super::dataflow::{Dataflow, Origin, Task, Work};
use super::unroll::{ScalarSlot, Scalars};
use crate::backend::{Load, Loop, Port, Ports, Sink};
use crate::memory::ArrayId;

/// The scalar code of one depth.
#[derive(Default)]
struct Stage {
    program: Program,
    loads: Vec<Load>,
    sinks: Vec<Sink>,
    ports: Ports,
    /// This stage's registers for loads, constants and values that another stage computes.
    borrowed: FxHashMap<Reg, Reg>,
    ops: SmallVec<[Label; 2]>,
}

impl Stage {
    fn load(&mut self, ScalarSlot(array, offset): ScalarSlot, dtype: DType) -> Reg {
        let port = Some(self.ports.number(Port::Array(array)));
        self.loads.push(Load { port, layout: Layout::point(offset), is_paired: false });
        self.program.instrs.push((Instr::Input(self.loads.len() as u32 - 1), dtype))
    }

    fn store(&mut self, reg: Reg, ScalarSlot(array, offset): ScalarSlot) {
        let port = self.ports.number(Port::Array(array));
        self.sinks.push(Sink { port, layout: Layout::point(offset), fold: None });
        self.program.outputs.push(reg);
    }
}

/// Assigns each instruction of the program to the earliest stage at which its operands are ready.
struct StageSplitter<'a> {
    flow: &'a mut Dataflow,
    program: &'a Program,
    loads: &'a [(ScalarSlot, u32)],
    /// One for each depth. Those that store nothing are unused.
    stages: Vec<Stage>,
    /// The depth of each value, and its register in that stage. Loads and constants have no such register.
    homes: IdVec<Reg, (usize, Option<Reg>)>,
    /// The arrays through which values pass to later stages.
    spills: IdVec<Reg, Option<ArrayId>>,
    /// The number of each scalar call within its stage.
    calls: Vec<Option<u32>>,
}

impl StageSplitter<'_> {
    /// The register that holds a value in the stage at `depth`. A value from an earlier stage is spilled and reloaded.
    fn at(&mut self, reg: Reg, depth: usize) -> Reg {
        let (instr, dtype) = self.program.instrs[reg];
        let home = self.homes[reg];
        if let Some(own) = home.1.filter(|_| home.0 == depth) {
            return own;
        }
        if let Some(&own) = self.stages[depth].borrowed.get(&reg) {
            return own;
        }
        let own = match (instr, home.1) {
            (Instr::Input(index), _) => self.stages[depth].load(self.loads[index as usize].0, dtype),
            (_, Some(computed)) => {
                let spill = *self.spills[reg].get_or_insert_with(|| {
                    let spill = self.flow.add_array(Type::new(dtype, []), Origin::Computed);
                    self.stages[home.0].store(computed, ScalarSlot(spill, 0));
                    spill
                });
                self.stages[depth].load(ScalarSlot(spill, 0), dtype)
            }
            _ => self.stages[depth].program.instrs.push((instr, dtype)),
        };
        self.stages[depth].borrowed.insert(reg, own);
        own
    }

    fn assign(&mut self, reg: Reg) {
        let (program, (instr, dtype)) = (self.program, self.program.instrs[reg]);
        let mut depth =
            if let Instr::Input(index) = instr { self.loads[index as usize].1 as usize } else { 0 };
        program.for_each_operand(reg, |operand| depth = depth.max(self.homes[operand].0));
        let instr = match instr {
            // Loads and constants are rematerialized in each stage that uses them.
            Instr::Input(_) | Instr::Const(_) => None,
            Instr::Result { call, index } => {
                Some(Instr::Result { call: self.call(call as usize, depth), index })
            }
            _ => Some(instr.map(|operand| self.at(operand, depth))),
        };
        self.homes[reg] = (depth, instr.map(|instr| self.stages[depth].program.instrs.push((instr, dtype))));
    }

    fn call(&mut self, call: usize, depth: usize) -> u32 {
        self.calls[call].unwrap_or_else(|| {
            let original = &self.program.calls[call];
            let args = original.args.iter().map(|&arg| self.at(arg, depth)).collect();
            let calls = &mut self.stages[depth].program.calls;
            calls.push(ScalarCall { args, ..original.clone() });
            *self.calls[call].insert(calls.len() as u32 - 1)
        })
    }
}

impl Scalars {
    /// Adds a task for each depth.
    pub fn finish(self, flow: &mut Dataflow) {
        let program = &self.builder.finish(self.stores.iter().map(|store| store.0).collect());
        let (homes, uses) = (program.instrs.table((0, None)), program.uses());
        let (spills, calls) = (program.instrs.table(None), vec![None; program.calls.len()]);
        let depths = self.loads.iter().map(|load| load.1).chain(self.stores.iter().map(|store| store.2));
        let stages = (0..=depths.max().unwrap_or(0)).map(|_| Stage::default()).collect();
        let mut splitter = StageSplitter { flow, program, loads: &self.loads, stages, homes, spills, calls };
        program.instrs.ids().filter(|&reg| uses[reg] > 0).for_each(|reg| splitter.assign(reg));
        for (reg, slot, depth) in self.stores {
            // A store joins the stage that computes its value, which is never later than the store's own depth.
            let (home, computed) = splitter.homes[reg];
            let depth = if computed.is_some() { home } else { depth as usize };
            let own = splitter.at(reg, depth);
            splitter.stages[depth].store(own, slot);
        }
        let mut stages = splitter.stages;
        for (depth, op) in self.ops {
            if let Some(stage) = stages.get_mut(depth as usize) {
                stage.ops.push(op);
            }
        }
        for Stage { program, loads, sinks, ports, ops, .. } in
            stages.into_iter().filter(|stage| !stage.sinks.is_empty())
        {
            let body = Box::new(Loop {
                length: 1,
                program: program.into(),
                ports: ports.list,
                loads,
                sinks,
                ..Loop::default()
            });
            let (mut reads, mut writes) = (Vec::from_iter(body.reads()), Vec::from_iter(body.writes()));
            for arrays in [&mut reads, &mut writes] {
                sort_by_number(arrays, |array| array.index());
                arrays.dedup();
            }
            let reads = reads.into_iter().map(|array| flow.view(array)).collect();
            flow.push(Task { work: Work::Scalars(body), reads, writes: writes.into(), ops });
        }
    }
}
