//! Splits the unrolled scalar program into one task per depth, since parts of it must wait for a loop or a routine.

use std::collections::BTreeMap;

use primula_ir::prelude::*;
use primula_ir::{Instr, Label, Layout, Program, Reg, ScalarCall};

use super::dataflow::{Dataflow, Origin, Task, Work};
use super::unroll::{ScalarSlot, Scalars};
use crate::backend::{Load, Loop, Port, Ports, Sink};
use crate::memory::ArrayId;

/// The scalar code of one depth.
#[derive(Default)]
struct Stage {
    body: Loop,
    ports: Ports,
    reads: Vec<ArrayId>,
    writes: Vec<ArrayId>,
    /// This stage's registers for loads, constants and values that another stage computes.
    borrowed: FxHashMap<Reg, Reg>,
    calls: FxHashMap<u32, u32>,
    ops: SmallVec<[Label; 2]>,
}

impl Stage {
    fn load(&mut self, ScalarSlot(array, offset): ScalarSlot, dtype: DType) -> Reg {
        self.reads.push(array);
        let port = Some(self.ports.number(Port::Array(array)));
        self.body.loads.push(Load { port, layout: Layout::point(offset), is_paired: false });
        self.body.program.instrs.push((Instr::Input(self.body.loads.len() as u32 - 1), dtype))
    }

    fn store(&mut self, reg: Reg, ScalarSlot(array, offset): ScalarSlot) {
        self.writes.push(array);
        let port = self.ports.number(Port::Array(array));
        self.body.sinks.push(Sink { port, layout: Layout::point(offset), fold: None, is_paired: false });
        self.body.program.outputs.push(reg);
    }
}

/// Assigns each instruction of the program to the earliest stage at which its operands are ready.
struct StageSplitter<'a> {
    flow: &'a mut Dataflow,
    program: &'a Program,
    loads: &'a [(ScalarSlot, u32)],
    stages: BTreeMap<u32, Stage>,
    /// The depth of each value, and its register in that stage. Loads and constants have no such register.
    homes: IdVec<Reg, (u32, Option<Reg>)>,
    /// The slots through which values pass to later stages.
    spills: FxHashMap<Reg, ScalarSlot>,
}

impl StageSplitter<'_> {
    /// The register that holds a value in the stage at `depth`. A value from an earlier stage is spilled and reloaded.
    fn at(&mut self, reg: Reg, depth: u32) -> Reg {
        let (instr, dtype) = self.program.instrs[reg];
        let home = self.homes[reg];
        if let Some(own) = home.1.filter(|_| home.0 == depth) {
            return own;
        }
        if let Some(&own) = self.stage(depth).borrowed.get(&reg) {
            return own;
        }
        let own = match (instr, home.1) {
            (Instr::Input(index), _) => {
                let slot = self.loads[index as usize].0;
                self.stage(depth).load(slot, dtype)
            }
            (_, Some(computed)) => {
                let slot = *self.spills.entry(reg).or_insert_with(|| {
                    let slot = ScalarSlot(self.flow.add_array(Type::new(dtype, []), Origin::Computed), 0);
                    self.stages.entry(home.0).or_default().store(computed, slot);
                    slot
                });
                self.stage(depth).load(slot, dtype)
            }
            _ => self.stage(depth).body.program.instrs.push((instr, dtype)),
        };
        self.stage(depth).borrowed.insert(reg, own);
        own
    }

    fn stage(&mut self, depth: u32) -> &mut Stage {
        self.stages.entry(depth).or_default()
    }

    fn assign(&mut self, reg: Reg) {
        let (program, (instr, dtype)) = (self.program, self.program.instrs[reg]);
        let mut depth = if let Instr::Input(index) = instr { self.loads[index as usize].1 } else { 0 };
        program.for_each_operand(reg, |operand| depth = depth.max(self.homes[operand].0));
        let instr = match instr {
            // Loads and constants are rematerialized in each stage that uses them.
            Instr::Input(_) | Instr::Const(_) => None,
            Instr::Result { call, index } => Some(Instr::Result { call: self.call(call, depth), index }),
            _ => Some(instr.map(|operand| self.at(operand, depth))),
        };
        self.homes[reg] =
            (depth, instr.map(|instr| self.stage(depth).body.program.instrs.push((instr, dtype))));
    }

    fn call(&mut self, call: u32, depth: u32) -> u32 {
        if let Some(&own) = self.stage(depth).calls.get(&call) {
            return own;
        }
        let original = &self.program.calls[call as usize];
        let args = original.args.iter().map(|&arg| self.at(arg, depth)).collect();
        let Stage { body, calls, .. } = self.stage(depth);
        body.program.calls.push(ScalarCall { args, ..original.clone() });
        *calls.entry(call).or_insert(body.program.calls.len() as u32 - 1)
    }
}

impl Scalars {
    /// Adds a task for each depth.
    pub fn finish(self, flow: &mut Dataflow) {
        let program = &self.builder.finish(self.stores.iter().map(|store| store.0).collect());
        let (homes, uses) = (program.instrs.table((0, None)), program.uses());
        let (stages, spills) = Default::default();
        let mut splitter = StageSplitter { flow, program, loads: &self.loads, stages, homes, spills };
        program.instrs.ids().filter(|&reg| uses[reg] > 0).for_each(|reg| splitter.assign(reg));
        for (reg, slot, depth) in self.stores {
            // A store joins the stage that computes its value, which is never later than the store's own depth.
            let depth = if splitter.homes[reg].1.is_some() { splitter.homes[reg].0 } else { depth };
            let own = splitter.at(reg, depth);
            splitter.stage(depth).store(own, slot);
        }
        let mut stages = splitter.stages;
        for (depth, op) in self.ops {
            stages.entry(depth).and_modify(|stage| stage.ops.push(op));
        }
        for Stage { body, ports, mut reads, mut writes, ops, .. } in stages.into_values() {
            for arrays in [&mut reads, &mut writes] {
                arrays.sort_unstable();
                arrays.dedup();
            }
            let work = Work::Scalars(Box::new(Loop { length: 1, ports: ports.list, ..body }));
            let reads = reads.into_iter().map(|array| flow.view(array)).collect();
            flow.push(Task { work, reads, writes: writes.into(), ops });
        }
    }
}
