//! TLS to PostgreSQL, with libpq's options. Unlike libpq, it checks the certificate in every mode, and the name in all but `verify-ca`.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::{rfc4519::COMMON_NAME, rfc5280::ID_CE_SUBJECT_ALT_NAME};

use crate::host::Host;
use crate::store::sql::Outcome;

/// The options that are read here, and not by the client.
pub(super) const OPTIONS: [&str; 4] = ["sslmode", "sslrootcert", "sslcert", "sslkey"];

/// How a connection is secured.
pub(super) struct Tls {
    mode: String,
    authority: Option<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
}

impl Tls {
    /// What the URL leaves open comes from libpq's variables, and then from its files in the home.
    pub fn new(host: &Host, options: &BTreeMap<&str, String>) -> Self {
        let given = |name: &str| {
            options.get(name).map(String::as_str).or(host.variable(&format!("PG{}", name.to_uppercase())))
        };
        let file = |name: &str, usual: &str| match given(name) {
            _ if given("sslmode") == Some("disable") => None,
            Some("system") => None,
            Some(path) => Some(host.expand(path.as_ref(), &host.cwd)),
            None => Some(host.home.as_ref()?.join(".postgresql").join(usual)).filter(|path| path.is_file()),
        };
        Self {
            mode: given("sslmode").unwrap_or("prefer").into(),
            authority: file("sslrootcert", "root.crt"),
            certificate: file("sslcert", "postgresql.crt"),
            key: file("sslkey", "postgresql.key"),
        }
    }

    /// In the words that the client knows.
    pub fn mode(&self) -> &str {
        match &*self.mode {
            "verify-ca" | "verify-full" => "require",
            "allow" => "prefer",
            other => other,
        }
    }

    pub fn client_config(&self) -> Outcome<ClientConfig> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let own = self.authority.as_ref().map(certificates_in).transpose()?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            own.clone().unwrap_or_else(|| rustls_native_certs::load_native_certs().certs),
        );
        // Anybody can have a certificate for some name from a public authority.
        let checks_name = self.mode != "verify-ca" || own.is_none();
        let verifier =
            Verifier { roots, own, checks_name, algorithms: provider.signature_verification_algorithms };
        let config = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let config = config.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let Some(certificate) = &self.certificate else { return Ok(config.with_no_client_auth()) };
        let key = self.key.as_ref().unwrap_or(certificate);
        let key = PrivateKeyDer::from_pem_file(key).map_err(|cause| {
            io::Error::other(format!(
                "`sslkey` must name a key with no password, and {} gives: {cause}",
                key.display()
            ))
        })?;
        Ok(config.with_client_auth_cert(certificates_in(certificate)?, key)?)
    }
}

fn certificates_in(path: &PathBuf) -> io::Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    all.map_err(|cause| {
        io::Error::other(format!("the certificates in {} cannot be read: {cause}", path.display()))
    })
}

/// Judges the server's certificate.
#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    /// The content of the user's own file of authorities. It can hold the server's very certificate.
    own: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let parsed = ParsedCertificate::try_from(leaf)?;
        let fields = || Certificate::from_der(leaf).map_err(|_| CertificateError::BadEncoding);
        if self.own.iter().flatten().any(|own| own == leaf) {
            check_dates(&fields()?, now)?;
        } else {
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        }
        if self.checks_name && !(self.own.is_some() && has_only_common_name(&fields()?, &name.to_str())) {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn check_dates(certificate: &Certificate, now: UnixTime) -> Result<(), CertificateError> {
    let validity = certificate.tbs_certificate.validity;
    if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
        Err(CertificateError::NotValidYet)
    } else if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
        Err(CertificateError::Expired)
    } else {
        Ok(())
    }
}

/// PostgreSQL's manual makes a certificate that has the host's name only as its subject.
fn has_only_common_name(certificate: &Certificate, host: &str) -> bool {
    let fields = &certificate.tbs_certificate;
    let has_other_names =
        fields.extensions.iter().flatten().any(|extension| extension.extn_id == ID_CE_SUBJECT_ALT_NAME);
    let common = fields.subject.0.iter().flat_map(|part| part.0.iter()).find(|part| part.oid == COMMON_NAME);
    !has_other_names && common.is_some_and(|name| name.value.value().eq_ignore_ascii_case(host.as_bytes()))
}
