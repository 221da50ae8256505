//! One GPU's packets for counting, and reading the counts.

use std::{
    collections::BTreeMap,
    ffi::{CString, c_void},
};

use hsa_sys::{
    aqlprofile::{
        AgentInfo, BlockQuery, Event, Functions, Handle, INFO_BLOCK_COUNTERS, INFO_BLOCK_ID,
        Profile,
    },
    types::{Agent, Packet, SUCCESS, Status},
};
use rocprof_bpf_records::order::{Counter, Shape, what};

use super::{
    findings,
    library::{self, check},
};

pub struct Counters {
    functions: &'static Functions,
    handle: Handle,
    pub start: Packet,
    /// Read, then stop.
    pub end: [Packet; 2],
    /// Of each counter's first instance.
    events: Vec<Event>,
}

struct Block {
    id: u32,
    instances: u32,
    room: u32,
}

fn block(
    functions: &Functions,
    agent: Handle,
    counter: &Counter,
    target: &str,
) -> Result<Block, String> {
    let lacks = format!("{target} cannot count {}", counter.name);
    let name = CString::new(counter.block.as_str()).map_err(|_| &lacks)?;
    let mut query = BlockQuery { name: name.as_ptr(), id: 0, instances: 0 };
    let mut room = 0u32;
    let mut is_valid = false;
    // SAFETY: each attribute gets a place of its own type, and all pointers outlive the calls.
    unsafe {
        let none = Profile { agent, items: std::ptr::null(), count: 0 };
        check((functions.get_pmc_info)(&none, INFO_BLOCK_ID, (&raw mut query).cast()), &lacks)?;
        let event =
            Event { instance: 0, id: counter.event, flags: counter.accumulation, block: query.id };
        check((functions.validate_pmc_event)(agent, &event, &mut is_valid), &lacks)?;
        is_valid.then_some(()).ok_or(&lacks)?;
        let only = Profile { agent, items: &raw const event, count: 1 };
        check(
            (functions.get_pmc_info)(&only, INFO_BLOCK_COUNTERS, (&raw mut room).cast()),
            &lacks,
        )?;
    }
    Ok(Block { id: query.id, instances: query.instances.max(1), room })
}

unsafe extern "C" fn collect(event: Event, _: u64, value: u64, list: *mut c_void) -> Status {
    // SAFETY: `send` passes such a list.
    unsafe { (*list.cast::<Vec<(Event, u64)>>()).push((event, value)) };
    SUCCESS
}

impl Counters {
    pub fn set_up(
        gpu: Agent,
        target: &str,
        shape: Shape,
        wanted: &[Counter],
    ) -> Result<Self, String> {
        let functions = library::load()?;
        let name = CString::new(target).unwrap_or_default();
        let Shape { dies, engines, compute_units, arrays_per_engine, .. } = shape;
        let info =
            AgentInfo { target: name.as_ptr(), dies, engines, compute_units, arrays_per_engine };
        let mut agent = Handle::default();
        // SAFETY: both pointers outlive the call.
        let status = unsafe { (functions.register_agent)(&mut agent, &info) };
        check(status, &format!("aqlprofile does not support {target}: install a newer one"))?;

        let mut events = Vec::new();
        let mut each_instance = Vec::new();
        let mut sharing = BTreeMap::<u32, Vec<&Counter>>::new();
        for counter in wanted {
            let Block { id, instances, room } = block(functions, agent, counter, target)?;
            let sharing = sharing.entry(id).or_default();
            sharing.push(counter);
            // An accumulation takes a register for its sum, and one for what it adds up.
            if sharing.iter().map(|counter| 1 + u32::from(counter.accumulation != 0)).sum::<u32>()
                > room
            {
                let names: Vec<_> = sharing.iter().map(|it| it.name.as_str()).collect();
                let names = names.join(", ");
                let block = &counter.block;
                return Err(format!(
                    "{names} do not fit one pass: {target} has {room} counters in {block}; split them over pmc: lines"
                ));
            }
            let event =
                Event { instance: 0, id: counter.event, flags: counter.accumulation, block: id };
            events.push(event);
            each_instance.extend((0..instances).map(|instance| Event { instance, ..event }));
        }
        let mut handle = Handle::default();
        let mut packets = [Packet::default(); 3];
        let profile =
            Profile { agent, items: each_instance.as_ptr(), count: each_instance.len() as u32 };
        // SAFETY: aqlprofile copies the events, and the callbacks' data is no pointer.
        let status = unsafe {
            (functions.pmc_create_packets)(
                &mut handle,
                &mut packets,
                profile,
                library::allocate,
                library::free,
                library::copy,
                gpu.0 as _,
            )
        };
        check(status, "aqlprofile cannot count these together")?;
        let [start, stop, read] = packets.map(library::completed);
        Ok(Self { functions, handle, start, end: [read, stop], events })
    }

    /// The GPU has run the packets at the end, and will run no start before this returns.
    pub fn send(&self, dispatch: u64, shape: Shape) -> Result<(), String> {
        let mut found = Vec::<(Event, u64)>::new();
        // SAFETY: the handle is live, and `collect` gets its list.
        let status = unsafe {
            (self.functions.pmc_iterate_data)(self.handle, collect, (&raw mut found).cast())
        };
        check(status, "its counters cannot be read")?;
        for (index, event) in (0..).zip(&self.events) {
            let own = found.iter().filter(|(it, _)| Event { instance: 0, ..*it } == *event);
            findings::send(
                what::COUNTER,
                dispatch,
                index,
                &own.flat_map(|it| it.1.to_le_bytes()).collect::<Vec<_>>(),
            );
        }
        findings::send(what::COUNTERS_END, dispatch, 0, bytemuck::bytes_of(&shape));
        Ok(())
    }
}

impl Drop for Counters {
    fn drop(&mut self) {
        // SAFETY: no queue holds its packets any more.
        unsafe { (self.functions.pmc_delete_packets)(self.handle) };
    }
}
