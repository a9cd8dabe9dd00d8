//! Carries connections across the edge of the node's network, which has no route out.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// How long to stand back after a failed accept, which means that descriptors have run out.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub trait Socket: Send + Sync + 'static {
    fn close(&self, how: Shutdown) -> io::Result<()>;
}

impl Socket for TcpStream {
    fn close(&self, how: Shutdown) -> io::Result<()> {
        self.shutdown(how)
    }
}

impl Socket for UnixStream {
    fn close(&self, how: Shutdown) -> io::Result<()> {
        self.shutdown(how)
    }
}

/// Handles each connection that `accept` gives on a thread of its own, for as long as the node
/// runs.
pub fn serve<C: Send + 'static>(
    accept: impl Fn() -> io::Result<C> + Send + 'static,
    handle: impl Fn(C) -> io::Result<()> + Clone + Send + 'static,
) {
    std::thread::spawn(move || {
        loop {
            let handle = handle.clone();
            let handling = accept()
                .and_then(|client| std::thread::Builder::new().spawn(move || handle(client)));
            if handling.is_err() {
                std::thread::sleep(ACCEPT_RETRY);
            }
        }
    });
}

/// Joins each connection to `listener` with a new one from `connect`.
pub fn relay<S: Socket>(listener: TcpListener, connect: fn() -> io::Result<S>)
where
    for<'a> &'a S: Read + Write,
{
    serve(
        move || listener.accept(),
        move |(client, _)| {
            client.set_nodelay(true)?;
            let server = connect()?;
            std::thread::scope(|scope| {
                std::thread::Builder::new()
                    .spawn_scoped(scope, || carry::<TcpStream, S>(&client, &server))?;
                carry::<S, TcpStream>(&server, &client)
            })
        },
    );
}

fn carry<A: Socket, B: Socket>(mut from: &A, mut to: &B) -> io::Result<()>
where
    for<'a> &'a A: Read,
    for<'a> &'a B: Write,
{
    let mut buffered = io::BufReader::with_capacity(64 << 10, &mut from);
    // After a failure, closing both ways ends the other direction too.
    let copied = io::copy(&mut buffered, &mut to);
    to.close(if copied.is_ok() { Shutdown::Write } else { Shutdown::Both })
}
