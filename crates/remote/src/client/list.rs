//! Command lists, which go to the server when they are first submitted and are then replayed by name.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use precast_device::{Command, CommandList, DeviceError, Kernel, RecordedList, Result};

use super::connection::{Connection, Handle};
use crate::frame::extension;
use crate::message::{self, Id, Request};

/// The remote form of a [`Kernel`].
pub struct EntryPoint {
    pub module: Arc<Handle>,
    pub position: usize,
}

#[derive(Clone)]
pub struct RemoteList {
    connection: Arc<Connection>,
    commands: RecordedList,
    /// The server's copy of these very commands.
    sent: Arc<OnceLock<Handle>>,
}

impl RemoteList {
    pub fn new(connection: Arc<Connection>) -> Self {
        Self { connection, commands: RecordedList::default(), sent: Arc::default() }
    }

    /// The server's name for a list of `connection`, or none if the list is empty.
    pub fn name_on_server(list: &dyn CommandList, connection: &Arc<Connection>) -> Result<Option<Id>> {
        let list = (list as &dyn Any)
            .downcast_ref::<Self>()
            .filter(|list| Arc::ptr_eq(&list.connection, connection));
        let list = list.ok_or_else(|| DeviceError::foreign("command list"))?;
        Ok((list.commands.iter().len() > 0).then(|| list.sent.get_or_init(|| list.send()).id))
    }

    fn send(&self) -> Handle {
        let list = self.connection.new_id();
        for command in self.commands.iter() {
            let payload = match command {
                Command::Launch(launch) => extension(&launch.workgroup),
                _ => Vec::new(),
            };
            self.connection.send(&Request::Record { list, command: self.encode(command) }, &payload);
        }
        self.connection.hold(list)
    }

    fn encode(&self, command: Command<'_>) -> message::Command {
        match command {
            Command::Launch(launch) => {
                let kernel = self.own(launch.kernel).expect("it was checked when it was pushed");
                message::Command::Launch {
                    module: kernel.module.id,
                    entry_point: kernel.position,
                    bindings: launch.bindings.iter().map(|&binding| binding.into()).collect(),
                    scalars: launch.scalars.to_vec(),
                    grid: launch.grid,
                    scratch_bytes: launch.scratch_bytes,
                    site: launch.site,
                }
            }
            Command::Copy { from, to, bytes } => {
                message::Command::Copy { from: from.into(), to: to.into(), bytes }
            }
            Command::Fill { to, bytes, value } => message::Command::Fill { to: to.into(), bytes, value },
        }
    }

    fn own<'a>(&self, kernel: &'a Kernel) -> Option<&'a EntryPoint> {
        kernel
            .downcast_ref::<EntryPoint>()
            .filter(|kernel| Arc::ptr_eq(&kernel.module.connection, &self.connection))
    }

    fn forget_sent(&mut self) {
        match Arc::get_mut(&mut self.sent) {
            Some(sent) => drop(sent.take()),
            None => self.sent = Arc::default(),
        }
    }
}

impl CommandList for RemoteList {
    fn clear(&mut self) {
        self.forget_sent();
        self.commands.clear();
    }

    fn push(&mut self, command: Command<'_>) -> Result<()> {
        if let Command::Launch(launch) = command {
            self.own(launch.kernel).ok_or_else(|| DeviceError::foreign("kernel"))?;
        }
        self.forget_sent();
        self.commands.push(command)
    }
}
