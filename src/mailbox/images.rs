//! The metadata for a thread that is no shard.

use std::sync::Arc;

use super::{ControlEnd, Shared};
use crate::metadata::Image;

#[derive(Clone)]
pub(crate) struct Images(Arc<Shared>);

impl ControlEnd {
    pub(crate) fn images(&self) -> Images {
        Images(self.shared.clone())
    }
}

impl Images {
    pub(crate) fn newest(&self) -> Image {
        self.0.image()
    }
}
