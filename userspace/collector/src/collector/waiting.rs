//! What the loop waits for.

use std::{
    future::pending,
    io,
    os::fd::{BorrowedFd, OwnedFd},
};

use tokio::{io::unix::AsyncFd, time::sleep};

use super::TICK;

/// A launched process that has loaded a library or forked. It waits until the connection closes.
pub async fn announcement(
    hook: Option<&(tokio::net::UnixListener, u32)>,
) -> (u32, tokio::net::UnixStream) {
    let Some((listener, uid)) = hook else { return pending().await };
    loop {
        match listener.accept().await {
            Ok((connection, _)) => {
                let peer =
                    connection.peer_cred().ok().filter(|peer| [0, *uid].contains(&peer.uid()));
                if let Some(pid) = peer.and_then(|peer| peer.pid()).filter(|pid| *pid > 0) {
                    return (pid as u32, connection);
                }
            }
            Err(_) => sleep(TICK).await,
        }
    }
}

pub fn watch(descriptor: BorrowedFd<'_>) -> io::Result<AsyncFd<OwnedFd>> {
    let own = descriptor.try_clone_to_owned()?;
    // SAFETY: the descriptor is owned, so it stays open and the same while it is registered.
    Ok(unsafe { AsyncFd::register_with_interest(own, tokio::io::Interest::READABLE) }?)
}

pub async fn any_readable(descriptors: &[AsyncFd<OwnedFd>]) {
    std::future::poll_fn(|context| {
        let mut outcome = std::task::Poll::Pending;
        for descriptor in descriptors {
            if let std::task::Poll::Ready(Ok(mut ready)) = descriptor.poll_read_ready(context) {
                ready.clear_ready();
                outcome = std::task::Poll::Ready(());
            }
        }
        outcome
    })
    .await;
}
