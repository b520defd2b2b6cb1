//! Which variables can hold a secret.

use crate::text::pattern;

/// In a grant, this stands for the credentials that the user's npm has for its registries.
pub(crate) const REGISTRIES: &str = "SKILLCELL_REGISTRIES";

/// Whether programs find code, settings, proxies or certificates by this variable, or skillcell sets it.
pub(crate) fn is_reserved(name: &str) -> bool {
    let exact = pattern!(
        r"^(PATH|HOME|USER|LOGNAME|SHELL|PWD|OLDPWD|IFS|ENV|CDPATH|GLOBIGNORE|SHELLOPTS|BASHOPTS|PS[0-4]|PROMPT_COMMAND|ZDOTDIR|TERM|TERMINFO|TZ|TZDIR|TMP|TEMP|TMPDIR|LANG|LANGUAGE|LOCPATH|NLSPATH|GCONV_PATH|GLIBC_TUNABLES|HOSTALIASES|EDITOR|VISUAL|PAGER|BROWSER|LESSOPEN|CLASSPATH|_?JAVA_OPTIONS|JAVA_TOOL_OPTIONS|JDK_JAVA_OPTIONS|PHPRC|PHP_INI_SCAN_DIR|VIRTUAL_ENV|CURL_HOME|WGETRC|NETRC|TAR_OPTIONS|MAKEFILES|AWKPATH|MATPLOTLIBRC|MPLBACKEND|MPLCONFIGDIR|GEM_HOME|GEM_PATH|NODE_(OPTIONS|PATH|USE_ENV_PROXY|EXTRA_CA_CERTS|TLS_REJECT_UNAUTHORIZED)|SSLKEYLOGFILE|CLAUDE_SKILL_DIR|(HTTPS?|ALL|NO)_PROXY)$"
    );
    let family = pattern!(
        r"^(LD_|DYLD_|BASH_|LC_|XDG_|PYTHON|PERL|RUBY|BUN_|OPENSSL_|SSL_CERT_|NPM_CONFIG_|GIT_|R_|SKILL_|SKILLCELL_|WEKNORA_S)|_CA_(BUNDLE|CERTS)$"
    );
    // `GIT_TOKEN` and `PYTHONANYWHERE_API_KEY` mean nothing to git or Python.
    let is_credential = pattern!(r"_(TOKEN|KEY|SECRET|PASSWORD|PAT|USERNAME)$");
    let name = name.to_ascii_uppercase();
    exact.is_match(&name)
        || family.is_match(&name)
            && (!is_credential.is_match(&name)
                || name.starts_with("LD_") && !name.ends_with("_KEY")
                || name.starts_with("SKILLCELL_"))
}

/// It never quotes a name that is malformed, which may be a value given in the wrong place.
pub(crate) fn check(name: &str) -> Result<(), String> {
    if !pattern!(r"^[A-Za-z_][A-Za-z0-9_]{0,127}$").is_match(name) {
        Err("a secret's name is a variable's, such as API_KEY: letters, digits and underscores, with no value".into())
    } else if is_reserved(name) {
        Err(format!(
            "`{name}` is reserved: it changes how programs start or connect, so it cannot be a secret"
        ))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_that_steer_programs_are_refused_and_ordinary_ones_are_not() {
        for name in [
            "PATH",
            "LD_PRELOAD",
            "ld_audit",
            "PYTHONPATH",
            "NODE_OPTIONS",
            "BASH_ENV",
            "https_proxy",
            "GIT_SSH_COMMAND",
            "SKILL_DIR",
            "REQUESTS_CA_BUNDLE",
            "SKILLCELL_SECRET_KEY",
            "A=b",
            "1A",
            "",
        ] {
            assert!(super::check(name).is_err(), "{name}");
        }
        for name in [
            "API_KEY",
            "GITHUB_TOKEN",
            "GIT_TOKEN",
            "NODE_AUTH_TOKEN",
            "PYTHONANYWHERE_API_KEY",
            "LD_SDK_KEY",
            "JIRA_URL",
            "key",
        ] {
            assert_eq!(super::check(name), Ok(()));
        }
    }
}
