#!/bin/sh
# Stands in for several programs, by the name that it is called by, so that a command copied from a
# skill's instructions works as written. It grants nothing: the real programs are beside it.

name=${0##*/}
pip="python -m skillcell_pip"
project=

# Starts the program of this name that comes after the shims on PATH.
real() {
    program=$1
    shift
    IFS=:
    for folder in $PATH; do
        [ "$folder" != /skillcell/bin ] && [ -x "$folder/$program" ] && exec "$folder/$program" "$@"
    done
    echo "$program: command not found" >&2
    exit 127
}

ready() {
    echo "skillcell: no virtual environment was made; the skill's own is already active" >&2
    exit 0
}

# The skill's own files are read-only, and need no execute bit.
change_mode() {
    count=$#
    for word; do
        shift
        [ ! -e "$word" ] && [ -e "$SKILL_DIR/$word" ] || case $word in "$SKILL_DIR"/*) ;; *) set -- "$@" "$word" ;; esac
    done
    [ $# = 1 ] && [ "$count" != 1 ] && exit 0
    real chmod "$@"
}

refuse_workspace() {
    [ -f "$1" ] && script=$(realpath -q -- "$1") || return 0
    folders=$SKILLCELL_SEALED:
    while [ -n "$folders" ]; do
        case $script/ in "${folders%%:*}"/*)
            echo "skillcell: $1 is in the workspace or a granted folder, and a run that holds a secret runs no code from there" >&2
            exit 126
            ;;
        esac
        folders=${folders#*:}
    done
}

# Starts an interpreter. If the workspace lacks the script that it is given, the skill's is used.
interpret() {
    program=$1
    shift
    looking=$SKILL_DIR
    previous=
    for word; do
        shift
        case ${looking:+yes}:$previous:$word in
        yes:-m:venv) ready ;;
        yes:-m:*)
            # A package in the workspace must not hide the skill's package of the same name.
            module=$(printf %s "$word" | tr . /)
            [ -e "$module.py" ] || [ -d "$module" ] || [ ! -e "$SKILL_DIR/$module.py" ] ||
                export PYTHONSAFEPATH=1 PYTHONPATH="$SKILL_DIR${PYTHONPATH:+:$PYTHONPATH}"
            looking=
            # The run has the tools that build a project, and could not fetch them.
            [ "$word" != build ] || [ -e build.py ] || [ -e build/__main__.py ] || [ -e "$SKILL_DIR/build.py" ] ||
                [ ! -x /skillcell/python/bin/pyproject-build ] || { set -- "$@" build && word=--no-isolation; }
            ;;
        yes:*:-c | yes:*:- | yes:*:--eval) looking= ;;
        yes:*:-* | yes:-W:* | yes:-X:* | yes:-o:* | yes:*:run) ;;
        yes:*)
            # In a run that holds a secret, the skill's script comes first and the workspace's is refused.
            for path in "${SKILLCELL_SEALED:+$SKILL_DIR/}$word" "$SKILL_DIR/$word" "$SKILL_DIR/${word##*"${SKILL_DIR##*/}"/}" "$SKILL_DIR/scripts/$word"; do
                [ -f "$path" ] && word=$path && break
            done
            [ -z "$SKILLCELL_SEALED" ] || refuse_workspace "$word"
            looking=
            # A script whose versions conflict with the run's has an environment of its own.
            [ -d /skillcell/apart ] && script=$(realpath -q -- "$word") && own=${script#"$SKILL_DIR"} &&
                own=/skillcell/apart$(printf %s "$own" | sed 's|^/skills/_/|/.skillcell-outside/|')/bin && [ -d "$own" ] && PATH=/skillcell/bin:$own:$PATH
            ;;
        esac
        previous=$word
        set -- "$@" "$word"
    done
    real "$program" "$@"
}

# `a,b` names two Python packages, and `a>=1,<2` one.
check_listed() {
    case $1 in
    *[\<\>=[]*) $pip install -q "$1" ;;
    *) $pip install -q $(printf %s "$1" | tr , ' ') ;;
    esac
}

# Moves `project` up to the nearest folder with a pyproject.toml, or empties it.
find_project() {
    while [ -n "$project" ] && [ ! -f "$project/pyproject.toml" ]; do project=${project%/*}; done
}

# Makes the project importable, if it is one that uv would install. Otherwise it unsets `project`.
enter_project() {
    [ -n "$project" ] && [ -z "$SKILLCELL_SEALED" ] && project=$(realpath -q -- "$project") || project=
    find_project
    grep -qs '^\[build-system]' "${project:-/nowhere}/pyproject.toml" || { project= && return; }
    [ -d "$project/src" ] && code=$project/src || code=$project
    export PYTHONPATH="$code${PYTHONPATH:+:$PYTHONPATH}"
}

# Starts the real uv, which works on a project's files without the network.
real_uv() {
    [ -x /skillcell/uv ] || { echo "skillcell: this run was not given uv; type 'uv $1' in the command itself" >&2 && exit 2; }
    UV_OFFLINE=1 UV_PYTHON=/skillcell/python/bin/python UV_NO_BUILD_ISOLATION=1 /skillcell/uv "$@"
}

# Changes pyproject.toml, from which later runs take their packages.
edit_project() {
    UV_FROZEN=1 real_uv "$@" || exit
    [ $# = 1 ] || [ ! -f uv.lock ] || echo "skillcell: uv.lock was not changed; run 'uv lock' outside the sandbox" >&2
}

# Runs what follows the options of `uv run`, `uvx` or `npx`. The packages are there already, or it fails.
run_tool() {
    while :; do
        case $1 in
        -m | --module) enter_project && interpret python "$@" ;;
        --with) check_listed "$2" && shift 2 || exit ;;
        --with=*) check_listed "${1#*=}" && shift || exit ;;
        --directory) cd "$2" && shift 2 || exit 2 ;;
        --project) project=$2 && shift 2 || exit 2 ;;
        --directory=*) cd "${1#*=}" && shift || exit 2 ;;
        --project=*) project=${1#*=} && shift ;;
        --no-project) project= && shift ;;
        --with-requirements | --from | --package | -p | --python | --extra | --group | --env-file) shift 2 || exit 2 ;;
        -?*) shift ;;
        *) break ;;
        esac
    done
    enter_project
    case $1 in
    *.py | -) interpret python "$@" ;;
    "") echo "$name: nothing to run" >&2 && exit 2 ;;
    esac
    tool=$(printf %s "$1" | sed 's/\(.\)[@=[].*/\1/')
    shift
    command -v "$tool" >/dev/null && exec "$tool" "$@"
    entry=$(sed -n "s/^$tool *= *[\"']\([A-Za-z0-9_.]*\):\([A-Za-z0-9_]*\)[\"'].*/from \1 import \2 as main/p" "$project/pyproject.toml" 2>/dev/null)
    [ -z "$entry" ] || interpret python -c "import sys; sys.argv[0] = '$tool'; $entry; sys.exit(main())" "$@"
    if [ -f "/node_modules/$tool/package.json" ]; then
        program=$(node -p 'const { bin } = require(process.argv[1]); typeof bin == "string" ? bin : Object.values(bin)[0]' "/node_modules/$tool/package.json")
        exec "/node_modules/$tool/$program" "$@"
    fi
    case $name in npx | bunx) tool=npm:$tool ;; esac
    echo "skillcell: not installed: $tool" >&2
    exit 1
}

# Starts the project's own program, or the run's, or else fetches it if the registry has been granted.
run_node_tool() {
    for word; do
        case $word in -*) continue ;; esac
        package=$(printf %s "$word" | sed 's/\(.\)@.*/\1/')
        [ -x "node_modules/.bin/$package" ] && [ -z "$SKILLCELL_SEALED" ] && PATH=$PWD/node_modules/.bin:$PATH
        command -v "$package" >/dev/null || [ -e "/node_modules/$package" ] || [ -z "$SKILLCELL_REGISTRY_IS_OPEN" ] ||
            real "$name" "$@"
        break
    done
    run_tool "$@"
}

# What is meant for the user's project is really installed there. The skill's own packages are there already.
install_packages() {
    verb=$1
    shift
    folder=$PWD previous= named= saves=
    for word; do
        case $previous:$word in
        *:-g | *:--global) folder=/skills/ ;;
        --prefix:* | --cwd:*) folder=$(realpath -qm -- "$word") ;;
        *:-[DEOP] | *:--save*) saves=yes ;;
        *:-*) ;;
        *) named=yes ;;
        esac
        previous=$word
    done
    case $folder in /skills/*) check_installed "$@" ;; esac
    [ -n "$SKILLCELL_REGISTRY_IS_OPEN" ] && { [ -n "$named" ] || [ -f "$folder/package.json" ]; } && real "$name" "$verb" "$@"
    [ -f "$folder/package.json" ] || check_installed "$@"
    if [ -z "$named" ]; then
        grep -qi 'dependencies"' "$folder/package.json" || exit 0
    elif [ -z "$saves" ] && (check_installed "$@" 2>/dev/null); then
        echo "skillcell: the run has these already, so the project was not changed; to add them to it, pass --save" >&2
        exit 0
    fi
    real "$name" "$verb" "$@"
}

# Exits, and with 0 if the Node packages are there already.
check_installed() {
    missing= previous=
    for word; do
        package=$(printf %s "$word" | sed 's/\(.\)@.*/\1/')
        manifest=/node_modules/$package/package.json
        case $previous:$word in
        *:-* | --prefix:* | --cwd:*) ;;
        *@[0-9]*) grep -qs "\"version\": *\"${word##*@}[.\"]" "$manifest" || missing="$missing npm:$word" ;;
        *) [ -e "$manifest" ] || missing="$missing npm:$word" ;;
        esac
        previous=$word
    done
    [ -z "$missing" ] && exit 0
    echo "skillcell: not installed:$missing" >&2
    exit 1
}

# Git gives up at a worktree's `.git` file, which is protected. This removes the rest, after which git has forgotten it.
remove_worktree() {
    said=$(LC_ALL=C real git "$@" 2>&1) && exit 0
    status=$?
    folder=$(printf '%s\n' "$said" | sed -n "1s/^error: failed to delete '\(\/.*\)': .*/\1/p")
    if [ -f "$folder/.git" ] && entry=$(cd "$folder" && realpath -e -- "$(sed -n 's/^gitdir: //p' .git)") && [ -f "$entry/commondir" ]; then
        find "$folder" "$entry" -mindepth 1 -delete 2>/dev/null
        [ "$(ls -A "$folder")" = .git ] && [ ! -e "$entry/gitdir" ] && exit 0
    fi
    printf '%s\n' "$said" >&2
    exit $status
}

case $name:$1 in
git:*) case " $* " in *" worktree remove "*) [ "$1" = worktree ] || [ "$3" = worktree ] && remove_worktree "$@" ;; esac; real git "$@" ;;
pip:* | pip3:*) exec $pip "$@" ;;
uv:-q | uv:--quiet) shift && exec "$0" "$@" ;;
uv:pip) shift && exec $pip "$@" ;;
uv:add)
    shift && $pip install -q "$@" || exit
    project=$PWD && find_project
    case $project:" $* " in ?*:* | *" --script"* | *" --project"* | *" --directory"*) edit_project add "$@" ;; esac
    ;;
uv:remove | uv:version) edit_project "$@" ;;
uv:init | uv:build) real_uv "$@" ;;
uv:sync) echo "skillcell: no .venv was made; 'uv run' has the project's packages" >&2 ;;
uv:venv) ready ;;
uv:tool) case $2 in run) shift 2 && run_tool "$@" ;; install) shift 2 && exec $pip install "$@" ;; esac; exit 2 ;;
chmod:*) change_mode "$@" ;;
uv:run) shift && project=. && run_tool "$@" ;;
uv:--version) echo "uv (skillcell)" ;;
uv:*) echo "skillcell: 'uv $1' works only outside the sandbox" >&2 && exit 2 ;;
uvx:*) run_tool "$@" ;;
npx:* | bunx:*) run_node_tool "$@" ;;
npm:install | npm:i | npm:ci | npm:add | bun:install | bun:i | bun:add) install_packages "$@" ;;
npm:root) echo /node_modules ;;
npm:--prefix) case $3 in install | i | ci) folder=$2 verb=$3 && shift 3 && install_packages "$verb" --prefix "$folder" "$@" ;; esac; real npm "$@" ;;
npm:*) real npm "$@" ;;
tsx:* | ts-node:*) interpret bun "$@" ;;
*) interpret "$name" "$@" ;;
esac
