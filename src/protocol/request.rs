//! A request's header, and the guarded way from its body to the crate's message types.

use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Decodable;

use super::apis::Api;
use super::reader::Reader;
use super::{MAX_BODY_BYTES, Malformed, shape};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Request<'a> {
    pub(crate) api: ApiKey,
    pub(crate) version: i16,
    pub(crate) correlation_id: i32,
    /// Not known to be UTF-8.
    pub(crate) client_id: &'a [u8],
    /// Runs to the end of the frame.
    pub(crate) body: &'a [u8],
}

impl<'a> Request<'a> {
    /// Reads a frame without its length prefix. The version is one that is served, except in ApiVersions,
    /// which answers every version.
    #[inline]
    pub(crate) fn parse(frame: &'a [u8]) -> Result<Self, Malformed> {
        // The client id keeps its classic encoding in a flexible header.
        let mut reader = Reader::new(frame, false);
        let (key, version, correlation_id) = (reader.i16()?, reader.i16()?, reader.i32()?);
        let Some(Api { key: api, versions, .. }) = Api::find(key) else {
            return Err(Malformed::Api(key));
        };
        let mut request = Self { api: *api, version, correlation_id, client_id: &[], body: &[] };
        if versions.contains(&version) {
            request.client_id = reader.string()?.unwrap_or_default();
            reader.flexible = request.is_flexible();
            reader.skip_tags()?;
            request.body = &frame[reader.position()..];
        } else if *api != ApiKey::ApiVersions {
            return Err(Malformed::Version {
                api: *api,
                version,
                min: *versions.start(),
                max: *versions.end(),
            });
        }
        Ok(request)
    }

    /// Decodes the body as `T`, the crate's type for this API. Produce has `produce::decode` instead.
    ///
    /// Bytes after the last field are ignored, as Kafka ignores them: some clients send a few.
    pub(crate) fn decode<T: Decodable>(&self) -> Result<T, Malformed> {
        self.check_shape()?;
        // From a slice the crate copies each string, so one that is kept pins nothing else.
        T::decode(&mut &*self.body, self.version).map_err(|error| Malformed::Decode(error.to_string()))
    }

    /// Whether the body is whole and within the limits. Not for Produce.
    pub(crate) fn check_shape(&self) -> Result<(), Malformed> {
        let key = self.api as i16;
        let fields = Api::find(key).and_then(|api| api.shape).ok_or(Malformed::Api(key))?;
        if self.body.len() > MAX_BODY_BYTES {
            return Err(Malformed::TooLarge(self.body.len()));
        }
        shape::check(&mut self.reader(), fields, self.version)
    }

    pub(super) fn reader(&self) -> Reader<'a> {
        Reader::new(self.body, self.is_flexible())
    }

    fn is_flexible(&self) -> bool {
        self.api.request_header_version(self.version) >= 2
    }
}
