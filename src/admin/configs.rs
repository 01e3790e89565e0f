//! Finds and changes the settings of a topic, of a broker, or of every broker.

use crate::client::{Client, Error, Resource, Setting};
use crate::config::nearest;

pub(crate) fn find<'a>(
    settings: &'a [Setting],
    key: &str,
    resource: &Resource,
) -> Result<&'a Setting, Error> {
    settings.iter().find(|setting| setting.name == key).ok_or_else(|| {
        let hint = match nearest(key, settings.iter().map(|setting| setting.name.as_str())) {
            "" => "it has none".into(),
            name => format!("did you mean {name}? `corelog config get --all` lists those that it has"),
        };
        Error::Missing(format!("{resource} has no setting {key:?}: {hint}"))
    })
}

/// Settings to change in one step. There may be none.
pub(crate) struct Changes<'a> {
    pub(crate) set: &'a [(String, String)],
    pub(crate) unset: &'a [String],
}

impl Changes<'_> {
    pub(crate) fn validate(&self, client: &mut Client, resource: &Resource) -> Result<(), Error> {
        // Kafka takes back any name without a word, a mistyped one too. The cluster lists only what is set.
        if !self.unset.is_empty() && !matches!(resource, Resource::Cluster) {
            let settings = client.settings(resource)?;
            self.unset.iter().try_for_each(|key| find(&settings, key, resource).map(drop))?;
        }
        self.send(client, resource, true)
    }

    pub(crate) fn apply(&self, client: &mut Client, resource: &Resource) -> Result<(), Error> {
        self.send(client, resource, false)
    }

    fn send(&self, client: &mut Client, resource: &Resource, validate_only: bool) -> Result<(), Error> {
        let set = self.set.iter().map(|(key, value)| (key.as_str(), Some(value.as_str())));
        let changes: Vec<_> = set.chain(self.unset.iter().map(|key| (key.as_str(), None))).collect();
        if changes.is_empty() { Ok(()) } else { client.change_settings(resource, &changes, validate_only) }
    }
}
