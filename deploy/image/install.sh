#!/bin/sh
# Gives a Debian or Ubuntu system what a sandbox needs, and the packages named as arguments. What it has already stays,
# so a base image that has everything needs no network.
set -eu
export DEBIAN_FRONTEND=noninteractive

for pair in curl:curl git:git jq:jq node:nodejs npm:npm python3:python3 unzip:unzip update-ca-certificates:ca-certificates; do
    command -v "${pair%:*}" >/dev/null || set -- "$@" "${pair#*:}"
done
command -v uv >/dev/null || set -- "$@" python3-pip
if [ $# -gt 0 ]; then
    apt-get update -qq
    apt-get install -y -qq --no-install-recommends "$@"
    rm -rf /var/lib/apt/lists/*
fi
command -v uv >/dev/null ||
    PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --quiet --no-cache-dir --only-binary=:all: uv==0.13.15
getent passwd 1000 >/dev/null || useradd --uid 1000 --create-home user
