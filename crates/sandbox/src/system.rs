//! The allow-list of host files that every sandbox sees: the system's programs and what they need.

use std::path::Path;

pub(crate) const PROGRAMS: &[&str] = &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"];

/// Settings and caches that programs fail without. None of them holds a credential.
pub(crate) const SETTINGS: &[&str] = &[
    "/etc/alternatives",
    "/etc/ca-certificates",
    "/etc/chromium",
    "/etc/chromium.d",
    "/etc/crypto-policies",
    "/etc/fonts",
    "/etc/groff",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/magic",
    "/etc/matplotlibrc",
    "/etc/maven/logging",
    "/etc/maven/m2.conf",
    "/etc/mime.types",
    "/etc/os-release",
    "/etc/papersize",
    "/etc/perl",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/cert.pem",
    "/etc/pki/tls/certs",
    "/etc/protocols",
    "/etc/services",
    "/etc/ssl/cert.pem",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
    "/etc/texmf",
    "/var/cache/fontconfig",
    "/var/lib/ghostscript",
    "/var/lib/libreoffice",
    "/var/lib/texmf",
    "/var/spool/libreoffice",
];

/// Folders whose names carry a version: the parent, and how the names start.
pub(crate) const VERSIONED: &[(&str, &[&str])] = &[
    ("/etc", &["ImageMagick-", "java", "ld-musl-", "libreoffice", "php"]),
    ("/opt", &["google", "libreoffice"]),
];

/// Parts of `/usr` where applications and their credentials are commonly deployed.
pub(crate) const NOT_PROGRAMS: &[&str] =
    &["/usr/src", "/usr/app", "/usr/home", "/usr/local/etc", "/usr/local/src", "/usr/local/var"];

/// Whether every sandbox sees this host path, under the same name.
pub fn is_system_path(path: &Path) -> bool {
    let under = |folders: &[&str]| folders.iter().any(|folder| path.starts_with(folder));
    let is_versioned = |(parent, starts): &(&str, &[&str])| {
        path.strip_prefix(parent)
            .is_ok_and(|rest| starts.iter().any(|start| rest.to_string_lossy().starts_with(start)))
    };
    (under(PROGRAMS) && !under(NOT_PROGRAMS)) || under(SETTINGS) || VERSIONED.iter().any(is_versioned)
}
