//! Why an image could not be fetched or unpacked.

use std::io;
use std::path::PathBuf;

use oci_client::errors::{OciDistributionError, OciErrorCode};
use ropewalk_types::{Digest, text};

/// Why an image could not be fetched or unpacked. The text does not name the image.
#[derive(Debug, thiserror::Error)]
pub enum ImageError {
    /// The caller's cancellation token was cancelled.
    #[error("the pull was stopped")]
    Stopped,
    /// The registry wants a sign-in, or does not accept the stored one.
    #[error("its registry refused access")]
    Unauthorized(#[source] Box<OciDistributionError>),
    /// The registry does not have the image.
    #[error("its registry does not have it")]
    NotFound(#[source] Box<OciDistributionError>),
    /// The registry could not be reached, or could not answer.
    #[error("its registry is not available: {}", innermost_cause(&**.0))]
    Unavailable(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// A file of an image layout could not be read.
    #[error("cannot read {}: {source}", path.display())]
    Unreadable {
        /// The file in the layout's folder.
        path: PathBuf,
        /// The operating system's error.
        source: io::Error,
    },
    /// A manifest or a layer does not have the content that its digest promises.
    #[error("the content of sha256:{0} does not match that digest")]
    DigestMismatch(Digest),
    /// The image does not follow the OCI format, or cannot run on this machine.
    #[error("{0}")]
    Invalid(String),
    /// The image needs more disk space than it may have.
    #[error("it needs more than the {} MiB that it may use on this disk", .limit_bytes >> 20)]
    TooLarge {
        /// The space that the image was allowed.
        limit_bytes: u64,
    },
    /// A layer is not a valid archive, or its files could not be written.
    #[error("a layer cannot be unpacked: {0}")]
    Unpack(#[from] io::Error),
}

impl ImageError {
    /// Returns advice for the user on what to do about the error.
    pub fn hint(&self) -> &'static str {
        match self {
            Self::Stopped => "run the command again",
            Self::Unauthorized(_) => {
                "check the image's name, and sign in to its registry with `docker login`"
            }
            Self::NotFound(_) => "check the image's name and tag",
            Self::Unavailable(_) => "check the registry's name and the network, and try again",
            Self::Unreadable { .. } => {
                "name a folder with an OCI image layout, such as `skopeo copy` writes"
            }
            Self::DigestMismatch(_) => {
                "the image is damaged or was tampered with; push or copy it again"
            }
            Self::TooLarge { .. } => {
                "use a smaller image, or free some space with `ropewalk clean`"
            }
            Self::Unpack(_) if self.is_disk_full() => "free some space with `ropewalk clean`",
            Self::Invalid(_) | Self::Unpack(_) => "name another image, or build this one again",
        }
    }

    /// Whether a full disk caused the error.
    pub fn is_disk_full(&self) -> bool {
        matches!(self, Self::Unpack(error) if error.kind() == io::ErrorKind::StorageFull)
    }
}

impl From<OciDistributionError> for ImageError {
    fn from(error: OciDistributionError) -> Self {
        use OciDistributionError as Oci;
        use OciErrorCode::{Denied, Toomanyrequests, Unauthorized};

        let has_code = |wanted: &[OciErrorCode]| match &error {
            Oci::RegistryError { envelope, .. } => envelope
                .errors
                .iter()
                .any(|error| wanted.contains(&error.code)),
            _ => false,
        };
        match error {
            _ if has_code(&[Unauthorized, Denied]) => Self::Unauthorized(error.into()),
            _ if has_code(&[Toomanyrequests]) => Self::Unavailable(error.into()),
            Oci::UnauthorizedError { .. }
            | Oci::AuthenticationFailure(_)
            | Oci::ServerError { code: 403, .. } => Self::Unauthorized(error.into()),
            Oci::RegistryError { .. } | Oci::ServerError { code: 404, .. } => {
                Self::NotFound(error.into())
            }
            Oci::DigestError(error) => Self::Invalid(format!(
                "its registry sent content with another digest: {error}"
            )),
            _ => Self::Unavailable(error.into()),
        }
    }
}

/// An HTTP client's own message only says that a request failed. Its last source says why.
fn innermost_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    text::excerpt(&error.to_string(), 500)
}
