//! Certificates: those that the user trusts, and an authority that only one sandbox does.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::Stream;

const HTTP_1: &[u8] = b"http/1.1";

/// The certificates that the proxy trusts when it connects to a host.
pub(super) struct Roots {
    certificates: Vec<CertificateDer<'static>>,
    connector: TlsConnector,
}

impl Roots {
    /// The system's, and those in `files`.
    pub(super) fn load(files: &[PathBuf]) -> io::Result<Self> {
        let mut certificates = rustls_native_certs::load_native_certs().certs;
        certificates.extend(
            files.iter().flat_map(|file| rustls_native_certs::load_certs_from_paths(Some(file), None).certs),
        );
        certificates.sort_by(|a, b| a.as_ref().cmp(b));
        certificates.dedup();
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(certificates.iter().cloned());
        let versions = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions();
        let mut config =
            versions.map_err(io::Error::other)?.with_root_certificates(store).with_no_client_auth();
        config.alpn_protocols = vec![HTTP_1.into()];
        Ok(Self { certificates, connector: Arc::new(config).into() })
    }

    pub(super) async fn connect(&self, name: &str, stream: Stream) -> io::Result<Stream> {
        let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
        Ok(Box::new(self.connector.connect(name, stream).await?))
    }

    /// As PEM, with the authority's own if there is one.
    pub(super) fn bundle(&self, authority: Option<&Authority>) -> String {
        let mut text = String::new();
        for certificate in
            authority.map(|authority| authority.issuer.der()).into_iter().chain(&self.certificates)
        {
            text += "-----BEGIN CERTIFICATE-----\n";
            for line in certificate.chunks(48) {
                text.extend([&BASE64_STANDARD.encode(line), "\n"]);
            }
            text += "-----END CERTIFICATE-----\n";
        }
        text
    }
}

/// The certificate authority that lets the proxy read one run's HTTPS requests. Its key is never written anywhere.
pub(super) struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    /// One certificate for each host that was reached, however many connections go there.
    issued: Mutex<HashMap<String, Arc<ServerConfig>>>,
}

impl Authority {
    pub(super) fn new() -> Result<Self, rcgen::Error> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "skillcell sandbox");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        CertifiedIssuer::self_signed(params, KeyPair::generate()?)
            .map(|issuer| Self { issuer, issued: Mutex::default() })
    }

    /// Answers the sandbox as the host `name`.
    pub(super) async fn accept(&self, name: String, stream: Stream) -> io::Result<Stream> {
        let config = match crate::locked(&self.issued).entry(name.clone()) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert(self.config(name).map_err(io::Error::other)?.into()).clone(),
        };
        Ok(Box::new(TlsAcceptor::from(config).accept(stream).await?))
    }

    fn config(&self, name: String) -> Result<ServerConfig, Box<dyn std::error::Error + Send + Sync>> {
        let (mut params, key) = (CertificateParams::new([name])?, KeyPair::generate()?);
        params.distinguished_name.push(DnType::CommonName, "skillcell proxy");
        // Python 3.13 checks certificates strictly, and wants all three.
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let chain = vec![params.signed_by(&key, &self.issuer)?.der().clone()];
        let versions = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?;
        let mut config = versions
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        config.alpn_protocols = vec![HTTP_1.into()];
        config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
        Ok(config)
    }
}
