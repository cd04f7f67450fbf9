//! The attributes that say what an argument is.

use syn::{Attribute, Error, Expr, Ident, Meta, Result};

pub enum Mark {
    Param,
    /// The input whose axis it is, unless that is the first, and whether it is a new one.
    Axis(Option<Ident>, bool),
    Index,
    NoDerivative,
    Saved,
    Prepared,
    Scratch,
    TracedAt(Box<Expr>),
}

fn mark(attribute: &Attribute) -> Option<Result<Mark>> {
    Some(Ok(match attribute.path().get_ident()?.to_string().as_str() {
        "param" => Mark::Param,
        "axis" => return Some(axis(attribute)),
        "index" => Mark::Index,
        "no_derivative" => Mark::NoDerivative,
        "saved" => Mark::Saved,
        "prepared" => Mark::Prepared,
        "scratch" => Mark::Scratch,
        "traced_at" => {
            let tokens = attribute.meta.require_list().map(|list| &list.tokens);
            let at = tokens.and_then(|tokens| syn::parse2(quote::quote!((#tokens))));
            // Parentheses make a tuple of several values. Around a single one they are dropped.
            let bare = |at| if let Expr::Paren(single) = at { single.expr } else { Box::new(at) };
            return Some(at.map(bare).map(Mark::TracedAt));
        }
        _ => return None,
    }))
}

fn axis(attribute: &Attribute) -> Result<Mark> {
    let (mut input, mut is_new) = (None, false);
    if !matches!(attribute.meta, Meta::Path(_)) {
        attribute.parse_nested_meta(|option| {
            match () {
                () if option.path.is_ident("new") => is_new = true,
                () if option.path.is_ident("of") => input = Some(option.value()?.parse()?),
                () => return Err(option.error("write `#[axis]`, `#[axis(new)]` or `#[axis(of = input)]`")),
            }
            Ok(())
        })?;
    }
    Ok(Mark::Axis(input, is_new))
}

/// Removes the mark of an argument, and returns it with its attribute.
pub fn take(attributes: &mut Vec<Attribute>) -> Result<Option<(Mark, Attribute)>> {
    let mut marks =
        Vec::from_iter(attributes.extract_if(.., |attribute| mark(attribute).is_some())).into_iter();
    match (marks.next(), marks.next()) {
        (_, Some(second)) => Err(Error::new_spanned(second, "an argument takes one such mark; remove one")),
        (first, _) => first.and_then(|first| Some(mark(&first)?.map(|mark| (mark, first)))).transpose(),
    }
}

pub fn is_param(attribute: &Attribute) -> bool {
    matches!(mark(attribute), Some(Ok(Mark::Param | Mark::Axis(..))))
}

/// Whether the attribute marks an argument that callers do not pass.
pub fn is_hidden(attribute: &Attribute) -> bool {
    matches!(mark(attribute), Some(Ok(Mark::Saved | Mark::Prepared | Mark::Scratch)))
}
