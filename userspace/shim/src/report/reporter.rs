//! One round of turning notes into batches.

use std::{
    collections::BTreeMap,
    mem,
    sync::{Arc, atomic::Ordering},
};

use rocprof_bpf_records::shim::{BatchHeader, Completed, Holding, REPEAT_NS, state};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{batch::Batch, flight::Flight};
use crate::{
    notes::{
        self, EVENTS, Event, LOST,
        kernels::{KERNELS, Kernel},
        lock, outlet,
        queue::{LIVE, Queue, Submitted},
        watched,
    },
    runtime,
};

pub struct Reporter {
    batch: Batch,
    ask_state: Option<fn() -> u8>,
    flights: BTreeMap<u32, Flight>,
    /// Swapped with the lists that the hooks fill, so that those keep their capacity.
    fresh: Vec<Submitted>,
    events: Vec<Event>,
    results: Vec<Completed>,
    /// The kernels described since a collector began to listen.
    described: FxHashSet<u32>,
    used_since_repeat: FxHashMap<u32, Arc<Kernel>>,
    next_repeat: u64,
}

impl Reporter {
    pub fn new(header: BatchHeader, ask_state: Option<fn() -> u8>) -> Self {
        let (flights, fresh, events, results, described, used_since_repeat) = Default::default();
        let batch = Batch::new(header);
        Self {
            batch,
            ask_state,
            flights,
            fresh,
            events,
            results,
            described,
            used_since_repeat,
            next_repeat: 0,
        }
    }

    /// Says whether there was, or still is, work under way.
    pub fn round(&mut self, shortfall: u8) -> bool {
        let now = notes::now();
        let has_listener = outlet::has_listener();
        if let Some(ask) = self.ask_state.filter(|_| has_listener) {
            self.batch.header.state = ask();
        }
        if !has_listener {
            self.described.clear();
            self.next_repeat = 0;
        } else if now >= self.next_repeat {
            self.repeat_definitions();
            self.next_repeat = now + REPEAT_NS;
        }
        if self.batch.header.state == state::INTERCEPTING {
            self.batch.header.state = shortfall;
        }
        for queue in lock(&LIVE).iter() {
            self.flight(queue);
        }

        // Results are gathered before submissions, and sent after: none can precede its own.
        let mut unfinished = watched::collect(&mut self.results);
        let mut watermark = now;
        let mut flights = mem::take(&mut self.flights);
        for flight in flights.values_mut() {
            watermark = watermark.min(flight.watermark(now));
            self.send_dispatches(flight);
            flight.collect(&mut self.results);
            unfinished += flight.running.len();
        }
        self.flights = flights;
        self.send_events();
        let had_work = !self.results.is_empty();
        self.send_results();

        self.batch.header.watermark = watermark;
        self.batch.header.lost = LOST.swap(0, Ordering::Relaxed);
        if has_listener || !self.batch.is_empty() {
            self.batch.send();
        }
        had_work || unfinished > 0
    }

    fn flight(&mut self, queue: &Arc<Queue>) -> &mut Flight {
        self.flights.entry(queue.id).or_insert_with(|| Flight::new(queue.clone()))
    }

    fn repeat_definitions(&mut self) {
        for agent in &runtime::get().agents {
            self.batch.push(&agent.description);
        }
        let in_use = lock(&notes::memory::TALLY).in_use.clone();
        for (agent, bytes) in in_use {
            self.batch.push(&Holding { agent: agent.into(), bytes });
        }
        for (_, kernel) in self.used_since_repeat.drain() {
            self.batch.push_with_text(&kernel.description, &kernel.name);
        }
    }

    fn send_dispatches(&mut self, flight: &mut Flight) {
        mem::swap(&mut self.fresh, &mut lock(&flight.queue.shared).fresh);
        let mut kernels = lock(&KERNELS);
        let mut fresh = mem::take(&mut self.fresh);
        for Submitted { mut dispatch, kernel_object, signal } in fresh.drain(..) {
            if let Some(kernel) = kernels.find(kernel_object, dispatch.agent) {
                dispatch.kernel = kernel.description.id;
                self.describe(kernel);
            }
            self.batch.push(&dispatch);
            flight.running.extend(signal.map(|signal| (dispatch.id, signal)));
        }
        self.fresh = fresh;
    }

    fn describe(&mut self, kernel: &Arc<Kernel>) {
        self.used_since_repeat.entry(kernel.description.id).or_insert_with(|| kernel.clone());
        if self.described.insert(kernel.description.id) {
            self.batch.push_with_text(&kernel.description, &kernel.name);
        }
    }

    fn send_events(&mut self) {
        mem::swap(&mut self.events, &mut lock(&EVENTS));
        let mut events = mem::take(&mut self.events);
        for event in events.drain(..) {
            match event {
                Event::Copy(copy) => self.batch.push(&copy),
                Event::Memory(memory) => self.batch.push(&memory),
                Event::Scratch(scratch) => self.batch.push(&scratch),
                Event::Reported(reported, kernel) => {
                    kernel.iter().for_each(|kernel| self.describe(kernel));
                    self.batch.push(&reported);
                }
            }
        }
        self.events = events;
    }

    fn send_results(&mut self) {
        for result in self.results.drain(..) {
            self.batch.push(&result);
        }
    }

    pub fn release(&mut self, queue: &Arc<Queue>) {
        self.flight(queue).is_released = true;
    }

    pub fn destroyed(&mut self, queue: &Queue) {
        if let Some(mut flight) = self.flights.remove(&queue.id) {
            self.send_dispatches(&mut flight);
            flight.destroyed(&mut self.results);
        }
    }

    pub fn say_goodbye(mut self) {
        self.round(state::INTERCEPTING);
        self.repeat_definitions();
        self.batch.header.goodbye = 1;
        self.batch.send();
    }
}
