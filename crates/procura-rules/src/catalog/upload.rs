//! A file that an agent uploads. Its bytes go to the bank, and only their hash is kept.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use procura_formats::Digest;
use serde::Deserialize;
use serde_json::{Value, json};

/// The highest `max_bytes` that a catalog can set.
const MAX_BYTES: usize = 20_000_000;

/// An argument of `type = "file"`: the media types and the size that it accepts.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct FileArgument {
    media_types: Vec<MediaType>,
    pub(super) max_bytes: usize,
    description: Option<String>,
}

/// The kinds of file that an agent can upload.
#[derive(Clone, Copy, Debug, Deserialize)]
enum MediaType {
    #[serde(rename = "application/pdf")]
    Pdf,
    #[serde(rename = "image/jpeg")]
    Jpeg,
    #[serde(rename = "image/png")]
    Png,
}

impl MediaType {
    fn name(self) -> &'static str {
        match self {
            Self::Pdf => "application/pdf",
            Self::Jpeg => "image/jpeg",
            Self::Png => "image/png",
        }
    }

    /// The bytes that every file of this type begins with.
    fn magic_bytes(self) -> &'static [u8] {
        match self {
            Self::Pdf => b"%PDF-",
            Self::Jpeg => b"\xFF\xD8\xFF",
            Self::Png => b"\x89PNG\r\n\x1A\n",
        }
    }
}

/// An uploaded file's bytes, in base64. They are held in memory during the call, and are never stored or
/// logged.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct FileContent(pub(crate) Arc<str>);

impl std::fmt::Debug for FileContent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Content(..)")
    }
}

impl FileArgument {
    pub(super) fn read(table: toml::Table) -> Result<Self, String> {
        let upload = Self::deserialize(table).map_err(|error| error.message().to_owned())?;
        if upload.media_types.is_empty() || !(1..=MAX_BYTES).contains(&upload.max_bytes) {
            return Err("no file could be sent. List `media_types`, and set `max_bytes` to 20000000 at most"
                .to_owned());
        }
        Ok(upload)
    }

    fn names(&self) -> Vec<&'static str> {
        self.media_types.iter().map(|media_type| media_type.name()).collect()
    }

    pub(super) fn schema(&self) -> Value {
        let data = format!("The file in base64. At most {} bytes before encoding.", self.max_bytes);
        json!({
            "type": "object",
            "description": self.description.as_deref().unwrap_or("The file."),
            "properties": {
                "media_type": { "type": "string", "enum": self.names() },
                "data": { "type": "string", "contentEncoding": "base64", "description": data },
            },
            "required": ["media_type", "data"],
            "additionalProperties": false,
        })
    }

    /// Validates an uploaded file. Returns what is stored about it (its type, size and hash), and its
    /// content.
    pub(crate) fn check(&self, sent: &Value) -> Result<(Value, FileContent), String> {
        let member = |name: &str| {
            sent.get(name)
                .and_then(Value::as_str)
                .filter(|_| sent.as_object().is_some_and(|all| all.len() == 2))
        };
        let (Some(media_type), Some(data)) = (member("media_type"), member("data")) else {
            return Err("it must have `media_type` and `data`, and nothing else".to_owned());
        };
        let known = self.media_types.iter().find(|known| known.name() == media_type);
        let known =
            known.ok_or_else(|| format!("its `media_type` must be one of {}", self.names().join(", ")))?;
        // Line breaks are allowed, because the `base64` command adds them.
        let data = data.replace(['\r', '\n'], "");
        let bytes = BASE64_STANDARD
            .decode(&data)
            .map_err(|_| "its `data` is not base64. Send standard base64 alone, with no `data:` prefix")?;
        if bytes.len() > self.max_bytes {
            return Err(format!("it is larger than {} bytes", self.max_bytes));
        }
        if !bytes.starts_with(known.magic_bytes()) {
            return Err(format!("its content is not {media_type}"));
        }
        let sha256: String = Digest::of(&bytes).as_bytes().iter().map(|byte| format!("{byte:02x}")).collect();
        Ok((
            json!({ "media_type": media_type, "bytes": bytes.len(), "sha256": sha256 }),
            FileContent(data.into()),
        ))
    }
}
