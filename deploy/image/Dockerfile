# The image of remote sandboxes, and of the server in the chart.
# `skillcell image build` builds it, and so does, from the repository's root:
#   docker build --file deploy/image/Dockerfile --tag NAME .
ARG RUST=docker.io/library/rust:1-bookworm
ARG BASE=docker.io/library/debian:trixie-slim

FROM ${RUST} AS program
COPY Cargo.toml Cargo.lock /source/
COPY crates /source/crates
COPY deploy /source/deploy
RUN cd /source && cargo build --profile dist --locked --features cluster && cp target/dist/skillcell /skillcell

FROM ${BASE}
USER root
# More of Debian's packages, such as "libreoffice-writer poppler-utils".
ARG PACKAGES=
COPY deploy/image/install.sh /usr/local/share/skillcell/install.sh
RUN sh /usr/local/share/skillcell/install.sh ${PACKAGES}
COPY --from=program /skillcell /usr/local/bin/skillcell
RUN skillcell --version
USER 1000:1000
