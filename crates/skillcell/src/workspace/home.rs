//! The paths in a user's home that stay protected when a folder above them is granted.

use std::path::PathBuf;

use skillcell_sandbox::Shield;

use crate::host::Host;

/// Keys, tokens, passwords, and the histories into which they are typed.
const KEY_STORES: &str = "
    .ssh .gnupg .password-store .pki .netrc .authinfo .authinfo.gpg .pgpass .my.cnf .mylogin.cnf .Xauthority .vault-token
    .aws .azure .oci .kube .docker .boto .s3cfg .config/gcloud .config/doctl .config/rclone .config/containers/auth.json
    .terraform.d/credentials.tfrc.json .terraformrc .config/sops .config/op .config/1Password .config/Bitwarden
    .git-credentials .config/git/credentials .config/gh .config/hub .config/glab-cli .config/github-copilot
    .npmrc .yarnrc.yml .pypirc .cargo/credentials .cargo/credentials.toml .gem/credentials .m2/settings.xml
    .gradle/gradle.properties .cache/huggingface/token .huggingface/token .kaggle
    .claude.json .claude/.credentials.json .codex/auth.json .gemini/oauth_creds.json .local/share/opencode/auth.json
    .local/share/keyrings .local/share/kwalletd .local/share/python_keyring .local/share/pki Library/Keychains
    .mozilla .thunderbird .librewolf .config/mozilla .config/google-chrome .config/google-chrome-beta .config/chromium
    .config/BraveSoftware .config/microsoft-edge .config/vivaldi .config/opera snap/firefox snap/chromium .var/app
    .config/Code .config/Cursor .config/Slack .config/discord .config/Signal
    .bash_history .zsh_history .local/share/fish/fish_history .python_history .psql_history .mysql_history";

/// What a login, a shell, the desktop or an everyday tool runs or obeys without being asked.
const START_UP: &str = "
    .profile .bashrc .bash_profile .bash_login .bash_logout .bash_aliases .bash_completion .bashrc.d .inputrc
    .zshrc .zshenv .zprofile .zlogin .zlogout .oh-my-zsh .cshrc .tcshrc .login .kshrc .config/fish .config/nushell
    .xinitrc .xprofile .xsession .xsessionrc .pam_environment .forward .config/environment.d .config/autostart
    .config/systemd .local/share/systemd .local/share/dbus-1 .local/share/applications .config/mimeapps.list
    .config/plasma-workspace .config/i3 .config/sway .config/hypr .local/share/gnome-shell Library/LaunchAgents
    .local/share/bash-completion .config/direnv .local/share/direnv .config/mise .tmux.conf .config/tmux
    .gitconfig .config/git .vimrc .vim .config/nvim .local/share/nvim .emacs .emacs.d .vscode-server
    .cargo/env .cargo/config.toml .nvm .pyenv .config/pip .pip .config/uv .condarc .curlrc .wgetrc .gdbinit
    bin .local/bin .local/lib";

/// Each as an absolute path, which need not exist. The folders on the user's `PATH` are among them.
pub(super) fn protected_paths(host: &Host) -> Vec<(PathBuf, Shield)> {
    let programs = std::env::split_paths(host.variable("PATH").unwrap_or_default());
    let mut paths =
        Vec::from_iter(programs.filter(|path| path.is_absolute()).map(|path| (path, Shield::ReadOnly)));
    let Some(home) = &host.home else { return paths };
    for (list, shield) in [(KEY_STORES, Shield::Hidden), (START_UP, Shield::ReadOnly)] {
        for path in list.split_whitespace() {
            paths.push((home.join(path), shield));
            paths.extend(moved(host, path).map(|path| (path, shield)));
        }
    }
    paths
}

/// Where a path is if the user has moved its base folder.
fn moved(host: &Host, path: &str) -> Option<PathBuf> {
    let bases =
        [(".config/", "XDG_CONFIG_HOME"), (".local/share/", "XDG_DATA_HOME"), (".cache/", "XDG_CACHE_HOME")];
    let moved = bases.into_iter().find_map(|(usual, variable)| {
        Some(PathBuf::from(host.variable(variable)?).join(path.strip_prefix(usual)?))
    });
    moved.filter(|path| path.is_absolute())
}
