//! A client, which owns a plugin's devices.

use std::path::Path;
use std::sync::Arc;

use primula_ir::prelude::*;

use crate::abi::{self, Handle, List, NamedInteger, Versioned};
use crate::plugin::Plugin;

/// XLA's CPU plugin starts threads for each device.
const MOST_CPU_DEVICES: usize = 256;

/// A connection to some devices of a plugin.
pub struct Client {
    pub(crate) plugin: Plugin,
    pub(crate) handle: Handle,
    pub(crate) devices: Vec<Handle>,
    platform: String,
}

impl Client {
    /// Connects to the first `devices` devices of the plugin at a path. A CPU poses as that many.
    pub fn new(path: &Path, devices: usize) -> Result<Arc<Self>> {
        ensure!(devices > 0, "a client needs at least one device");
        let plugin = Plugin::load(path)?;
        let mut client = Self::create(plugin, &[])?;
        if client.devices.len() < devices && client.platform == "cpu" {
            ensure!(devices <= MOST_CPU_DEVICES, ErrorKind::TooLarge => "a CPU poses as at most {MOST_CPU_DEVICES} devices, not {devices}");
            client = Self::create(plugin, &[NamedInteger::new("cpu_device_count", devices as i64)])?;
        }
        let (platform, found) = (&client.platform, count(client.devices.len(), "device"));
        ensure!(client.devices.len() >= devices, ErrorKind::Xla => "the platform `{platform}` has {found}, not {devices}");
        client.devices.truncate(devices);
        Ok(Arc::new(client))
    }

    fn create(plugin: Plugin, options: &[Versioned<NamedInteger>]) -> Result<Self> {
        // SAFETY: the options outlive the call. The name and the list belong to the new client, and are copied while it lives.
        unsafe {
            let created = plugin.call(abi::ClientCreate { options: List::of(options), ..Default::default() });
            let handle = created.map_err(|error| error.within("the PJRT plugin cannot start"))?.client;
            let mut client = Self { plugin, handle, devices: Vec::new(), platform: String::new() };
            let name = plugin.call(abi::ClientPlatform { client: handle, ..Default::default() })?.name;
            client.platform = String::from_utf8_lossy(name.items()).into();
            client.devices = plugin
                .call(abi::ClientDevices { client: handle, ..Default::default() })?
                .devices
                .items()
                .into();
            Ok(client)
        }
    }

    /// The kind of the devices, such as `cpu` or `cuda`.
    pub fn platform(&self) -> &str {
        &self.platform
    }

    /// The number of devices.
    pub fn devices(&self) -> usize {
        self.devices.len()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // SAFETY: every buffer and executable holds the client, so none is left.
        _ = unsafe { self.plugin.call(abi::ClientDestroy { client: self.handle }) };
    }
}
