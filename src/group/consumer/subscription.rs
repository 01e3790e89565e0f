//! What a member subscribes to, and the topics that this comes to. Members with equal subscriptions share one.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use kafka_protocol::protocol::StrBytes;
use regex::bytes::{Regex, RegexBuilder};

use crate::auth::authorizer::Viewer;
use crate::metadata::Image;
use crate::types::TopicId;

const MAX_PATTERN_BYTES: usize = 4096;
/// A `Regex` does not tell its size, so that is taken from the first of these limits that it fits.
const SMALL_COMPILED_BYTES: usize = 16 << 10;
const MAX_COMPILED_BYTES: usize = 256 << 10;

/// Topics in order of id, each with its number of partitions.
pub(in crate::group) type Topics = Rc<[(TopicId, i32)]>;

#[derive(Debug, Default)]
pub(in crate::group) struct Subscription {
    /// Sorted and distinct.
    names: Vec<StrBytes>,
    pattern: Option<StrBytes>,
    /// The pattern takes in only the topics that this may describe.
    viewer: Option<Viewer>,
    text_bytes: usize,
    compiled: OnceCell<Result<Compiled, String>>,
    /// The topics as of one version of the metadata.
    resolved: RefCell<Option<(u64, Topics)>>,
}

#[derive(Debug)]
struct Compiled {
    regex: Regex,
    size_bytes: usize,
}

impl PartialEq for Subscription {
    fn eq(&self, other: &Self) -> bool {
        self.names == other.names && self.pattern == other.pattern && self.viewer == other.viewer
    }
}

/// With this, comparing two `Rc`s to one subscription looks no further.
impl Eq for Subscription {}

impl Subscription {
    /// An empty pattern is none.
    pub(in crate::group) fn new(mut names: Vec<StrBytes>, pattern: Option<StrBytes>) -> Self {
        names.sort();
        names.dedup();
        let text_bytes = names.iter().chain(&pattern).map(|text| size_of::<StrBytes>() + text.len()).sum();
        Self {
            names,
            pattern: pattern.filter(|text| !text.is_empty()),
            viewer: None,
            text_bytes,
            compiled: OnceCell::new(),
            resolved: RefCell::default(),
        }
    }

    /// Only a pattern has a viewer, since names are checked with the request.
    pub(in crate::group) fn seen_by(self, viewer: Option<Viewer>) -> Self {
        let viewer = viewer.filter(|_| self.pattern.is_some());
        let viewer_bytes = viewer.as_ref().map_or(0, |viewer| viewer.principal.as_str().len());
        Self { viewer, text_bytes: self.text_bytes + viewer_bytes, ..self }
    }

    pub(in crate::group) fn viewer(&self) -> Option<&Viewer> {
        self.viewer.as_ref()
    }

    pub(in crate::group) fn names(&self) -> &[StrBytes] {
        &self.names
    }

    pub(in crate::group) fn pattern(&self) -> Option<&StrBytes> {
        self.pattern.as_ref()
    }

    fn compiled(&self) -> Option<&Result<Compiled, String>> {
        self.pattern.as_deref().map(|pattern| self.compiled.get_or_init(|| compile(pattern)))
    }

    /// What is wrong with the pattern.
    pub(super) fn fault(&self) -> Option<&String> {
        self.compiled()?.as_ref().err()
    }

    /// The size of a copy of the names and the pattern.
    pub(super) fn copy_bytes(&self) -> usize {
        self.text_bytes
    }

    pub(super) fn size_bytes(&self) -> usize {
        let topics = self.resolved.borrow().as_ref().map_or(0, |(_, topics)| size_of_val(&**topics));
        let compiled = if let Some(Ok(compiled)) = self.compiled() { compiled.size_bytes } else { 0 };
        size_of::<Self>() + self.text_bytes + 64 * self.names.len() + topics + compiled
    }

    pub(super) fn topics(&self, image: &Image) -> Topics {
        let mut resolved = self.resolved.borrow_mut();
        resolved.take_if(|(version, _)| *version != image.version());
        resolved.get_or_insert_with(|| (image.version(), self.resolve(image))).1.clone()
    }

    fn resolve(&self, image: &Image) -> Topics {
        let mut found: Vec<_> = self.names.iter().filter_map(|name| image.topic_by_name(name)).collect();
        if let Some(Ok(compiled)) = self.compiled() {
            // A clone has its own scratch space, which goes with it.
            let pattern = compiled.regex.clone();
            let matching = image.topics().filter(|topic| pattern.is_match(topic.name.as_bytes()));
            found.extend(
                matching.filter(|topic| self.viewer().is_none_or(|it| it.sees(image.acls(), &topic.name))),
            );
        }
        let mut topics: Vec<_> =
            found.into_iter().map(|topic| (topic.id, topic.partitions.len() as i32)).collect();
        topics.sort_unstable();
        topics.dedup();
        topics.into()
    }
}

/// A pattern must match the whole of a name. The error says what is wrong with it.
fn compile(pattern: &str) -> Result<Compiled, String> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(format!("it is longer than {MAX_PATTERN_BYTES} bytes"));
    }
    // Names are ASCII, and `\w` for all of Unicode is large.
    let build = |pattern: &str, limit_bytes| {
        let regex = RegexBuilder::new(pattern).unicode(false).size_limit(limit_bytes).build()?;
        // The limit is for each automaton: one forwards, one backwards, and the shortcuts.
        Ok(Compiled { regex, size_bytes: 3 * limit_bytes })
    };
    let build = |pattern: &str| match build(pattern, SMALL_COMPILED_BYTES) {
        Err(regex::Error::CompiledTooBig(_)) => build(pattern, MAX_COMPILED_BYTES),
        built => built,
    };
    // On its own first, or `a)(b` would pass.
    build(pattern).and_then(|_| build(&format!("^(?:{pattern})$"))).map_err(|error| error.to_string())
}
