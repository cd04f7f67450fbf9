//! Validates WGSL with naga and Tint, and runs it through wgpu.

use std::slice::from_ref;

use anyhow::{Context, Result, anyhow};
use primula::Interface;
use primula::prelude::{Graph, Tensor, Type};
use wgpu::naga::valid::{Capabilities, ValidationFlags, Validator};
use wgpu::util::{BufferInitDescriptor, DeviceExt};
use wgpu::{BufferUsages, naga};

use super::{blank, check_types, check_with_tint, from_bytes, to_bytes};

/// A kernel with more loops than this gets a workspace, since a software device takes long to compile it otherwise.
const PLAIN_LOOPS: usize = 6;

/// The first device that the system offers.
pub struct Gpu {
    device: wgpu::Device,
    queue: wgpu::Queue,
}

impl Gpu {
    /// Fails if there is no device.
    pub fn new() -> Result<Self> {
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
        let adapter = pollster::block_on(instance.request_adapter(&Default::default()))
            .context("there is no device for WGSL; `mesa-vulkan-drivers` has one in software")?;
        let wanted = wgpu::DeviceDescriptor { required_limits: adapter.limits(), ..Default::default() };
        let (device, queue) = pollster::block_on(adapter.request_device(&wanted))?;
        Ok(Self { device, queue })
    }

    /// Runs the one compute shader in a source, and gives what its buffers then hold. They are bindings 0, 1, … of
    /// group 0, and an empty one is not bound.
    pub fn dispatch(&self, source: &str, buffers: &[Vec<u8>], [x, y]: [u32; 2]) -> Result<Vec<Vec<u8>>> {
        let module =
            naga::front::wgsl::parse_str(source).map_err(|error| anyhow!(error.emit_to_string(source)))?;
        let validation = Validator::new(ValidationFlags::all(), Capabilities::empty()).validate(&module);
        validation.map_err(|error| anyhow!(error.emit_to_string(source)))?;
        check_with_tint(source)?;

        let (device, scope) = (&self.device, self.device.push_error_scope(wgpu::ErrorFilter::Validation));
        let descriptor =
            wgpu::ShaderModuleDescriptor { label: None, source: wgpu::ShaderSource::Wgsl(source.into()) };
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: None,
            module: &device.create_shader_module(descriptor),
            entry_point: None,
            compilation_options: Default::default(),
            cache: None,
        });
        let usages =
            [BufferUsages::STORAGE | BufferUsages::COPY_SRC, BufferUsages::MAP_READ | BufferUsages::COPY_DST];
        let bound =
            (0..).zip(buffers).filter(|(_, contents)| !contents.is_empty()).map(|(binding, contents)| {
                (
                    binding,
                    usages.map(|usage| {
                        device.create_buffer_init(&BufferInitDescriptor { label: None, contents, usage })
                    }),
                )
            });
        let bound = Vec::from_iter(bound);
        let entries = bound.iter().map(|(binding, [storage, _])| wgpu::BindGroupEntry {
            binding: *binding,
            resource: storage.as_entire_binding(),
        });
        let (layout, entries) = (&pipeline.get_bind_group_layout(0), &Vec::from_iter(entries));
        let group = device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries });

        let mut encoder = device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&pipeline);
        pass.set_bind_group(0, &group, &[]);
        pass.dispatch_workgroups(x, y, 1);
        drop(pass);
        for (_, [storage, readable]) in &bound {
            encoder.copy_buffer_to_buffer(storage, 0, readable, 0, None);
            encoder.map_buffer_on_submit(readable, wgpu::MapMode::Read, .., drop);
        }
        self.queue.submit([encoder.finish()]);
        if let Some(error) = pollster::block_on(scope.pop()) {
            return Err(anyhow!("{error}"));
        }
        device.poll(wgpu::PollType::wait_indefinitely())?;

        let mut results = vec![Vec::new(); buffers.len()];
        for (binding, [_, readable]) in bound {
            results[binding as usize] = readable.get_mapped_range(..)?.to_vec();
        }
        Ok(results)
    }

    /// Runs a graph's kernel on one set of inputs.
    pub fn run(&self, graph: &Graph, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        Ok(self.map(graph, from_ref(&inputs))?.remove(0))
    }

    /// Runs a graph's kernel once, with an invocation for each set of inputs.
    pub fn map(&self, graph: &Graph, sets: &[&[&Tensor]]) -> Result<Vec<Vec<Tensor>>> {
        let interface = Interface::new("main").fallible(true);
        let plain = graph.to_wgsl_kernel(&interface)?;
        let is_large = plain.matches("for (").count() > PLAIN_LOOPS;
        let source = if is_large { graph.to_wgsl_kernel(interface.workspace("work"))? } else { plain };
        let (inputs, mut outputs) = (graph.input_types(), graph.output_types());
        outputs.push(Type::bool([]));
        let mut buffers = vec![Vec::new(); inputs.len() + outputs.len()];
        for set in sets {
            check_types(set, &inputs)?;
            let contents = set.iter().map(|input| to_bytes(input)).chain(outputs.iter().map(blank));
            buffers
                .iter_mut()
                .zip(contents)
                .try_for_each(|(buffer, bytes)| bytes.map(|bytes| buffer.extend(bytes)))?;
        }
        buffers.push(vec![0; 4 * source.workspace_words() * sets.len()]);
        let results = self.dispatch(&source, &buffers, [u32::try_from(sets.len().div_ceil(64))?, 1])?;
        let each = (0..sets.len()).map(|set| {
            let own = |(ty, all): (&Type, &Vec<u8>)| {
                from_bytes(ty, &all[set * all.len() / sets.len()..][..all.len() / sets.len()])
            };
            let mut tensors =
                outputs.iter().zip(&results[inputs.len()..]).map(own).collect::<Result<Vec<_>>>()?;
            let is_valid: bool = tensors.remove(outputs.len() - 1).item()?;
            if is_valid {
                Ok(tensors)
            } else {
                Err(primula::Error::new("an index is out of range, or a loop has reached its bound").into())
            }
        });
        each.collect()
    }
}
