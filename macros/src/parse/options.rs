//! The arguments of the attribute.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::meta::ParseNestedMeta;
use syn::parse::{ParseStream, Parser};
use syn::{Error, Ident, LitInt, LitStr, Path, Result, Token, parenthesized, parse_quote};

use crate::Errors;
use crate::model::{Options, Residual, Residuals, Term};

pub fn default_crate() -> Path {
    parse_quote!(::primula)
}

pub fn options(tokens: TokenStream, errors: &mut Errors) -> Options {
    let (mut krate, mut set, mut residuals, mut is_shape_polymorphic) = (None, None, None, false);
    let parser = syn::meta::parser(|meta| {
        let key = meta.path.require_ident()?.clone();
        let is_repeated = match key.to_string().as_str() {
            "crate" => krate.replace(path(&meta)?).is_some(),
            "set" => set.replace(path(&meta)?).is_some(),
            "residuals" => {
                residuals.replace(Residuals { keyword: key.clone(), terms: terms(meta.value()?)? }).is_some()
            }
            "shape_polymorphic" => std::mem::replace(&mut is_shape_polymorphic, true),
            _ => {
                let known = "`residuals`, `shape_polymorphic`, `set` or `crate`";
                return Err(meta.error(format!("unknown option `{key}`; write {known}")));
            }
        };
        if is_repeated { Err(Error::new_spanned(&key, format!("`{key}` is given twice"))) } else { Ok(()) }
    });
    errors.keep(parser.parse2(tokens));
    Options { krate: krate.unwrap_or_else(default_crate), set, residuals, is_shape_polymorphic }
}

pub fn path(meta: &ParseNestedMeta<'_>) -> Result<Path> {
    let input = meta.value()?;
    if input.peek(LitStr) { input.parse::<LitStr>()?.parse() } else { input.parse() }
}

fn terms(input: ParseStream<'_>) -> Result<Vec<(Term, TokenStream)>> {
    const EXPECTED: &str =
        "`residuals` is `none`, `inputs`, or `input(i)`, `output(i)` and `saved(name)` joined by `|`";
    let mut terms = Vec::new();
    loop {
        let word: Ident = input.parse().map_err(|error| Error::new(error.span(), EXPECTED))?;
        match word.to_string().as_str() {
            "none" => {}
            "inputs" => terms.push((Term::AllInputs, word.to_token_stream())),
            kind @ ("input" | "output") if input.peek(syn::token::Paren) => {
                let content;
                let parentheses = parenthesized!(content in input);
                let literal: LitInt = content.parse()?;
                let index = literal.base10_parse()?;
                let mut tokens = word.to_token_stream();
                parentheses.surround(&mut tokens, |inner| inner.extend(quote!(#literal)));
                let residual = if kind == "input" { Residual::Input(index) } else { Residual::Output(index) };
                terms.push((Term::One(residual), tokens));
            }
            "saved" if input.peek(syn::token::Paren) => {
                let content;
                parenthesized!(content in input);
                let name: Ident = content.parse()?;
                terms.push((Term::Saved(name.clone()), name.into_token_stream()));
            }
            _ => return Err(Error::new_spanned(word, EXPECTED)),
        }
        if input.parse::<Option<Token![|]>>()?.is_none() {
            return Ok(terms);
        }
    }
}
