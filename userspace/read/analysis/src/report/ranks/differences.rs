//! What a late rank does that its peer does not.

use std::{cmp::Reverse, collections::BTreeMap};

use rocprof_bpf_roofline::WorkKind;
use rocprof_bpf_view::idle::Cause;
use serde::Serialize;

use super::conduct::{Conduct, OnHost};

/// A difference is named if it explains this share of the rank's lateness.
const MIN_SHARE: f64 = 0.15;
/// Two clocks, or the FLOPs of two ranks' operators, differ if one is so many times the other.
const MIN_RATIO: f64 = 1.03;
/// The causes for which a thread is on a core.
const RUNNING: [Cause; 3] = [Cause::Computing, Cause::GarbageCollection, Cause::RocmCall];

#[derive(Debug, Serialize)]
pub struct Difference {
    /// One of the causes of idle time, or `clock`, `slower_kernels`, `neighbour`, `more_work`,
    /// `slow_link` or `host`.
    pub cause: &'static str,
    /// In the time in which the ranks were compared.
    pub cost_ns: u64,
    /// It can follow "because".
    pub words: String,
}

struct Comparison<'a> {
    own: &'a Conduct,
    peer: &'a Conduct,
    length: f64,
    found: Vec<Difference>,
}

fn kernels_in_words(kind: WorkKind) -> String {
    match kind {
        WorkKind::Gemm => "GEMMs".into(),
        WorkKind::Other | WorkKind::Layout | WorkKind::Collective => "kernels".into(),
        WorkKind::Attention
        | WorkKind::Convolution
        | WorkKind::Normalization
        | WorkKind::Elementwise
        | WorkKind::Reduction => {
            format!("{} kernels", kind.words())
        }
    }
}

impl Comparison<'_> {
    /// The two may have been traced for different times.
    fn excess(&self, own: u64, peers: u64) -> f64 {
        let share = |time: u64, of: &Conduct| time as f64 / of.length_ns.max(1) as f64;
        (share(own, self.own) - share(peers, self.peer)) * self.length
    }

    fn add(&mut self, cause: &'static str, cost: f64, words: String) {
        match self.found.iter_mut().find(|known| known.cause == cause) {
            Some(known) => known.cost_ns = known.cost_ns.saturating_add(cost as u64),
            None => self.found.push(Difference { cause, cost_ns: cost as u64, words }),
        }
    }

    /// For each kind of the kernels that both run: the rank's time in them, and that at its peer's speed.
    fn common_kernels(&self) -> BTreeMap<WorkKind, [f64; 2]> {
        let mut by_kind = BTreeMap::<_, [f64; 2]>::new();
        for (key, own) in &self.own.kernels {
            if let Some(peers) = self.peer.kernels.get(key) {
                let sums = by_kind.entry(own.kind).or_default();
                sums[0] += own.count as f64 * own.median_ns as f64;
                sums[1] += own.count as f64 * peers.median_ns as f64;
            }
        }
        by_kind
    }

    fn add_neighbour(&mut self, cost: f64) {
        if let Some(neighbours) = &self.own.neighbours {
            self.add("neighbour", cost, format!("it shares its GPU with {neighbours}"));
        }
    }

    fn add_slower_kernels(&mut self, cost: f64, kind: WorkKind, ratio: f64) {
        let slower =
            format!("its {} run {:.0}% slower", kernels_in_words(kind), (ratio - 1.0) * 100.0);
        let fallen =
            self.own.hertz.zip(self.peer.hertz).filter(|(own, peers)| own * MIN_RATIO < *peers);
        if let Some((own, peers)) = fallen {
            let [own, peers] = [own, peers].map(|hertz| hertz / 1e6);
            self.add(
                "clock",
                cost,
                format!(
                    "{slower} while its clock is throttled to {own:.0} MHz, against {peers:.0} MHz"
                ),
            );
        } else if self.own.was_throttled && !self.peer.was_throttled {
            self.add("clock", cost, format!("{slower} while the driver throttles its GPU"));
        } else if self.own.neighbours.is_some() {
            self.add_neighbour(cost);
        } else {
            self.add("slower_kernels", cost, format!("{slower} than the same kernels of its peer"));
        }
    }

    fn add_kernels(&mut self) {
        let Self { own, peer, .. } = *self;
        let excess = self.excess(own.computing_ns, peer.computing_ns).max(0.0);
        let by_kind = self.common_kernels();
        let all: f64 =
            own.kernels.values().map(|runs| runs.count as f64 * runs.median_ns as f64).sum();
        let lost: f64 = by_kind.values().map(|[own, at_peers_speed]| own - at_peers_speed).sum();
        // A kernel can do more with the same grid, as a GEMM does when only its inner size grows.
        let is_larger = own
            .flops_per_call
            .zip(peer.flops_per_call)
            .is_some_and(|(own, peers)| own > peers * MIN_RATIO);
        let slower = if is_larger {
            0.0
        } else {
            (self.excess(own.computing_ns, 0) * lost / all.max(1.0)).clamp(0.0, excess)
        };
        let worst = by_kind
            .iter()
            .max_by(|(_, one), (_, other)| (one[0] - one[1]).total_cmp(&(other[0] - other[1])));
        if let Some((kind, [own, at_peers_speed])) = worst {
            self.add_slower_kernels(slower, *kind, own / at_peers_speed.max(1.0));
        }
        let more = (excess - slower) / -self.excess(0, peer.computing_ns).min(-1.0) * 100.0;
        self.add(
            "more_work",
            excess - slower,
            format!("it runs more or larger kernels, which take {more:.0}% longer in all"),
        );
    }

    /// How much longer than its peer it spent in a function, for one cause.
    fn growth_in(&self, function: &str, cause: Cause) -> f64 {
        let time = |conduct: &Conduct| {
            let of_cause = conduct.on_host.iter().filter(|it| it.cause == cause);
            let places = of_cause.flat_map(|it| &it.places);
            places.filter(|(frame, _)| frame.function == function).map(|(_, time)| time).sum()
        };
        self.excess(time(self.own), time(self.peer))
    }

    fn growth_of(&self, cause: Cause) -> f64 {
        self.excess(self.own.time_on_host(cause), self.peer.time_on_host(cause)).max(0.0)
    }

    /// On a crowded host, a thread waits for a core in proportion to how long it runs. So code that
    /// runs for longer than at the peer is to blame for its share of that waiting.
    fn waits_for_core_behind(&self, cause: Cause) -> f64 {
        let running: u64 = RUNNING.map(|cause| self.own.time_on_host(cause)).iter().sum();
        let share = self.growth_of(cause) / self.excess(running, 0).max(1.0);
        self.growth_of(Cause::Core) * share
    }

    fn on_host_in_words(&self, own: &OnHost) -> String {
        let place = own
            .places
            .iter()
            .max_by_key(|(frame, _)| self.growth_in(&frame.function, own.cause) as i64)
            .map(|(frame, _)| format!(", in {}", frame.brief()));
        let doing = match (own.cause, &own.other) {
            (Cause::Loader, _) => "waiting for a loader".into(),
            (Cause::Core, Some(other)) => {
                return format!("its host is waiting for a core, which {other} has");
            }
            (cause, _) => cause.words().to_owned(),
        };
        format!("its host is {doing}{}", place.unwrap_or_default())
    }

    /// Its GPU idles for longer. The causes share that time out, and what they leave is not explained.
    fn add_host(&mut self) {
        let Self { own, peer, .. } = *self;
        let excess = self.excess(own.idle_ns, peer.idle_ns).max(0.0);
        let is_a_reason = |it: &&OnHost| {
            !matches!(it.cause, Cause::Peer | Cause::Evicted | Cause::Unknown | Cause::Launched)
        };
        let causes = Vec::from_iter(own.on_host.iter().filter(is_a_reason).map(|own| {
            let moved = if own.cause == Cause::Core {
                -RUNNING.map(|it| self.waits_for_core_behind(it)).iter().sum::<f64>()
            } else if RUNNING.contains(&own.cause) {
                self.waits_for_core_behind(own.cause)
            } else {
                0.0
            };
            (own.cause, self.growth_of(own.cause) + moved, self.on_host_in_words(own))
        }));
        let explained: f64 = causes.iter().map(|(_, growth, _)| growth).sum();
        for (cause, growth, words) in causes {
            self.add(cause.name(), growth * (excess / explained.max(1.0)).min(1.0), words);
        }
        self.add(
            "host",
            excess - explained,
            "its GPU waits for its host, whose code a trace with --cpu names".into(),
        );
    }
}

/// Each rank comes with its time in transfers, in the `length` for which they were compared.
pub fn between(
    (own, own_transfer): (&Conduct, u64),
    (peer, peers_transfer): (&Conduct, u64),
    length: u64,
    late_ns: u64,
) -> Vec<Difference> {
    let mut comparison = Comparison { own, peer, length: length as f64, found: Vec::new() };
    comparison.add_kernels();
    comparison.add_host();
    let evicted = comparison.excess(own.evicted_ns, peer.evicted_ns);
    comparison.add(
        Cause::Evicted.name(),
        evicted,
        "the driver takes its queues off the GPU".into(),
    );
    comparison.add_neighbour(comparison.excess(own.behind_neighbour_ns, peer.behind_neighbour_ns));
    let ratio = own_transfer as f64 / peers_transfer.max(1) as f64;
    let words = format!("its transfers take {ratio:.1} times as long, as over a slow link");
    comparison.add("slow_link", own_transfer.saturating_sub(peers_transfer) as f64, words);
    let mut found = comparison.found;
    found.retain(|difference| difference.cost_ns as f64 > MIN_SHARE * late_ns as f64);
    found.sort_by_key(|difference| Reverse(difference.cost_ns));
    found
}
