//! Expansions are reviewed like written code. `UPDATE_EXPECT=1 cargo test -p primula-macros` writes the
//! snapshots in `expansions/` again.

use expect_test::expect_file;
use proc_macro2::{Group, TokenStream, TokenTree};
use quote::quote;

use crate::{declaration, set, tree};

fn lane() -> (TokenStream, TokenStream) {
    let item = quote! {
        /// The sine.
        pub fn sin<T: Real>(x: T) -> T {
            jvp!(|dx| dx * cos(x));
            x.sin()
        }
    };
    (quote!(residuals = input(0)), item)
}

fn array() -> (TokenStream, TokenStream) {
    let item = quote! {
        fn roll<T: RealScalar>(x: In<T>, y: Out<T>, #[param] shift: isize) {
            shape!(x);
            transpose!(|ct| roll(ct, -shift));
            check!(x = 0.0..1.0, shift = [1, 2]);
            rotate(&x, &mut y, shift);
        }
    };
    (quote!(), item)
}

fn composite() -> (TokenStream, TokenStream) {
    let item = quote! {
        fn mix(a: Var, parts: &[Var], #[param] name: String) -> Result<(Var, Var)> {
            vjp!(|first, second| (first * output.1, vec![second; parts.len()]));
            transpose!(each(parts));
            Ok((a, format!("{name}").len() * parts[0]))
        }
    };
    (quote!(crate = renamed, residuals = inputs | output(1)), item)
}

fn pretty((options, item): (TokenStream, TokenStream)) -> String {
    prettyplease::unparse(&syn::parse2(declaration::expand(options, item)).unwrap())
}

#[test]
fn the_expansions_are_as_reviewed() {
    expect_file!["../expansions/lane.txt"].assert_eq(&pretty(lane()));
    expect_file!["../expansions/array.txt"].assert_eq(&pretty(array()));
}

/// Each way to drop, double or replace one token, at any depth.
fn mutations(tokens: &TokenStream) -> Vec<TokenStream> {
    let trees = Vec::from_iter(tokens.clone());
    let mut all = Vec::new();
    for (position, tree) in trees.iter().enumerate() {
        let mut changes = vec![
            quote!(),
            quote!(#tree #tree),
            quote!(_),
            quote!(r#type),
            quote!(__),
            quote!(99),
            quote!(()),
        ];
        if let TokenTree::Group(group) = tree {
            let regroup = |inner| TokenStream::from(TokenTree::from(Group::new(group.delimiter(), inner)));
            changes.extend(mutations(&group.stream()).into_iter().chain([quote!()]).map(regroup));
        }
        let (before, after) = (&trees[..position], &trees[position + 1..]);
        all.extend(changes.into_iter().map(|change| quote!(#(#before)* #change #(#after)*)));
    }
    all
}

#[test]
fn a_damaged_declaration_gives_code_or_an_error_and_never_a_panic() {
    for (options, item) in [lane(), array(), composite()] {
        let with_options = mutations(&options).into_iter().map(|options| (options, item.clone()));
        for (options, item) in
            with_options.chain(mutations(&item).into_iter().map(|item| (options.clone(), item)))
        {
            let code = declaration::expand(options, item.clone()).to_string();
            assert!(code.contains("compile_error") || code.contains("__PRIMULA_RULE"), "{item}");
        }
    }
    for input in mutations(&quote!(#[primitive(crate = a)] pub enum Set { #[role(add)] Add, ops::Mul })) {
        let code = set::expand(input.clone()).to_string();
        assert!(code.contains("compile_error") || code.contains("__PRIMULA_TABLE"), "{input}");
    }
    for input in mutations(&quote!(
        #[tree(crate = a)]
        struct Model<T, const N: usize> {
            w: T,
            layers: [Layer<T>; N],
        }
    )) {
        let code = tree::expand(input.clone()).to_string();
        assert!(code.contains("compile_error") || code.contains("fn __walk"), "{input}");
    }
}
