//! Metads that answer from the model, on a clock that stands still, unless a script steps in.

use std::{
    io,
    net::IpAddr,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use nebula_meta_client::Routes;
use nebula_stand_in::{
    wire::{self, Answer, Message, Value},
    *,
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpListener,
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;

use crate::{host, storaged};

/// What a metad does with one call.
pub(crate) enum Act {
    Answer,
    /// Applies nothing, and answers with this code and leader hint.
    Refuse(i32, Addr),
    /// Applies nothing, sends these bytes and hangs up.
    Send(Vec<u8>),
    ApplyAndHangUp,
    /// Applies the call, and answers it only when the next comes on that connection.
    AnswerLate,
}

impl Act {
    pub(crate) fn refuse(code: i32) -> Self {
        Self::Refuse(code, Addr::new("", 0))
    }
}

type Script = Box<dyn FnMut(&mut Model, &Addr, &Message) -> Act + Send>;

pub(crate) struct World {
    pub(crate) model: Model,
    pub(crate) connections: usize,
    methods: Vec<String>,
    script: Script,
}

pub(crate) struct Metads {
    pub(crate) addrs: Vec<Addr>,
    pub(crate) ip: IpAddr,
    world: Arc<Mutex<World>>,
    _servers: JoinSet<()>,
}

impl Metads {
    pub(crate) async fn one() -> Self {
        Self::start(&["metad-0"], None).await
    }

    pub(crate) async fn three() -> Self {
        Self::start(&["metad-0", "metad-1", "metad-2"], None).await
    }

    pub(crate) async fn start(names: &[&str], tls: Option<TlsAcceptor>) -> Self {
        let (mut addrs, mut listeners) = (Vec::new(), Vec::new());
        for name in names {
            let listener = TcpListener::bind("localhost:0").await.unwrap();
            addrs.push(Addr::new(*name, listener.local_addr().unwrap().port()));
            listeners.push(listener);
        }
        let ip = listeners[0].local_addr().unwrap().ip();
        let mut model = Model::new(0, Timing::default());
        for addr in &addrs {
            model.start(Daemon::new(Role::Meta, addr.clone(), addrs.clone())).unwrap();
        }
        settle(&mut model);
        let script: Script = Box::new(|_, _, _| Act::Answer);
        let world = Arc::new(Mutex::new(World { model, connections: 0, methods: vec![], script }));
        let mut servers = JoinSet::new();
        for (listener, addr) in listeners.into_iter().zip(addrs.clone()) {
            servers.spawn(accept(listener, tls.clone(), addr, world.clone()));
        }
        Self { addrs, ip, world, _servers: servers }
    }

    pub(crate) fn routes(&self) -> Routes {
        Routes {
            metads: self.addrs.iter().map(host).collect(),
            addresses: self.addrs.iter().map(|addr| (addr.host.to_string(), self.ip)).collect(),
            ..Routes::default()
        }
    }

    pub(crate) fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    pub(crate) fn leader(&self) -> Addr {
        self.world().model.meta_leader().unwrap().clone()
    }

    pub(crate) fn script(
        &self,
        script: impl FnMut(&mut Model, &Addr, &Message) -> Act + Send + 'static,
    ) {
        self.world().script = Box::new(script);
    }

    /// Meets the next call of `method` with `act`, and answers all others.
    pub(crate) fn once(&self, method: &'static str, act: Act) {
        let mut act = Some(act);
        self.script(move |_, _, call| {
            act.take_if(|_| call.method == method).unwrap_or(Act::Answer)
        });
    }

    pub(crate) fn calls_of(&self, method: &str) -> usize {
        self.world().methods.iter().filter(|called| *called == method).count()
    }

    /// Three hosts, and these spaces with three copies of each partition.
    pub(crate) fn fill(&self, spaces: &[&str], partitions: usize) {
        let leader = self.leader();
        let model = &mut self.world().model;
        for addr in (0..3).map(storaged) {
            model.add_hosts(&leader, std::slice::from_ref(&addr)).unwrap();
            model.start(Daemon::new(Role::Storage, addr, self.addrs.clone())).unwrap();
        }
        settle(model);
        for name in spaces {
            model.create_space(&leader, SpaceSpec::new(*name, partitions, 3)).unwrap();
        }
    }
}

pub(crate) fn settle(model: &mut Model) {
    model.advance(model.now() + Duration::from_secs(30));
}

async fn accept(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    addr: Addr,
    world: Arc<Mutex<World>>,
) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        world.lock().unwrap().connections += 1;
        let (tls, addr, world) = (tls.clone(), addr.clone(), world.clone());
        connections.spawn(async move {
            match tls {
                Some(tls) => converse(tls.accept(stream).await?, &addr, &world).await,
                None => converse(stream, &addr, &world).await,
            }
        });
    }
}

async fn converse(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    addr: &Addr,
    world: &Mutex<World>,
) -> io::Result<()> {
    let mut unsent = Vec::new();
    while let length @ ..=0xffff = stream.read_u32().await? {
        let mut request = vec![0; length as usize];
        stream.read_exact(&mut request).await?;
        let (act, reply) = world.lock().unwrap().meet(addr, &request);
        unsent.extend(reply);
        match act {
            Act::AnswerLate => {}
            Act::ApplyAndHangUp => break,
            Act::Send(bytes) => return stream.write_all(&bytes).await,
            Act::Answer | Act::Refuse(..) => {
                stream.write_all(&std::mem::take(&mut unsent)).await?;
                stream.flush().await?;
            }
        }
    }
    Ok(())
}

impl World {
    fn meet(&mut self, addr: &Addr, request: &[u8]) -> (Act, Vec<u8>) {
        let call = Message::decode(request).unwrap();
        self.methods.push(call.method.clone());
        let act = (self.script)(&mut self.model, addr, &call);
        let reply = match &act {
            Act::Send(_) => Vec::new(),
            Act::Refuse(code, hint) => refusal(call, *code, hint),
            _ => match wire::answer(&mut self.model, addr, request, Duration::ZERO) {
                Answer::Reply(reply) => reply,
                Answer::Silence | Answer::HangUp => return (Act::AnswerLate, Vec::new()),
            },
        };
        let length = u32::try_from(reply.len()).unwrap().to_be_bytes();
        (act, [&length[..], &reply].concat())
    }
}

fn refusal(call: Message, code: i32, hint: &Addr) -> Vec<u8> {
    const REPLY: u8 = 2;
    let hint = [(1, Value::Bytes(hint.host.as_bytes().into())), (2, Value::I32(hint.port.into()))];
    let body = Value::of([(0, Value::of([(1, Value::I32(code)), (2, Value::of(hint))]))]);
    Message { kind: REPLY.try_into().unwrap(), body, ..call }.encode().unwrap()
}
