//! Queues, fences and events. A wait runs the work that it depends on, and no other.

use std::collections::VecDeque;
use std::ops::Range;

use precast_gpu::{Api, Handle, Op, QueueKind};
use precast_level_zero::sys::*;

use crate::devices::{self, Context, Engine, TICKS_A_SECOND, TIMESTAMP_BITS};
use crate::lists::{Command, List, Work};
use crate::memory::Span;
use crate::modules::Kernel;
use crate::state::{Failure, Outcome, State, require, slice};

struct Queue {
    device: Handle,
    group: u32,
    pending: VecDeque<Batch>,
    /// What the commands since the last barrier touch. Those commands may all run at once.
    unordered: Vec<(Span, bool)>,
}

/// One submission.
struct Batch {
    commands: Vec<Command>,
    fence: Handle,
    /// All that it keeps busy.
    objects: Vec<Handle>,
}

#[derive(Default)]
struct Fence {
    is_reached: bool,
}

struct EventPool(ze_event_pool_desc_t);

struct Event {
    index: u32,
    /// When the command that signalled it ran.
    ticks: Option<Range<u64>>,
}

/// Adds commands to those that may run at once, none of which may write what another touches.
fn order(unordered: &mut Vec<(Span, bool)>, commands: &[Command]) -> Outcome {
    for command in commands {
        if let Work::Barrier = command.work {
            unordered.clear();
        }
        let accesses = command.accesses();
        let races = |(span, writes): &(Span, bool)| {
            unordered.iter().any(|(earlier, wrote)| (*writes || *wrote) && span.overlaps(earlier))
        };
        require(!accesses.iter().any(races), "a barrier is missing between two commands that share memory")?;
        unordered.extend(accesses);
    }
    Ok(())
}

impl Engine {
    /// The clock starts a second before it wraps around.
    fn ticks(&self) -> u64 {
        let ticks = (self.started.elapsed().as_secs_f64() * TICKS_A_SECOND as f64) as u64;
        ticks.wrapping_sub(TICKS_A_SECOND) % (1 << TIMESTAMP_BITS)
    }
}

impl State {
    /// Drops all pending work, and spoils every context that there is.
    pub fn lose_devices(&mut self) {
        self.all::<Context>().for_each(|(_, context)| context.is_lost = true);
        self.all::<Queue>().for_each(|(_, queue)| queue.pending.clear());
        self.busy.clear();
    }

    /// Runs some queue up to the batch that `is_wanted` picks.
    fn run_until(&mut self, is_wanted: impl Fn(&Batch) -> bool) -> Outcome {
        let find = |(handle, queue): (Handle, &mut Queue)| {
            Some((handle, queue.pending.iter().position(&is_wanted)?))
        };
        let found = self.all::<Queue>().find_map(find);
        let never =
            || Failure::Violation("it waits for something that no submitted work will signal".to_owned());
        let (queue, position) = found.ok_or_else(never)?;
        for _ in 0..=position {
            let batch = self.get::<Queue>(queue)?.pending.pop_front().ok_or_else(never)?;
            let outcome = batch.commands.iter().try_for_each(|command| self.run(command));
            for object in &batch.objects {
                self.busy.entry(*object).and_modify(|users| *users -= 1);
            }
            self.busy.retain(|_, users| *users > 0);
            if batch.fence != Handle::NULL {
                self.get::<Fence>(batch.fence)?.is_reached = true;
            }
            outcome?;
        }
        let queue = self.get::<Queue>(queue)?;
        if queue.pending.is_empty() {
            queue.unordered.clear();
        }
        Ok(())
    }

    fn await_event(&mut self, event: Handle) -> Outcome {
        if self.get::<Event>(event)?.ticks.is_some() {
            return Ok(());
        }
        self.run_until(|batch| batch.commands.iter().any(|command| command.signal == Some(event)))
    }

    fn run(&mut self, command: &Command) -> Outcome {
        command.waits.iter().try_for_each(|&event| self.await_event(event))?;
        let start = self.engine()?.ticks();
        // SAFETY: each range was checked when it was appended, and its allocation is busy.
        unsafe {
            match &command.work {
                Work::Launch { kernel, arguments, grid, workgroup, .. } => {
                    let kernel = self.get::<Kernel>(*kernel)?.real.clone();
                    let launch = Op::Launch {
                        kernel,
                        arguments: arguments.clone(),
                        grid: *grid,
                        workgroup: *workgroup,
                    };
                    let Engine { cl, queue, .. } = self.engine()?;
                    let list = cl.record(QueueKind::Compute, vec![launch]);
                    let ran = list.and_then(|list| cl.wait(&cl.submit(queue, &[], &[&list])?, None));
                    ran.map_err(|error| Failure::Violation(format!("a kernel did not run: {error}")))?;
                }
                Work::Copy { from, to } => {
                    self.bytes_of(from)?.copy_to_nonoverlapping(self.bytes_of(to)?, to.bytes)
                }
                Work::Fill { to, value } => self.bytes_of(to)?.write_bytes(*value, to.bytes),
                Work::Barrier | Work::Nothing => {}
            }
        }
        let (Some(event), end) = (command.signal, self.engine()?.ticks()) else { return Ok(()) };
        require(self.get::<Event>(event)?.ticks.replace(start..end).is_none(), "an event has not been reset")
    }

    pub fn zeCommandQueueCreate(
        &mut self,
        context: Handle,
        device: Handle,
        desc: &ze_command_queue_desc_t,
        out: &mut Handle,
    ) -> Outcome {
        self.device_in(context, device)?.computes_in(desc.ordinal)?;
        let queue = Queue { device, group: desc.ordinal, pending: VecDeque::new(), unordered: Vec::new() };
        *out = self.create(context, queue);
        Ok(())
    }

    pub fn zeCommandQueueExecuteCommandLists(
        &mut self,
        queue: Handle,
        count: u32,
        lists: *const Handle,
        fence: Handle,
    ) -> Outcome {
        let &mut Queue { device, group, .. } = self.get(queue)?;
        self.zeContextGetStatus(self.parent(queue))?;
        if !devices::device(device)?.computes_in(group)? {
            self.control.intercept("the copy engine")?;
        }
        let (mut commands, mut objects) = (Vec::new(), vec![queue]);
        for &handle in slice(lists, count as usize) {
            require(
                !self.busy.contains_key(&handle) && !objects.contains(&handle),
                "a list is already running",
            )?;
            let list = self.get::<List>(handle)?;
            require(list.is_closed, "a list is not closed")?;
            require((list.device, list.group) == (device, group), "a list is for other queues")?;
            commands.extend_from_slice(&list.commands);
            objects.push(handle);
        }
        if fence != Handle::NULL {
            self.require_idle(fence)?;
            require(self.parent(fence) == queue, "the fence is another queue's")?;
            require(!self.get::<Fence>(fence)?.is_reached, "the fence has not been reset")?;
            objects.push(fence);
        }
        objects.extend(commands.iter().flat_map(Command::objects));
        require(
            objects.iter().all(|&object| self.parent(object) != Handle::NULL),
            "use after free in a list",
        )?;
        order(&mut self.get::<Queue>(queue)?.unordered, &commands)?;
        objects.iter().for_each(|&object| *self.busy.entry(object).or_default() += 1);
        self.get::<Queue>(queue)?.pending.push_back(Batch { commands, fence, objects });
        Ok(())
    }

    pub fn zeCommandQueueDestroy(&mut self, queue: Handle) -> Outcome {
        self.destroy::<Queue>(queue)
    }

    pub fn zeFenceCreate(&mut self, queue: Handle, _: &ze_fence_desc_t, out: &mut Handle) -> Outcome {
        self.get::<Queue>(queue)?;
        *out = self.create(queue, Fence::default());
        Ok(())
    }

    /// With a time-out of 0 this only asks, and so starts no work.
    pub fn zeFenceHostSynchronize(&mut self, fence: Handle, timeout: u64) -> Outcome {
        if self.get::<Fence>(fence)?.is_reached {
            return Ok(());
        }
        self.zeContextGetStatus(self.parent(self.parent(fence)))?;
        if timeout == 0 || self.control.is_stalled {
            return Err(Failure::Result(ZE_RESULT_NOT_READY));
        }
        self.run_until(|batch| batch.fence == fence)
    }

    pub fn zeFenceReset(&mut self, fence: Handle) -> Outcome {
        self.require_idle(fence)?;
        self.get::<Fence>(fence).map(|fence| fence.is_reached = false)
    }

    pub fn zeFenceDestroy(&mut self, fence: Handle) -> Outcome {
        self.destroy::<Fence>(fence)
    }

    pub fn zeEventPoolCreate(
        &mut self,
        context: Handle,
        desc: &ze_event_pool_desc_t,
        _count: u32,
        _devices: *const Handle,
        out: &mut Handle,
    ) -> Outcome {
        self.zeContextGetStatus(context)?;
        *out = self.create(context, EventPool(*desc));
        Ok(())
    }

    pub fn zeEventPoolDestroy(&mut self, pool: Handle) -> Outcome {
        self.destroy::<EventPool>(pool)
    }

    pub fn zeEventCreate(&mut self, pool: Handle, desc: &ze_event_desc_t, out: &mut Handle) -> Outcome {
        require(desc.index < self.get::<EventPool>(pool)?.0.count, "the pool is too small")?;
        let alike: Vec<_> = self
            .all::<Event>()
            .filter(|(_, event)| event.index == desc.index)
            .map(|(handle, _)| handle)
            .collect();
        require(
            alike.into_iter().all(|event| self.parent(event) != pool),
            "that place in the pool is taken",
        )?;
        *out = self.create(pool, Event { index: desc.index, ticks: None });
        Ok(())
    }

    pub fn zeEventQueryKernelTimestamp(
        &mut self,
        event: Handle,
        out: &mut ze_kernel_timestamp_result_t,
    ) -> Outcome {
        let flags = self.get::<EventPool>(self.parent(event))?.0.flags;
        require(flags & ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP != 0, "the event's pool keeps no timestamps")?;
        let ticks = self.get::<Event>(event)?.ticks.clone().ok_or(Failure::Result(ZE_RESULT_NOT_READY))?;
        let data = ze_kernel_timestamp_data_t { kernelStart: ticks.start, kernelEnd: ticks.end };
        *out = ze_kernel_timestamp_result_t { global: data, context: data };
        Ok(())
    }

    pub fn zeEventHostReset(&mut self, event: Handle) -> Outcome {
        self.require_idle(event)?;
        self.get::<Event>(event).map(|event| event.ticks = None)
    }

    pub fn zeEventDestroy(&mut self, event: Handle) -> Outcome {
        self.destroy::<Event>(event)
    }
}
