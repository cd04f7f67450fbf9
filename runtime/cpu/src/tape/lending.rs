//! Lets an output take the memory of an input that the run owns.
//!
//! One plan serves whichever inputs are owned, so the pairs are chosen for each run. An input can lend once its last reader has run. It
//! can also lend during that step, if the step goes through both arrays by the same rows and so can set each block of the input aside
//! first. An input that is updated in place lends to that update.

use std::sync::Arc;

use primula_ir::prelude::*;

use super::Tape;
use super::call::Loan;
use crate::memory::ArrayId;
use crate::run::{Home, Procedure};

/// What the plan says about lending.
pub(super) struct Lending {
    /// The pairs of an input and the output that updates it.
    updates: Vec<(usize, usize)>,
    /// The other inputs that can lend, each after the number of steps that need it, in that order.
    lenders: Vec<(usize, usize)>,
    /// Those of them that can already lend during their last step, each with that step, from the last input to the first.
    early_lenders: Vec<(usize, usize)>,
    /// The other outputs, in the order in which they are first written.
    borrowers: Vec<Borrower>,
}

struct Borrower {
    step: usize,
    output: usize,
    /// Whether it can overwrite an input that its own step reads.
    is_early: bool,
}

impl Lending {
    fn new(main: &Procedure) -> Self {
        let (owners, input_count) =
            (FxHashMap::from_iter(main.aliases.iter().copied()), main.input_types.len());
        let (mut ends, mut starts) = (vec![Some(0); input_count], vec![None; main.outputs.len()]);
        for (index, step) in main.steps.iter().enumerate() {
            for array in step.arrays() {
                match main.homes[*owners.get(&array).unwrap_or(&array)] {
                    Home::Input(input) => ends[input] = Some(index + 1),
                    Home::Output(output) => _ = starts[output].get_or_insert(index),
                    _ => {}
                }
            }
        }
        let output_of =
            |array: ArrayId| if let Home::Output(output) = main.homes[array] { Some(output) } else { None };
        let updates = Vec::from_iter(
            main.updated_inputs().filter_map(|(input, array)| Some((input, output_of(array)?))),
        );
        updates.iter().for_each(|&(input, output)| (ends[input], starts[output]) = (None, None));
        main.outputs
            .iter()
            .filter(|(array, _)| array.index() < input_count)
            .for_each(|(array, _)| ends[array.index()] = None);

        let (mut early_lenders, mut early_borrowers) = (Vec::new(), FxHashSet::default());
        for (step, [read, written]) in main.steps.iter().map(|step| step.sharers()).enumerate() {
            let last_read =
                read.into_iter().map(Id::index).filter(|&input| ends.get(input) == Some(&Some(step + 1)));
            early_lenders.extend(last_read.rev().map(|input| (step, input)));
            early_borrowers.extend(written.into_iter().map(|array| (step, array)));
        }
        let borrower = |(step, output): (Option<usize>, usize)| {
            Some(Borrower {
                step: step?,
                output,
                is_early: early_borrowers.contains(&(step?, main.outputs[output].0)),
            })
        };
        let mut borrowers = Vec::from_iter(starts.into_iter().zip(0..).filter_map(borrower));
        sort_by_number(&mut borrowers, |borrower| borrower.step);
        let mut lenders =
            Vec::from_iter(ends.iter().zip(0..).filter_map(|(&end, input)| Some((end?, input))));
        sort_by_number(&mut lenders, |&(end, _)| end);
        Self { updates, lenders, early_lenders, borrowers }
    }
}

impl Tape {
    /// Takes the inputs that will lend their memory, and leaves placeholders.
    pub(super) fn loans(&self, inputs: &mut [Tensor]) -> Vec<Loan> {
        let can_lend =
            |tensor: &Tensor| tensor.type_ref().bytes() >= self.least_lent_bytes && tensor.is_unshared();
        if !inputs.iter().any(can_lend) {
            return Vec::new();
        }
        let Lending { updates, lenders, early_lenders, borrowers } =
            &**self.lending.get_or_init(|| Arc::new(Lending::new(&self.main)));
        let (mut loans, placeholder, kind) =
            (Vec::new(), Tensor::scalar(false), |ty: &Type| (ty.dtype(), ty.size()));
        let mut lend = |input: usize, output: usize| {
            let fits = can_lend(&inputs[input])
                && kind(inputs[input].type_ref()) == kind(&self.main.outputs[output].1);
            loans.extend(fits.then(|| Loan {
                input,
                output,
                tensor: std::mem::replace(&mut inputs[input], placeholder.clone()),
            }));
            fits
        };
        updates.iter().for_each(|&(input, output)| _ = lend(input, output));
        let (mut lenders, mut free) = (lenders.iter().peekable(), FxHashMap::<_, Vec<usize>>::default());
        let mut early = FxHashMap::<_, Vec<usize>>::default();
        for &(step, input) in early_lenders {
            early.entry((step, kind(&self.main.input_types[input]))).or_default().push(input);
        }
        for &Borrower { step, output, is_early } in borrowers {
            while let Some(&(_, input)) = lenders.next_if(|&&(end, _)| end <= step) {
                free.entry(kind(&self.main.input_types[input])).or_default().push(input);
            }
            let wanted = kind(&self.main.outputs[output].1);
            let pools = [early.get_mut(&(step, wanted)).filter(|_| is_early), free.get_mut(&wanted)];
            let mut offers = pools.into_iter().flatten().flat_map(|pool| std::iter::from_fn(|| pool.pop()));
            _ = offers.any(|input| lend(input, output));
        }
        loans
    }
}
