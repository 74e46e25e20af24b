# What the build needs around it: Python and git. The compilers are pinned downloads in the cache, but for the one from
# an ARM machine to x86_64. The image holds nothing of the project, which is mounted when a container starts, so editing
# the project never rebuilds it.
ARG BASE_IMAGE=debian:bookworm-slim
FROM ${BASE_IMAGE}

# A Debian mirror to try before the image's own.
ARG MIRROR=

# `build.py` puts the host's apt.conf and CA bundle beside this file, if the host has them.
COPY . /tmp/host/

RUN set -eu; \
    export DEBIAN_FRONTEND=noninteractive; \
    if [ -f /tmp/host/apt.conf ]; then export APT_CONFIG=/tmp/host/apt.conf; fi; \
    if [ -n "$MIRROR" ]; then \
        echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $MIRROR" \
            "$(. /etc/os-release; echo "$VERSION_CODENAME") main" > /etc/apt/sources.list; \
    fi; \
    case "$(dpkg --print-architecture)" in \
        amd64) cross= ;; \
        arm64) cross=g++-x86-64-linux-gnu ;; \
        *) echo "the base image must be for amd64 or arm64" >&2; exit 1 ;; \
    esac; \
    apt-get update; \
    apt-get install --yes --no-install-recommends -o Dpkg::Options::=--force-unsafe-io \
        ca-certificates $cross git python3 python3-venv; \
    rm -rf /tmp/host /var/cache/apt/archives/*.deb /var/cache/apt/*.bin
