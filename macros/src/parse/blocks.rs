//! The blocks among the function's statements.

use quote::ToTokens;
use syn::parse::ParseStream;
use syn::punctuated::Punctuated;
use syn::{Error, Expr, ExprClosure, Ident, Item, ItemFn, Macro, Pat, PatIdent, Result, Stmt, Token};

use crate::model::{Adjoint, Block, Blocks, Check, Definitions, Form, JvpRule, Signature, Transpose};
use crate::{Errors, scan};

/// Removes the blocks from the body, which leaves the kernel.
pub fn take(kernel: &mut ItemFn, signature: &Signature, errors: &mut Errors) -> Blocks {
    let mut blocks = Blocks::default();
    let is_shared =
        |statement: &mut Stmt| matches!(statement, Stmt::Item(item) if !matches!(item, Item::Macro(_)));
    blocks.items = kernel.block.stmts.extract_if(.., is_shared).collect();

    // A block sees the arguments as they were passed. Below a statement that binds or may change a name,
    // it would seem to see something else.
    let mut mutable = scan::bindings(&kernel.sig, syn::visit::visit_signature);
    mutable.retain(|binding| binding.mutability.is_some());
    let mut changed = Vec::new();
    kernel.block.stmts.retain(|statement| {
        let is_taken = take_block(statement, signature, &mut blocks, errors);
        if is_taken {
            let mut names = scan::identifiers(statement.to_token_stream()).into_iter();
            if let Some(name) = names.find(|name| changed.iter().any(|binding: &PatIdent| binding.ident == *name)) {
                errors.add(&name, format!("a block cannot see the kernel's own `{name}`\nhelp: move the block to the top of the body, and make what both need a `const`"));
            }
        } else {
            changed.append(&mut mutable);
            if let Stmt::Local(local) = statement {
                changed.extend(scan::bindings(&local.pat, syn::visit::visit_pat));
            }
        }
        !is_taken
    });
    blocks
}

pub fn is_block(call: &Macro) -> bool {
    ["jvp", "vjp", "transpose", "shape", "lower", "stablehlo", "batch", "check", "save", "prepare"]
        .iter()
        .any(|name| call.path.is_ident(name))
}

fn take_block(statement: &Stmt, signature: &Signature, blocks: &mut Blocks, errors: &mut Errors) -> bool {
    let (call, attributes) = match statement {
        Stmt::Macro(statement) => (&statement.mac, &statement.attrs),
        Stmt::Expr(Expr::Macro(expression), _) => (&expression.mac, &expression.attrs),
        _ => return false,
    };
    let Some(keyword) = call.path.get_ident() else { return false };
    // Only an argument's mark makes these two names blocks. Elsewhere they are the kernel's own macros.
    let is_prepared = !(signature.prepared.is_empty() && signature.scratch.is_empty());
    if keyword == "save" && signature.saved.is_empty() || keyword == "prepare" && !is_prepared {
        return false;
    }
    let head = Block { keyword: keyword.clone(), attributes: attributes.clone(), content: () };
    let outcome = match keyword.to_string().as_str() {
        "jvp" => set_once(&mut blocks.jvp, head, jvp(call)),
        "shape" => set_once(&mut blocks.shape, head, call.parse_body()),
        "lower" => set_once(&mut blocks.lower, head, call.parse_body()),
        "stablehlo" => set_once(&mut blocks.stablehlo, head, call.parse_body()),
        "check" => set_once(&mut blocks.check, head, call.parse_body_with(check)),
        "transpose" => transpose(call, signature).map(|content| blocks.transposes.push(head.with(content))),
        "vjp" => set_once(&mut blocks.vjp, head, vjp(call)),
        "save" => set_once(&mut blocks.save, head, call.parse_body_with(definitions)),
        "prepare" => set_once(&mut blocks.prepare, head, call.parse_body_with(definitions)),
        "batch" => set_once(&mut blocks.batch, head, batch(call)),
        name => match misspelt(name, call, signature) {
            Some(meant) => Err(Error::new_spanned(
                keyword,
                format!("there is no block `{name}!`\nhelp: write `{meant}!`"),
            )),
            None => return false,
        },
    };
    errors.keep(outcome);
    true
}

/// The block that a macro of a similar name was meant to be, if its argument also looks the part. Any
/// other macro is the kernel's own.
fn misspelt(name: &str, call: &Macro, signature: &Signature) -> Option<&'static str> {
    let distance = |block: &str| strsim::osa_distance(&name.to_lowercase(), block);
    let nearest = ["jvp", "vjp", "transpose", "shape", "batch", "check"]
        .into_iter()
        .min_by_key(|block| distance(block))?;
    let last = arguments(call).ok()?.pop()?;
    let looks_the_part = match nearest {
        "shape" => signature.form == Form::Array,
        "check" => matches!(last, Expr::Assign(_)) || is_word(&last, "skip"),
        _ => as_closure(&last).is_some() || is_word(&last, "zero") || is_word(&last, "derive"),
    };
    (looks_the_part && distance(nearest) <= 1 + nearest.len() / 8).then_some(nearest)
}

fn set_once<T>(slot: &mut Option<Block<T>>, head: Block<()>, content: Result<T>) -> Result<()> {
    let keyword = &head.keyword;
    if slot.is_some() {
        return Err(Error::new_spanned(
            keyword,
            format!("an op has one `{keyword}!`; merge this into the first"),
        ));
    }
    *slot = Some(head.with(content?));
    Ok(())
}

/// Looks through parentheses, and the invisible groups of `macro_rules!`.
pub fn peel(expression: &Expr) -> &Expr {
    match expression {
        Expr::Group(group) => peel(&group.expr),
        Expr::Paren(paren) => peel(&paren.expr),
        _ => expression,
    }
}

fn as_word(expression: &Expr) -> Option<&Ident> {
    if let Expr::Path(path) = peel(expression) { path.path.get_ident() } else { None }
}

fn is_word(expression: &Expr, word: &str) -> bool {
    as_word(expression).is_some_and(|found| found == word)
}

fn as_closure(expression: &Expr) -> Option<ExprClosure> {
    if let Expr::Closure(closure) = peel(expression) { Some(closure.clone()) } else { None }
}

fn arguments(call: &Macro) -> Result<Vec<Expr>> {
    Ok(call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated)?.into_iter().collect())
}

fn jvp(call: &Macro) -> Result<JvpRule> {
    let rule = match &arguments(call)?[..] {
        [word] if is_word(word, "derive") => Some(JvpRule::Derive),
        [word] if is_word(word, "zero") => Some(JvpRule::Zero),
        [word] if is_word(word, "unsupported") => Some(JvpRule::Unsupported),
        [closure] => as_closure(closure).map(JvpRule::Closure),
        _ => None,
    };
    rule.ok_or_else(|| {
        Error::new_spanned(call, "write `jvp!(|dx| …)`, `jvp!(derive)`, `jvp!(zero)` or `jvp!(unsupported)`")
    })
}

fn vjp(call: &Macro) -> Result<ExprClosure> {
    let closure = if let [only] = &arguments(call)?[..] { as_closure(only) } else { None };
    closure.ok_or_else(|| Error::new_spanned(call, "write `vjp!(|ct| …)`"))
}

fn batch(call: &Macro) -> Result<ExprClosure> {
    let closure = if let [only] = &arguments(call)?[..] { as_closure(only) } else { None };
    let closure = closure.filter(|closure| closure.inputs.len() == 1);
    closure.ok_or_else(|| Error::new_spanned(call, "write `batch!(|axes| (outputs, their_axes))`"))
}

fn transpose(call: &Macro, signature: &Signature) -> Result<Transpose> {
    let mut arguments = arguments(call)?;
    let adjoint = arguments.last().and_then(|last| match as_closure(last) {
        Some(closure) => Some(Adjoint::Closure(closure)),
        None => is_word(last, "unsupported").then_some(Adjoint::Unsupported),
    });
    if adjoint.is_some() {
        arguments.pop();
    }
    let input = |expression: &Expr| {
        let position =
            as_word(expression).and_then(|name| signature.inputs.iter().position(|i| i.name == *name));
        let names: Vec<_> = signature.inputs.iter().map(|input| format!("`{}`", input.name)).collect();
        position
            .ok_or_else(|| Error::new_spanned(expression, format!("expected an input: {}", names.join(", "))))
    };
    let (inputs, each) = match (&arguments[..], &signature.differentiable(&signature.inputs)[..]) {
        ([], &[only]) => (vec![only], false),
        ([named], _) => match peel(named) {
            Expr::Tuple(tuple) if !tuple.elems.is_empty() => {
                (tuple.elems.iter().map(input).collect::<Result<_>>()?, false)
            }
            Expr::Call(each) if is_word(&each.func, "each") && each.args.len() == 1 => {
                (vec![input(&each.args[0])?], true)
            }
            _ => (vec![input(named)?], false),
        },
        _ => {
            let help = "say in which inputs the op is linear: `transpose!(a, |ct| …)` or `transpose!((a, b), |ct| (…, …))`";
            return Err(Error::new_spanned(&call.path, help));
        }
    };
    Ok(Transpose { inputs, each, adjoint: adjoint.unwrap_or(Adjoint::Body) })
}

fn definitions(input: ParseStream<'_>) -> Result<Definitions> {
    let entry = |input: ParseStream<'_>| {
        let pattern = Pat::parse_single(input)?;
        input.parse::<Token![=]>().map_err(|error| Error::new(error.span(), "write `name = value`"))?;
        Ok((pattern, input.parse()?))
    };
    Ok(input.parse_terminated(entry, Token![,])?.into_iter().collect())
}

fn check(input: ParseStream<'_>) -> Result<Check> {
    const EXPECTED: &str = "write `check!(x = 0.1..10.0, n = [1, 2])` or `check!(skip)`";
    let entries: Vec<_> = Punctuated::<Expr, Token![,]>::parse_terminated(input)?.into_iter().collect();
    if matches!(&entries[..], [word] if is_word(word, "skip")) {
        return Ok(Check::Skip);
    }
    let samples = entries.iter().map(|entry| {
        let sample = if let Expr::Assign(assign) = peel(entry) {
            as_word(&assign.left).zip(Some(&*assign.right))
        } else {
            None
        };
        sample
            .map(|(name, value)| (name.clone(), value.clone()))
            .ok_or_else(|| Error::new_spanned(entry, EXPECTED))
    });
    samples.collect::<Result<_>>().map(Check::Samples)
}
