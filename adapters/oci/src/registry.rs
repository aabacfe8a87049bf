//! Fetches manifests and blobs from a registry, with the credentials that Docker has stored.

use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use docker_credential::DockerCredential;
use futures::StreamExt;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE,
};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use ropewalk_types::Digest;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::documents::parse_digest;
use crate::error::ImageError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a registry may send nothing.
const READ_TIMEOUT: Duration = Duration::from_secs(60);

const MANIFEST_TYPES: &[&str] = &[
    OCI_IMAGE_INDEX_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE,
    IMAGE_MANIFEST_LIST_MEDIA_TYPE,
    IMAGE_MANIFEST_MEDIA_TYPE,
];

/// The name under which `docker login` stores the credentials for Docker Hub.
const DOCKER_HUB_SERVER: &str = "https://index.docker.io/v1/";
/// The user name that goes with an identity token, as `az acr login` stores one.
const IDENTITY_TOKEN_USER: &str = "00000000-0000-0000-0000-000000000000";

/// One repository of a registry.
pub struct Registry {
    client: Client,
    reference: Reference,
    auth: RegistryAuth,
    stop: CancellationToken,
}

impl Registry {
    /// Prepares a client for the image `name`. This may run Docker's credential helper.
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds far faster than AWS-LC"
    )]
    pub fn new(name: &str, stop: CancellationToken) -> Result<Self, ImageError> {
        let reference: Reference = name
            .parse()
            .map_err(|error| ImageError::Invalid(format!("its name is not valid: {error}")))?;
        _ = rustls::crypto::ring::default_provider().install_default();
        let mut config = ClientConfig {
            connect_timeout: Some(CONNECT_TIMEOUT),
            read_timeout: Some(READ_TIMEOUT),
            ..ClientConfig::default()
        };
        let registry = reference.resolve_registry();
        let host = registry.split(':').next().unwrap_or_default();
        if host == "localhost" || host.parse().is_ok_and(|ip: Ipv4Addr| ip.is_loopback()) {
            // Like Docker, this speaks plain HTTP to a registry on this machine. Such a request
            // must not take the password to the user's proxy. The client ignores the proxy
            // variables only if it is given a proxy, so it gets one that never applies.
            config.protocol = ClientProtocol::Http;
            config.http_proxy = Some(format!("http://{registry}"));
            config.no_proxy = Some(format!("*,{host}"));
        }
        Ok(Self {
            client: Client::try_from(config)?,
            auth: stored_credentials(reference.registry()),
            reference,
            stop,
        })
    }

    /// Returns the digest that the image's tag points to.
    pub fn resolve(&self) -> Result<Digest, ImageError> {
        parse_digest(
            &self.wait(
                self.client
                    .fetch_manifest_digest(&self.reference, &self.auth),
            )??,
        )
    }

    pub fn manifest(&self, digest: Digest) -> Result<Vec<u8>, ImageError> {
        let reference = self.reference.clone_with_digest(format!("sha256:{digest}"));
        let pull = self
            .client
            .pull_manifest_raw(&reference, &self.auth, MANIFEST_TYPES);
        Ok(self.wait(pull)??.0.into())
    }

    /// Passes a blob to `take_chunk` piece by piece. The client has to have fetched a manifest
    /// first, because that is how it learns the credentials.
    pub fn download(
        &self,
        digest: Digest,
        mut take_chunk: impl FnMut(&[u8]) -> Result<(), ImageError>,
    ) -> Result<(), ImageError> {
        let name = format!("sha256:{digest}");
        let mut stream =
            self.wait(self.client.pull_blob_stream(&self.reference, name.as_str()))??;
        while let Some(chunk) = self.wait(stream.next())? {
            take_chunk(&chunk.map_err(|error| download_error(error, digest))?)?;
        }
        Ok(())
    }

    fn wait<T>(&self, future: impl Future<Output = T>) -> Result<T, ImageError> {
        let result = Handle::current().block_on(self.stop.run_until_cancelled(future));
        result.ok_or(ImageError::Stopped)
    }
}

/// The client checks a blob's digest at its end, and reports a mismatch as an error of the stream.
fn download_error(error: io::Error, digest: Digest) -> ImageError {
    match error.get_ref() {
        Some(inner) if inner.is::<oci_client::errors::DigestError>() => {
            ImageError::DigestMismatch(digest)
        }
        _ => ImageError::Unavailable(error.into()),
    }
}

/// Without usable credentials the pull is anonymous, which is enough for a public image. The reason
/// is not kept, because the output of a credential helper may contain a password.
fn stored_credentials(registry: &str) -> RegistryAuth {
    let server = if registry == "docker.io" {
        DOCKER_HUB_SERVER
    } else {
        registry
    };
    match docker_credential::get_credential(server) {
        Ok(DockerCredential::UsernamePassword(user, password)) => {
            RegistryAuth::Basic(user, password)
        }
        Ok(DockerCredential::IdentityToken(token)) => {
            RegistryAuth::Basic(IDENTITY_TOKEN_USER.to_owned(), token)
        }
        Err(_) => RegistryAuth::Anonymous,
    }
}
