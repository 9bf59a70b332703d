//! A container that only has to be there.

use futures::FutureExt;
use futures::future::{BoxFuture, pending, ready};

use super::Process;

pub(crate) struct Idle;

impl Process for Idle {
    fn exited(&mut self) -> BoxFuture<'_, i32> {
        pending().boxed()
    }

    fn terminate(self: Box<Self>) -> BoxFuture<'static, i32> {
        ready(0).boxed()
    }
}
