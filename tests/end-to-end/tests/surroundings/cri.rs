//! The kubelet's side of CRI: the few fields that the tests set, sent as gRPC by curl.

use std::fs;

use end_to_end::{Running, Stage};
use prost::encoding;

const NAMESPACE_OF_CONTAINER: u64 = 1;
const NAMESPACE_OF_NODE: u64 = 2;

/// A protobuf message. The numbers of fields are those of `runtime.v1`.
#[derive(Clone, Default)]
struct Message(Vec<u8>);

impl Message {
    fn bytes(mut self, field: u32, value: impl AsRef<[u8]>) -> Self {
        encoding::bytes::encode(field, &value.as_ref().to_vec(), &mut self.0);
        self
    }

    fn number(mut self, field: u32, value: u64) -> Self {
        encoding::uint64::encode(field, &value, &mut self.0);
        self
    }

    fn inner(self, field: u32, value: Self) -> Self {
        self.bytes(field, value.0)
    }

    fn pairs(self, field: u32, pairs: &[(String, String)]) -> Self {
        let pair = |(key, value): &(String, String)| new().bytes(1, key).bytes(2, value);
        pairs.iter().map(pair).fold(self, |message, pair| message.inner(field, pair))
    }
}

fn new() -> Message {
    Message::default()
}

/// A pod of one container, on the node's network.
#[derive(Default)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub annotations: Vec<(String, String)>,
    pub command: Vec<String>,
    pub variables: Vec<(String, String)>,
    /// The path in the container, the one on the node, and whether it is read-only.
    pub mounts: Vec<(String, String, bool)>,
    pub has_gpu: bool,
    pub is_privileged: bool,
    pub has_host_pids: bool,
}

pub struct Runtime<'a> {
    pub stage: &'a Stage,
    pub image: &'a str,
    pub cgroup: &'a str,
}

impl Runtime<'_> {
    /// Returns the answer's first field, which is an id if it has any.
    fn call(&self, method: &str, request: Message) -> String {
        let length = (request.0.len() as u32).to_be_bytes();
        fs::write(self.stage.path("request"), [&[0][..], &length, &request.0].concat()).unwrap();
        let mut curl = self.stage.command("curl");
        curl.args(["-sS", "--http2-prior-knowledge", "--unix-socket", "containerd.sock"]);
        curl.args(["-H", "Content-Type: application/grpc", "-H", "TE: trailers", "-D", "-"]);
        curl.args(["--data-binary", "@request", "-o", "answer"]);
        curl.arg(format!("http://localhost/runtime.v1.RuntimeService/{method}"));
        let headers = Running::start(&mut curl).finish().succeeded().stdout;
        assert!(headers.contains("grpc-status: 0"), "{method}: {headers}");
        let answer = fs::read(self.stage.path("answer")).unwrap();
        String::from_utf8_lossy(answer.get(7..).unwrap_or_default()).into()
    }

    /// Returns the container's id. What it prints goes to `NAME.log`.
    pub fn start(&self, pod: &Pod) -> String {
        let pids = if pod.has_host_pids { NAMESPACE_OF_NODE } else { NAMESPACE_OF_CONTAINER };
        let namespaces = || new().number(1, NAMESPACE_OF_NODE).number(2, pids);
        let privileged = u64::from(pod.is_privileged);
        let uid = format!(
            "{:032x}",
            pod.name.bytes().fold(0u128, |sum, byte| sum << 8 | u128::from(byte))
        );
        let linux = new()
            .bytes(1, format!("{}/kubepods/pod{uid}", self.cgroup))
            .inner(2, new().inner(1, namespaces()).number(6, privileged));
        let sandbox = new()
            .inner(1, new().bytes(1, &pod.name).bytes(2, &uid).bytes(3, &pod.namespace))
            .bytes(3, self.stage.path("").to_str().unwrap())
            .pairs(7, &pod.annotations)
            .inner(8, linux);
        let sandbox_id = self.call("RunPodSandbox", new().inner(1, sandbox.clone()));

        let read_only_root = 1;
        let security = new().number(2, privileged).inner(3, namespaces()).number(7, read_only_root);
        let mut container = new()
            .inner(1, new().bytes(1, "main"))
            .inner(2, new().bytes(1, self.image))
            .pairs(6, &pod.variables)
            .bytes(11, format!("{}.log", pod.name))
            .inner(15, new().inner(2, security));
        for word in &pod.command {
            container = container.bytes(3, word);
        }
        for (inside, outside, is_read_only) in &pod.mounts {
            let mount = new().bytes(1, inside).bytes(2, outside).number(3, (*is_read_only).into());
            container = container.inner(7, mount);
        }
        if pod.has_gpu {
            // As AMD's device plugin asks. The simulated device never opens the node itself.
            container =
                container.inner(8, new().bytes(1, "/dev/kfd").bytes(2, "/dev/null").bytes(3, "rw"));
        }
        let request = new().bytes(1, sandbox_id).inner(2, container).inner(3, sandbox);
        let id = self.call("CreateContainer", request);
        self.call("StartContainer", new().bytes(1, &id));
        id
    }

    pub fn stop(&self, container: &str) {
        let seconds_before_it_is_killed = 30;
        self.call(
            "StopContainer",
            new().bytes(1, container).number(2, seconds_before_it_is_killed),
        );
    }
}
