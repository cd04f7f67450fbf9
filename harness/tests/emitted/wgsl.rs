//! The three forms of WGSL, each in a shader of its caller's.

use bytemuck::{cast_slice, pod_collect_to_vec};
use primula::Interface;
use primula::prelude::*;

use crate::support::GPU;

/// Runs two invocations of these statements, which see `id` and the words `heap`. Gives those words.
fn heap_after(items: &str, statements: &str, heap: &[u32]) -> Vec<u32> {
    let source = format!(
        "@group(0) @binding(0) var<storage, read_write> heap: array<u32>;\n{items}
        @compute @workgroup_size(2) fn main(@builtin(local_invocation_index) id: u32) {{ {statements} }}"
    );
    pod_collect_to_vec(&GPU.dispatch(&source, &[cast_slice(heap).into()], [1, 1]).unwrap()[0])
}

/// Adds `step` to the first `n` of five counts, and gives their sum before and after.
fn counting() -> (Graph, Interface) {
    let graph = trace([Type::u32([5]), Type::u32([]), Type::u32([])], |[counts, n, step]| {
        let changed = for_range(0, n, counts, |at, counts| store(counts, at, load(counts, at) + step));
        (changed, sum(counts), sum(changed))
    });
    let names =
        Interface::new("count").inputs(["counts", "n", "step"]).outputs(["counts", "before", "after"]);
    (graph.unwrap(), names)
}

#[test]
fn a_function_takes_vectors_and_pointers() -> Result<()> {
    let (graph, names) = counting();
    let doubled = trace([Type::u32([3])], |[v]| 2 * v)?.to_wgsl("doubled")?;
    let caller = "
        var counts = array(1u, 2u, 3u, 4u, 5u);
        let sums = count(&counts, 2u + id, 10u);
        let v = doubled(vec3(sums.before, sums.after, counts[2]));
        heap[3u * id] = v.x; heap[3u * id + 1u] = v.y; heap[3u * id + 2u] = v.z;";
    assert_eq!(
        heap_after(&format!("{}{doubled}", graph.to_wgsl(names)?), caller, &[0; 6]),
        [30, 70, 6, 30, 90, 26]
    );
    Ok(())
}

#[test]
fn a_body_keeps_to_its_part_of_the_hosts_array() -> Result<()> {
    let (graph, names) = counting();
    let body = graph.to_wgsl_body(names.buffer_in("counts", "heap", "base"))?;
    // The second invocation runs past the end of its counts, and those stores are dropped.
    let caller = format!(
        "let base = 1u + 6u * id; let n = 2u + 7u * id; let step = 10u; var before: u32; var after: u32;
        {body} heap[13u + id] = 100u * after + before;"
    );
    let heap = heap_after("", &caller, &[7, 1, 2, 3, 4, 5, 7, 0, 0, 0, 0, 1, 7, 0, 0]);
    assert_eq!(heap, [7, 11, 12, 3, 4, 5, 7, 10, 10, 10, 10, 11, 7, 3515, 5101]);
    Ok(())
}

#[test]
fn a_function_reads_the_hosts_array_and_reports_a_bad_index() -> Result<()> {
    let graph = trace([Type::u32([3]), Type::u32([])], |[table, at]| take(table, at, 0))?;
    let names = Interface::new("look_up").inputs(["table", "at"]).outputs(["found"]);
    let function = graph.to_wgsl(names.buffer_in("table", "heap", 2).fallible(true))?;
    let caller = "let result = look_up(2u + id); heap[id] = select(99u, result.found, result.is_valid);";
    assert_eq!(heap_after(&function, caller, &[0, 0, 5, 6, 7, 8]), [7, 99, 5, 6, 7, 8]);
    Ok(())
}

#[test]
fn a_kernel_maps_over_two_dimensions_of_workgroups_and_shares_a_buffer() -> Result<()> {
    let graph = trace([Type::f32([2, 3]), Type::f32([3]), Type::bool([])], |[w, x, is_kept]| {
        let y = matmul(w, x);
        (select(is_kept, y, -y), !is_kept)
    })?;
    let kernel = graph.to_wgsl_kernel(Interface::new("layer").inputs(["w", "x", "is_kept"]).buffer("w"))?;
    // 200 values fill three workgroups, and a part of the fourth.
    let xs = Vec::from_iter((0..600).map(|at| at as f32));
    let flags = Vec::from_iter((0..200).map(|at| u32::from(at % 3 == 0)));
    let w = [1.0_f32, 0.0, 2.0, 0.0, -1.0, 0.0];
    let buffers = [cast_slice(&w), cast_slice(&xs), cast_slice(&flags), &[0; 1600], &[0; 800]].map(Vec::from);
    let results = GPU.dispatch(&kernel, &buffers, [2, 2]).unwrap();

    let signed =
        |(x, &flag): (&[f32], &u32)| [x[0] + 2.0 * x[2], -x[1]].map(|y| if flag == 1 { y } else { -y });
    assert_eq!(
        pod_collect_to_vec::<_, f32>(&results[3]),
        Vec::from_iter(xs.chunks(3).zip(&flags).flat_map(signed))
    );
    assert_eq!(pod_collect_to_vec::<_, u32>(&results[4]), Vec::from_iter(flags.iter().map(|flag| 1 - flag)));
    Ok(())
}

#[test]
fn temporaries_of_every_type_keep_to_the_workspace() -> Result<()> {
    let graph = trace([Type::u32([]), Type::u32([])], |[n, at]| {
        let counts = cumsum(n * Tensor::from(vec![1_u32; 6]), 0);
        let halves = cumsum(convert(counts, DType::F32) / 2, 0);
        let flags = store(compare(halves, 4, Comparison::Gt), at, false);
        sum(select(flags, convert(halves, DType::U32) + counts, 0))
    })?;
    let function = graph.to_wgsl(Interface::new("f").workspace("work").buffer_in("work", "heap", "base"))?;
    assert!(function.workspace_words() == 18 && !function.contains("array<f32"), "{function}");
    let items = format!("var<private> base: u32;\n{function}");
    let heap = heap_after(&items, "base = 2u + 19u * id; heap[id] = f(2u, 3u + id);", &[7; 40]);
    // The counts are 2, 4, …, 12, and the halves 1, 3, 6, 10, 15, 21.
    assert_eq!([heap[0], heap[1], heap[20], heap[39]], [12 + 25 + 33, 12 + 18 + 33, 7, 7]);
    Ok(())
}

#[test]
fn a_hosts_array_of_another_type_does_not_compile() -> Result<()> {
    let function = trace([Type::i32([])], |[x]| compare(x, 1, Comparison::Lt))?
        .to_wgsl(Interface::new("f").buffer("x0"))?;
    let run = |dtype| {
        let source = format!(
            "@group(0) @binding(0) var<storage, read_write> x0: array<{dtype}>;\n{function}
            @compute @workgroup_size(1) fn main() {{ x0[0] = {dtype}(f()); }}"
        );
        GPU.dispatch(&source, &[cast_slice(&[-1_i32]).into()], [1, 1])
    };
    assert_eq!(run("i32").unwrap()[0], 1_i32.to_ne_bytes());
    assert!(run("u32").unwrap_err().to_string().contains("must be an array of i32"));
    Ok(())
}

#[test]
fn a_loop_reports_its_bound() -> Result<()> {
    let halved = trace([Type::f32([])], |[x]| bounded_while_loop(2, x, |x| x.gt(1), |x| x / 2))?;
    crate::support::assert_fails(halved.to_wgsl("f"), "may reach its bound of 2 steps");
    let function = halved.to_wgsl(Interface::new("f").outputs(["y"]).fallible(true))?;
    let caller = "let result = f(4.0 + f32(id)); heap[id] = select(99u, u32(result.y), result.is_valid);";
    assert_eq!(heap_after(&function, caller, &[0; 2]), [1, 99]);
    Ok(())
}
