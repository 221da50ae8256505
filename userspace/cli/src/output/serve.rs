//! Serves one trace on loopback, to Perfetto's page in a browser.

use std::{
    convert::Infallible,
    fs::File,
    io,
    os::unix::fs::FileExt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use hyper::{
    Request, Response, StatusCode,
    body::{Body, Bytes, Frame, SizeHint},
    header::{ACCESS_CONTROL_ALLOW_ORIGIN, CACHE_CONTROL, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;

pub const PERFETTO: &str = "https://ui.perfetto.dev";
const CHUNK_BYTES: u64 = 1 << 18;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub struct Served {
    pub file: File,
    pub bytes: u64,
    /// It holds a secret, since every user of the host can connect.
    pub path: String,
}

struct Unsent {
    served: Arc<Served>,
    range: std::ops::Range<u64>,
}

impl Body for Unsent {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let offset = self.range.start;
        let mut chunk = vec![0; CHUNK_BYTES.min(self.range.end - offset) as usize];
        self.range.start += chunk.len() as u64;
        let read = (!chunk.is_empty()).then(|| self.served.file.read_exact_at(&mut chunk, offset));
        Poll::Ready(read.map(|read| read.map(|()| Frame::data(chunk.into()))))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.range.end - self.range.start)
    }
}

fn answer(path: &str, served: &Arc<Served>) -> Response<Unsent> {
    let is_known = path == served.path;
    let range = 0..if is_known { served.bytes } else { 0 };
    let mut response = Response::new(Unsent { served: served.clone(), range });
    *response.status_mut() = if is_known { StatusCode::OK } else { StatusCode::NOT_FOUND };
    let headers = response.headers_mut();
    headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static(PERFETTO));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

/// It never returns.
pub async fn serve(listener: TcpListener, served: Served) {
    let served = Arc::new(served);
    loop {
        let Ok((client, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        let served = served.clone();
        let service = service_fn(move |request: Request<_>| {
            std::future::ready(Ok::<_, Infallible>(answer(request.uri().path(), &served)))
        });
        let mut settings = http1::Builder::new();
        settings.timer(TokioTimer::new()).header_read_timeout(REQUEST_TIMEOUT).keep_alive(false);
        tokio::spawn(settings.serve_connection(TokioIo::new(client), service));
    }
}
