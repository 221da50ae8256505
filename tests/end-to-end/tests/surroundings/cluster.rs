//! A ClickHouse cluster of two shards with two replicas each, and its ZooKeeper.

use std::{fs, net::TcpStream};

use end_to_end::{
    Agent, Rocm, Running, Stage,
    servers::{self, ClickHouse},
};

const CALLS: &str = "WHERE name = 'hipSetDevice'";

struct Cluster {
    _keeper: Running,
    keeper_port: u16,
    /// Of HTTP, of queries between servers, and of replication.
    ports: [[u16; 3]; 4],
}

impl Cluster {
    fn new(stage: &Stage) -> Self {
        let keeper_port = servers::free_port();
        let config = format!(
            "dataDir=keeper\nclientPortAddress=127.0.0.1\nclientPort={keeper_port}\n\
             admin.enableServer=false\ntickTime=500\n"
        );
        fs::write(stage.path("keeper.cfg"), config).unwrap();
        let main = "org.apache.zookeeper.server.ZooKeeperServerMain";
        let words = ["-cp", "/usr/share/java/zookeeper.jar", main, "keeper.cfg"];
        let mut keeper = Running::start(stage.command("java").args(words));
        keeper.wait_until("ZooKeeper", |_| TcpStream::connect(("127.0.0.1", keeper_port)).is_ok());
        let ports = [(); 4].map(|()| [(); 3].map(|()| servers::free_port()));
        Self { _keeper: keeper, keeper_port, ports }
    }

    fn start(&self, stage: &Stage, index: usize) -> ClickHouse {
        let at = |port| format!("<host>127.0.0.1</host><port>{port}</port>");
        let shard = |pair: &[[u16; 3]]| {
            let [first, second] = [0, 1].map(|it| at(pair[it][1]));
            format!(
                "<shard><internal_replication>true</internal_replication>\
                 <replica>{first}</replica><replica>{second}</replica></shard>"
            )
        };
        let ([http, own, replication], shards) =
            (self.ports[index], String::from_iter(self.ports.chunks(2).map(shard)));
        let more = format!(
            "<tcp_port>{own}</tcp_port><interserver_http_port>{replication}</interserver_http_port>\
             <interserver_http_host>127.0.0.1</interserver_http_host>\
             <remote_servers><gpus>{shards}</gpus></remote_servers>\
             <zookeeper><node>{}</node></zookeeper><distributed_ddl><path>/ddl</path></distributed_ddl>\
             <macros><shard>{}</shard><replica>{index}</replica></macros>",
            at(self.keeper_port),
            index / 2
        );
        ClickHouse::start_as(stage, &format!("server{index}"), http, &more)
    }
}

fn start_agent(stage: &Stage, server: &ClickHouse, host: &str, comm: &str) -> Agent {
    let flags = format!("trace_flags = ['--comm', '{comm}', '--max-overhead', 'off']");
    let outlet = format!("url = '{}'\ninterval = '1s'\ncluster = 'gpus'", server.url);
    Agent::start(stage, host, &format!("{flags}\n[clickhouse]\n{outlet}"))
}

#[test]
fn hosts_spread_over_the_shards_and_any_server_answers_for_all() {
    let mut stage = Stage::new(Rocm::main());
    let mut ranks = stage.start_ranks([1, 1, 8, 1].map(|slowdown| ("20", slowdown)));
    let cluster = Cluster::new(&stage);
    let servers = [0, 1, 2, 3].map(|it| cluster.start(&stage, it));
    // All four find the tables missing, each at a server of its own.
    let mut agents = [0, 1, 2, 3]
        .map(|it| start_agent(&stage, &servers[it], &format!("node{it}"), &format!("rank{it}")));
    for agent in &mut agents {
        agent.wait_for("processes{workload=\"77\",coverage=\"gpu", |it| it == 1.0);
    }
    ranks.iter_mut().for_each(Running::resume);
    ranks.into_iter().for_each(|it| drop(it.finish().succeeded()));
    servers[0].wait_for("SELECT uniqExact(host) FROM rocprof.events WHERE kind = 'exit'", "4");
    agents.into_iter().for_each(|it| drop(it.stop()));

    let own = "SELECT count() FROM rocprof.events_local WHERE kind = 'kernel'";
    let in_each = servers::eventually(|| {
        let counts =
            servers.each_ref().map(|it| it.try_query(own).unwrap().parse::<u32>().unwrap());
        let is_replicated = counts[0] == counts[1] && counts[2] == counts[3];
        (is_replicated && counts[0] + counts[2] == 160)
            .then_some(counts)
            .ok_or(format!("{counts:?}"))
    });
    assert!(!in_each.contains(&0));
    for server in &servers {
        let fleet =
            |question| stage.run(&format!("fleet {question} --url {}", server.url)).succeeded();
        let verdict = fleet("straggler --job 77").stdout;
        assert!(verdict.starts_with("The straggler is rank 2 on node2"), "{verdict}");
        fleet("trace --job 77 --last 5m -o all -f rpb");
        assert_eq!(stage.recording("all").dispatches.len(), 160);
    }
}

#[test]
fn a_replica_of_each_shard_dies_mid_stream_and_each_event_is_stored_once() {
    let stage = Stage::new(Rocm::main());
    let cluster = Cluster::new(&stage);
    let mut servers = [0, 1, 2, 3].map(|it| Some(cluster.start(&stage, it)));
    let mut agent = start_agent(&stage, servers[0].as_ref().unwrap(), "node", "calls");
    let mut calls = Running::paused_at(&mut stage.workload("@calls 3000000"), "ready");
    agent.wait_for("processes", |it| it == 1.0);
    calls.resume();
    for dying in [[1, 2], [0, 3]] {
        let sent = agent.metric("sent_events_total");
        agent.wait_for("sent_events_total", |it| it > sent + 100_000.0);
        assert!(agent.metric("sent_events_total") < 2_900_000.0);
        dying.iter().for_each(|it| servers[*it] = None);
        std::thread::sleep(std::time::Duration::from_secs(3));
        dying.iter().for_each(|it| servers[*it] = Some(cluster.start(&stage, *it)));
    }
    calls.finish().succeeded();
    let servers = servers.map(Option::unwrap);
    servers[0].wait_for("SELECT count() FROM rocprof.events WHERE kind = 'exit'", "1");
    let stored = 3_000_000 - agent.metric("lost_events_total") as u32;
    agent.stop();
    let both = format!("SELECT count(), uniqExact(start_ns) FROM rocprof.events_local {CALLS}");
    servers::eventually(|| {
        let mut found = servers.each_ref().map(|it| it.try_query(&both).unwrap());
        found.sort();
        let all = format!("{stored}\t{stored}");
        (found == ["0\t0", "0\t0", &all, &all]).then_some(()).ok_or(format!("{found:?}, not {all}"))
    });
}
