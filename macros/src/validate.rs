//! Rejects declarations that parse but are wrong.

use std::collections::BTreeSet;

use syn::{ExprClosure, Ident};

use crate::model::{
    Adjoint, Block, Check, Direction, Form, Forward, JvpRule, Op, Residual, Saved, Slot, Term,
};
use crate::{Errors, scan};

pub fn op(op: &Op, errors: &mut Errors) {
    forward_rule(op, errors);
    transposes(op, errors);
    other_blocks(op, errors);
    hidden_arguments(op, errors);
    samples(op, errors);
    residual_indices(op, errors);
    // With a block missing or wrong, the reads say little.
    if errors.is_empty() {
        residual_reads(op, errors);
    }
}

fn forward_rule(op: &Op, errors: &mut Errors) {
    let signature = &op.signature;
    if let Forward::Missing = op.forward() {
        let tangents = closure_names(op, &signature.inputs, |slot| format!("d{}", slot.name));
        let derive =
            if signature.form == Form::Lane { ", `jvp!(derive)` to take it from the kernel" } else { "" };
        let help = format!("add `jvp!(|{tangents}| …)`{derive}, or `jvp!(zero)` if it is piecewise constant");
        let problem = match op.blocks.transposes.is_empty() {
            true => "has no derivative rule",
            false => "has an input that no `transpose!` covers",
        };
        errors.add(&op.kernel.sig.ident, format!("`{}` {problem}\nhelp: {help}", op.kernel.sig.ident));
    }
    if let Some(Block { content: JvpRule::Derive, keyword, .. }) = &op.blocks.jvp
        && matches!(signature.form, Form::Scalar | Form::Array)
    {
        let help = "write the rule, or make this a lane kernel: `fn f<T: Real>(x: T) -> T`";
        errors.add(keyword, format!("`derive` cannot see into a kernel of ordinary Rust\nhelp: {help}"));
    }
    for (closure, direction) in op.closures() {
        match direction {
            Direction::Forward => {
                arity(op, closure, &signature.inputs, "a tangent per differentiable input", "d", errors)
            }
            _ => {
                arity(op, closure, &signature.outputs, "a cotangent per differentiable output", "ct_", errors)
            }
        }
    }
}

fn closure_names(op: &Op, slots: &[Slot], name: impl Fn(&Slot) -> String) -> String {
    op.signature
        .differentiable(slots)
        .into_iter()
        .map(|index| name(&slots[index]))
        .collect::<Vec<_>>()
        .join(", ")
}

fn arity(op: &Op, closure: &ExprClosure, slots: &[Slot], takes: &str, prefix: &str, errors: &mut Errors) {
    let expected = op.signature.differentiable(slots).len();
    if closure.inputs.len() != expected {
        let (begin, inputs, end) = (&closure.inputs_begin, &closure.inputs, &closure.inputs_end);
        let names = closure_names(op, slots, |slot| format!("{prefix}{}", slot.name));
        let message =
            format!("this block takes {takes}: {expected}, not {}\nhelp: write `|{names}|`", inputs.len());
        errors.add(quote::quote!(#begin #inputs #end), message);
    }
}

fn transposes(op: &Op, errors: &mut Errors) {
    let signature = &op.signature;
    let differentiable = signature.differentiable(&signature.inputs);
    let mut covered = BTreeSet::new();
    for block in &op.blocks.transposes {
        let transpose = &block.content;
        let mut reject = |message: String| errors.add(&block.keyword, message);
        for &input in &transpose.inputs {
            let Slot { name, many, is_refused, .. } = &signature.inputs[input];
            if *is_refused || signature.inputs[input].function().is_some() {
                reject(format!("`{name}` is a function or has no derivative, so the op is not linear in it"));
            } else if !differentiable.contains(&input) {
                reject(format!("`{name}` cannot be real or complex, so the op is not linear in it"));
            } else if !covered.insert(input) {
                reject(format!("`{name}` is named twice; an input belongs to one `transpose!`"));
            } else if transpose.each && !many {
                reject(format!("`each` is for a slice of inputs; write `transpose!({name})`"));
            }
        }
        match transpose.adjoint {
            Adjoint::Body if signature.form != Form::Composite => {
                reject("only a composite can derive its adjoint; give one: `transpose!(…, |ct| …)`".into());
            }
            Adjoint::Closure(_) if transpose.each => {
                reject("`each` derives the adjoint from a composite's body, so it takes no closure".into());
            }
            _ => {}
        }
    }
}

fn other_blocks(op: &Op, errors: &mut Errors) {
    if let Some(axis) = op.signature.axes.first().filter(|_| op.signature.is_packed()) {
        errors.add(
            &op.signature.params[axis.param].name,
            "an op that takes a function or a structure has no `#[axis]`; write `#[param]`",
        );
    }
    let is_array = op.signature.form == Form::Array;
    if is_array && op.blocks.shape.is_none() {
        let help = "add `shape!(…)`, which sees each input as a `Type` and gives a `Type` per output";
        errors.add(
            &op.kernel.sig.ident,
            format!("an array kernel needs the types of its outputs\nhelp: {help}"),
        );
    }
    if let (Some(_), Some(block)) = (&op.blocks.lower, &op.blocks.stablehlo) {
        errors.add(&block.keyword, "`lower!` already says what this op is in StableHLO; remove this");
    }
    let keywords = op
        .blocks
        .shape
        .iter()
        .chain(&op.blocks.lower)
        .chain(&op.blocks.stablehlo)
        .map(|block| &block.keyword);
    for keyword in keywords.chain(op.blocks.batch.iter().map(|block| &block.keyword)).filter(|_| !is_array) {
        errors.add(keyword, format!("`{keyword}!` is derived for this form; remove it"));
    }
}

/// Each argument that callers do not pass must come from somewhere, and a saved one must serve a rule.
fn hidden_arguments(op: &Op, errors: &mut Errors) {
    let signature = &op.signature;
    let saved = Vec::from_iter(signature.saved_slots(true).map(|slot| &slot.name));
    let prepared =
        Vec::from_iter(signature.prepared.iter().chain(&signature.scratch).map(|argument| &argument.name));
    for (keyword, block, names) in
        [("save", &op.blocks.save, saved), ("prepare", &op.blocks.prepare, prepared)]
    {
        let patterns = block.iter().flat_map(|block| &block.content).map(|(pattern, _)| pattern);
        let defined =
            Vec::from_iter(patterns.flat_map(|pattern| scan::bindings(pattern, syn::visit::visit_pat)));
        for name in names.iter().filter(|&&name| defined.iter().all(|binding| binding.ident != *name)) {
            let value =
                if signature.scratch.iter().any(|scratch| scratch.name == **name) { "length" } else { "…" };
            errors.add(name, format!("nothing gives `{name}`\nhelp: add `{keyword}!({name} = {value})`"));
        }
        if let Some(block) = block.as_ref().filter(|_| names.is_empty()) {
            errors.add(
                &block.keyword,
                "the kernel writes every saved value, so `save!` has none to compute; remove it",
            );
        }
    }
    let Some(first) = signature.saved.first().map(|saved| &saved.slot.name) else { return };
    if matches!(op.forward(), Forward::FromBody) {
        errors.add(
            first,
            format!("`{first}` is saved for a rule, but this op differentiates its body; write a `jvp!`"),
        );
    }
    if let (Some(block), Some(output)) = (&op.blocks.batch, signature.saved_slots(false).next()) {
        let help = "compute it in `save!`, or leave the batching to a loop";
        errors.add(&block.keyword, format!("`batch!` cannot give the saved `{}`\nhelp: {help}", output.name));
    }
}

fn samples(op: &Op, errors: &mut Errors) {
    let entries = match op.blocks.check.as_ref().map(|block| &block.content) {
        Some(Check::Skip) => return,
        Some(Check::Samples(entries)) => &entries[..],
        None => &[],
    };
    let signature = &op.signature;
    for Slot { name, .. } in signature.inputs.iter().filter(|slot| slot.function().is_some()) {
        if entries.iter().all(|(given, _)| given != name) {
            let help = format!(
                "give it one, with a range for each value that it captures: `check!({name} = |x| a * x, a = 0.1..0.9)`"
            );
            errors.add(name, format!("the op's test has no closure for `{name}`\nhelp: {help}"));
        }
    }
    for (position, (name, _)) in entries.iter().enumerate() {
        if signature.saved.iter().any(|saved| saved.slot.name == *name) {
            errors.add(name, format!("`{name}` is saved, so the test computes it; remove this"));
        } else if !(signature.binds(&name.to_string()) || op.is_setting(name) || op.is_captured(name)) {
            errors.add(name, format!("`{name}` is not an input or a parameter of this op"));
        } else if entries[..position].iter().any(|(earlier, _)| earlier == name) {
            errors.add(name, format!("`{name}` is given twice; remove one"));
        }
    }
}

fn residual_indices(op: &Op, errors: &mut Errors) {
    let Some(residuals) = &op.options.residuals else { return };
    if op.has_implicit_residuals() {
        let message = "an op that differentiates its body takes no `residuals`; remove them, or write the rule in `jvp!`";
        return errors.add(&residuals.keyword, message);
    }
    for (term, tokens) in &residuals.terms {
        let (index, count, kind) = match *term {
            Term::One(Residual::Input(index)) => (index, op.signature.inputs.len(), "input"),
            Term::One(Residual::Output(index)) => (index, op.signature.outputs.len(), "output"),
            Term::Saved(ref name) if op.signature.resolve(term).is_empty() => {
                errors.add(name, format!("no argument `{name}` is marked `#[saved]`"));
                continue;
            }
            _ => continue,
        };
        if index >= count {
            let has = format!("{count} {kind}{}", if count == 1 { "" } else { "s" });
            errors.add(
                tokens,
                format!("this residual is out of range: the op has {has}, counted from 0 without parameters"),
            );
        }
    }
}

fn residual_reads(op: &Op, errors: &mut Errors) {
    if op.has_implicit_residuals() {
        return;
    }
    let declared = op.declared();
    let mut read = BTreeSet::new();
    let mut missing: Vec<(Residual, Ident, String)> = Vec::new();
    for (closure, direction) in op.closures() {
        for scan::Read { residual, name, is_certain } in scan::reads(closure, &op.signature) {
            let is_linear = direction.transpose().is_some_and(|transpose| match residual {
                Residual::Input(input) => transpose.inputs.contains(&input),
                Residual::Output(_) => true,
                Residual::Saved(saved) => !op.signature.saved[saved].is_input,
            });
            if is_linear && is_certain {
                let help = "write the adjoint with the cotangent and the other inputs";
                errors
                    .add(&name, format!("`{name}` is linear here, so it cannot be a residual\nhelp: {help}"));
            } else if !is_linear {
                read.insert(residual);
                missing.extend(
                    is_certain.then(|| (residual, name.clone(), format!("`{name}` is read by this rule"))),
                );
            }
        }
    }
    if let Forward::FromTransposes = op.forward() {
        for block in &op.blocks.transposes {
            let inputs = op.signature.inputs.iter().enumerate();
            for (index, input) in
                inputs.filter(|(i, _)| block.content.each || !block.content.inputs.contains(i))
            {
                read.insert(Residual::Input(index));
                let reason = format!(
                    "`{}` is held fixed by this `transpose!`, so the derived `jvp!` reads it,",
                    input.name
                );
                missing.push((Residual::Input(index), block.keyword.clone(), reason));
            }
        }
    }

    // The kernel reads a saved input, and so does each call of the op in its rules.
    for (index, Saved { slot, is_input, .. }) in op.signature.saved.iter().enumerate() {
        read.extend(is_input.then_some(Residual::Saved(index)));
        missing.push((
            Residual::Saved(index),
            slot.name.clone(),
            format!("`{}` is saved for the rules", slot.name),
        ));
    }

    missing.retain(|(residual, ..)| !declared.contains(residual));
    let wanted: BTreeSet<_> =
        declared.intersection(&read).copied().chain(missing.iter().map(|m| m.0)).collect();
    let wanted = wanted.iter().map(|&residual| op.signature.spell(residual)).collect::<Vec<_>>().join(" | ");
    let mut reported = BTreeSet::new();
    for (residual, at, reason) in missing.iter().filter(|(residual, ..)| reported.insert(*residual)) {
        let help = format!("add `{}`: #[primitive(residuals = {wanted})]", op.signature.spell(*residual));
        errors.add(at, format!("{reason} but is not a declared residual\nhelp: {help}"));
    }

    let terms = op.options.residuals.iter().flat_map(|residuals| &residuals.terms);
    for (term, tokens) in terms.filter(|_| errors.is_empty()).collect::<Vec<_>>() {
        if let Some(unread) = op.signature.resolve(term).into_iter().find(|residual| !read.contains(residual))
        {
            let unread = op.signature.spell(unread);
            let help = format!("write `residuals = {}`", if wanted.is_empty() { "none" } else { &wanted });
            errors.add(
                tokens,
                format!("no rule reads the residual `{unread}`, so it would only hold memory\nhelp: {help}"),
            );
        }
    }
}
