//! A port that is reserved at once, opens later, and closes without delay.

use std::{
    io,
    net::SocketAddr,
    sync::{Mutex, MutexGuard, PoisonError},
    task::{Context, Poll},
};

use tokio::net::{TcpListener, TcpSocket, TcpStream};

const BACKLOG: u32 = 1024;

#[derive(Debug)]
pub(super) struct Port(Mutex<State>);

#[derive(Debug)]
enum State {
    /// Bound but not listening, so connections are refused.
    Reserved(TcpSocket),
    Open(TcpListener),
    Closed,
}

impl Port {
    pub(super) fn reserve(addr: SocketAddr) -> io::Result<Self> {
        let socket = if addr.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(addr)?;
        Ok(Self(Mutex::new(State::Reserved(socket))))
    }

    pub(super) fn open(&self) -> io::Result<()> {
        let mut state = self.state();
        *state = match std::mem::replace(&mut *state, State::Closed) {
            State::Reserved(socket) => State::Open(socket.listen(BACKLOG)?),
            unchanged => unchanged,
        };
        Ok(())
    }

    pub(super) fn close(&self) {
        *self.state() = State::Closed;
    }

    /// A port that is not open is pending, and wakes no one when it opens.
    pub(super) fn poll_accept(&self, context: &mut Context<'_>) -> Poll<io::Result<TcpStream>> {
        match &*self.state() {
            State::Open(listener) => listener.poll_accept(context).map_ok(|(stream, _)| stream),
            State::Reserved(_) | State::Closed => Poll::Pending,
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
