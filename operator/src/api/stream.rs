//! Lists objects one at a time. A page of ConfigMaps can be many megabytes, and this holds one or two of them.

use std::io::{BufReader, Read};
use std::pin::Pin;
use std::time::Duration;

use futures::{AsyncRead, AsyncReadExt};
use kube::Client;
use kube::api::ListParams;
use kube::core::{ListMeta, Request};
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use tokio::runtime::Handle;
use tokio::sync::mpsc::{Sender, channel};

use super::{REQUEST_TIMEOUT, is_throttled};

/// How many lists are under way at a time.
pub const AT_ONCE: usize = 4;
/// How often a page is asked for while the API server sheds load.
const TRIES: u32 = 5;
/// The API server gives a list one minute, and may use it all to read what a field selector leaves out.
const PAGE_TIMEOUT: Duration = Duration::from_secs(65);
/// How many objects a page has. Within that, each page is sized for about `PAGE_BYTES`, to end within that minute.
const PAGE_OBJECTS: (u32, u32) = (50, 500);
const PAGE_BYTES: u64 = 16 << 20;

/// A reply's body, for a parser that blocks. No read waits for ever, which tokio's own bridge would.
struct Body(Pin<Box<dyn AsyncRead + Send>>, Handle);

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.1.block_on(async { tokio::time::timeout(REQUEST_TIMEOUT, self.0.read(buffer)).await })?
    }
}

/// Passes on each item of a list as it is parsed.
struct Page<'a>(&'a Sender<Value>);

impl<'de> DeserializeSeed<'de> for Page<'_> {
    type Value = ListMeta;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<ListMeta, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Page<'_> {
    type Value = ListMeta;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<ListMeta, A::Error> {
        let mut meta = ListMeta::default();
        while let Some(field) = fields.next_key::<String>()? {
            match field.as_str() {
                "metadata" => meta = fields.next_value()?,
                "items" => drop(fields.next_value_seed(Page(self.0))?),
                _ => drop(fields.next_value::<IgnoredAny>()?),
            }
        }
        Ok(meta)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<ListMeta, A::Error> {
        while let Some(item) = items.next_element()? {
            self.0.blocking_send(item).map_err(A::Error::custom)?;
        }
        Ok(ListMeta::default())
    }

    fn visit_unit<E: Error>(self) -> Result<ListMeta, E> {
        Ok(ListMeta::default())
    }
}

/// Calls `each` with every object of the collection at `path`.
pub async fn stream(
    client: &Client,
    path: &str,
    params: ListParams,
    each: &mut dyn FnMut(Value) -> serde_json::Result<()>,
) -> kube::Result<()> {
    let mut params = params.limit(PAGE_OBJECTS.0);
    loop {
        let body = Body(open(client, path, &params).await?, Handle::current());
        let (sender, mut items) = channel(1);
        let parser = tokio::task::spawn_blocking(move || {
            let mut counted = body.take(u64::MAX);
            let mut json = serde_json::Deserializer::from_reader(BufReader::with_capacity(1 << 16, &mut counted));
            Page(&sender).deserialize(&mut json).map(|meta| (meta, u64::MAX - counted.limit()))
        });
        let mut count = 0;
        while let Some(item) = items.recv().await {
            each(item).map_err(kube::Error::SerdeError)?;
            count += 1;
        }
        let (meta, bytes) =
            parser.await.map_err(|error| kube::Error::Service(error.into()))?.map_err(kube::Error::SerdeError)?;
        let fitting = u32::try_from(PAGE_BYTES * count / bytes.max(1)).unwrap_or(u32::MAX);
        params.limit = Some(fitting.clamp(PAGE_OBJECTS.0, PAGE_OBJECTS.1));
        params.continue_token = meta.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}

async fn open(client: &Client, path: &str, params: &ListParams) -> kube::Result<Pin<Box<dyn AsyncRead + Send>>> {
    let mut tries = 1;
    loop {
        let request = Request::new(path).list(params).map_err(kube::Error::BuildRequest)?;
        let answer = tokio::time::timeout(PAGE_TIMEOUT, client.request_stream(request)).await;
        match answer.map_err(|elapsed| kube::Error::Service(elapsed.into()))? {
            Err(error) if is_throttled(&error) && tries < TRIES => tokio::time::sleep(Duration::from_secs(1)).await,
            answer => return Ok(Box::pin(answer?)),
        }
        tries += 1;
    }
}
