//! What goes wrong around the agent passes, and the agent says what it cost.

use std::{
    fs,
    io::Write,
    net::{TcpListener, TcpStream},
};

use end_to_end::{Agent, Rocm, Running, Stage, servers};
use rustix::{
    process::{Pid, Resource, Rlimit, getrlimit, prlimit},
    thread::{UnshareFlags, unshare_unsafe},
};

fn run_calls(stage: &Stage, agent: &mut Agent, count: u32) {
    agent.wait_for("processes", |processes| processes == 0.0);
    let mut calls = Running::paused_at(&mut stage.workload(&format!("@calls {count}")), "ready");
    agent.wait_for("processes", |processes| processes == 1.0);
    calls.resume();
    calls.finish().succeeded();
    agent.wait_for("processes", |processes| processes == 0.0);
}

#[test]
fn metrics_are_served_again_after_it_ran_out_of_descriptors() {
    let stage = Stage::new(Rocm::main());
    let mut agent = Agent::start(&stage, "node", "");
    let pid = Pid::from_raw(agent.running.pid() as i32);
    let none = Rlimit { current: Some(0), ..getrlimit(Resource::Nofile) };
    let before = prlimit(pid, Resource::Nofile, none).unwrap();
    let _client = TcpStream::connect(&agent.address).unwrap();
    agent.logged("cannot serve metrics: trying again", 1);
    prlimit(pid, Resource::Nofile, before).unwrap();
    agent.logged("serving metrics again", 1);
    let health = format!("http://{}/healthz", agent.address);
    assert_eq!(servers::eventually(|| servers::get(&health)), "ok\n");
    agent.stop();
}

#[test]
fn a_client_and_an_otlp_server_that_hang_hold_nothing_else_up() {
    let stage = Stage::new(Rocm::main());
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let config =
        format!("[otlp]\nurl = 'http://{}'\ninterval = '1s'", server.local_addr().unwrap());
    let mut agent = Agent::start(&stage, "node", &config);
    let mut client = TcpStream::connect(&agent.address).unwrap();
    client.write_all(b"GET /metrics HTTP/1.1\r\nHost: ").unwrap();
    run_calls(&stage, &mut agent, 10);

    let _never_answered = server.accept().unwrap();
    agent.wait_for("outlet_up", |is_up| is_up == 0.0);
    server.set_nonblocking(true).unwrap();
    let _second_try = servers::eventually(|| server.accept());
}

#[test]
fn a_full_state_folder_keeps_what_it_held_and_the_rest_is_counted() {
    let stage = Stage::new(Rocm::main());
    fs::create_dir(stage.path("node")).unwrap();
    // SAFETY: the table of descriptors stays shared with the other threads.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.unwrap();
    let shell = |script| Running::start(stage.command("sh").args(["-c", script])).finish();
    shell("mount --make-rprivate / && mount -t tmpfs -o size=2m,mode=700 none node").succeeded();
    let mut agent = Agent::start(&stage, "node", "trace_flags = ['--max-overhead', 'off']");
    let calls_in_a_dump = || {
        stage.run("dump --last 5m --state-dir node -o all -f rpb").succeeded();
        let trace = stage.recording("all");
        (trace.calls_to("hipSetDevice").len() as u64, trace.lost)
    };
    run_calls(&stage, &mut agent, 1000);
    assert_eq!(calls_in_a_dump(), (1000, 0));

    run_calls(&stage, &mut agent, 2000);
    assert!(!shell("cat /dev/zero > node/ballast").status.success());
    run_calls(&stage, &mut agent, 50_000);
    agent.wait_for("lost_events_total", |lost| lost > 0.0);
    fs::remove_file(stage.path("node/ballast")).unwrap();
    run_calls(&stage, &mut agent, 4000);
    let (kept, lost) = calls_in_a_dump();
    assert!(kept >= 7000 && lost > 0 && kept + lost >= 57_000, "{kept} kept and {lost} lost");
    agent.stop();
    shell("umount node").succeeded();
}

#[test]
fn a_check_refuses_a_port_that_cannot_exist() {
    let stage = Stage::new(Rocm::main());
    fs::write(stage.path("agent.toml"), "listen = '127.0.0.1:99999'").unwrap();
    stage.run("agent --check --config agent.toml").refused(2, "99999");
}
