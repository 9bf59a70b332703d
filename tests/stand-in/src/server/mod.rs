//! The model on the real clock, behind real sockets.

mod files;
mod flags;
mod http;
mod port;
mod process;
mod thrift;
mod tls;

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant, SystemTime},
};

use tokio::sync::watch;

pub use process::Process;
pub use tls::{Tls, TlsScope};

use crate::{Call, Model, Timing};

/// One NebulaGraph cluster whose daemons can be launched. Clones share it.
#[derive(Clone, Debug)]
pub struct StandIn(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    observer: Mutex<Observer>,
    model: Mutex<Model>,
    files: Mutex<files::Files>,
    started: Instant,
    /// The Unix time at `started`.
    epoch: Duration,
    /// Changes whenever a daemon starts, exits or opens its ports.
    lifecycle: watch::Sender<u64>,
}

type OnWrite = dyn Fn(&Call) + Send;

#[derive(Default)]
struct Observer(Option<Box<OnWrite>>);

impl std::fmt::Debug for Observer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Observer")
    }
}

impl StandIn {
    /// Shows `observer` each write to metad before it is answered. It must not visit the model.
    pub fn observe_writes(&self, observer: impl Fn(&Call) + Send + 'static) {
        self.0.observer.lock().unwrap_or_else(PoisonError::into_inner).0 = Some(Box::new(observer));
    }

    /// A cluster with the default [`Timing`] in which nothing runs yet.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Shared {
            observer: Mutex::default(),
            files: Mutex::default(),
            model: Mutex::new(Model::new(seed, Timing::default())),
            started: Instant::now(),
            epoch: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            lifecycle: watch::Sender::new(0),
        }))
    }

    fn files(&self) -> MutexGuard<'_, files::Files> {
        self.0.files.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Brings the model up to the present, then lends it out. The daemons wait meanwhile.
    pub fn with_model<T>(&self, visit: impl FnOnce(&mut Model) -> T) -> T {
        // An assertion that fails in `visit` must not turn dropping a process into an abort.
        let mut model = self.0.model.lock().unwrap_or_else(PoisonError::into_inner);
        model.advance(self.0.started.elapsed());
        let earlier = model.calls().len();
        let result = visit(&mut model);
        if let Some(observer) = &self.0.observer.lock().unwrap_or_else(PoisonError::into_inner).0 {
            model.calls().iter().skip(earlier).for_each(observer);
        }
        self.files().follow(&model).expect("the volumes' folders can be written");
        let latest = model.lifecycle();
        self.0.lifecycle.send_if_modified(|seen| std::mem::replace(seen, latest) != latest);
        result
    }
}
