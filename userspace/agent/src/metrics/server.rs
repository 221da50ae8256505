//! `/metrics` and `/healthz`. Nothing here changes anything, or gives out a trace.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use prometheus::{TEXT_FORMAT, TextEncoder};
use tiny_http::{Header, Response};

use super::{Shared, page};

const SILENCE_OF_THE_STUCK: Duration = Duration::from_secs(30);

pub struct Server(Arc<tiny_http::Server>);

fn answer(path: &str, metrics: &Shared) -> (u16, String) {
    match path {
        "/metrics" => {
            let families = page::families(&metrics.lock());
            TextEncoder
                .encode_to_string(&families)
                .map_or_else(|error| (500, error.to_string()), |text| (200, text))
        }
        "/healthz" => match metrics.lock().last_status {
            Some(last) if last.elapsed() < SILENCE_OF_THE_STUCK => (200, "ok\n".into()),
            _ => (503, "not tracing\n".into()),
        },
        _ => (404, "try /metrics or /healthz\n".into()),
    }
}

impl Server {
    /// A bare port is on loopback.
    pub fn start(listen: &str, metrics: Shared) -> Result<Self> {
        let port = listen.trim_start_matches(':').parse::<u16>();
        let address = port.map_or(listen.into(), |port| format!("127.0.0.1:{port}"));
        let server = tiny_http::Server::http(&address).map_err(|error| {
            anyhow!("cannot listen on {address}: {error}; give another --listen ADDR:PORT")
        })?;
        let (server, kind) =
            (Arc::new(server), Header::from_bytes("Content-Type", TEXT_FORMAT).ok());
        let requests = server.clone();
        std::thread::spawn(move || {
            for request in requests.incoming_requests() {
                let (status, text) =
                    answer(request.url().split('?').next().unwrap_or_default(), &metrics);
                let mut response = Response::from_data(text).with_status_code(status);
                kind.iter().for_each(|kind| response.add_header(kind.clone()));
                let _ = request.respond(response);
            }
        });
        Ok(Self(server))
    }

    pub fn address(&self) -> String {
        self.0.server_addr().to_string()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.unblock();
    }
}
