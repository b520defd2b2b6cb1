apiVersion: v2
name: skillcell
description: Runs Agent Skills in sandboxes, for many tenants. See docs/operating.md.
version: 0.2.0
appVersion: 0.2.0
# Earlier API servers cannot close an exec's standard input.
kubeVersion: ">= 1.30.0-0"
