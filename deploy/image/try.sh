#!/bin/sh
# Starts each program of a built image under the restrictions that the chart sets.
set -eu

image=${1:?usage: $0 IMAGE}
for program in /usr/local/bin/taintgate /usr/local/bin/kubectl-ntp /manager; do
    docker run --rm --read-only --cap-drop=ALL --security-opt=no-new-privileges --network=none \
        --entrypoint "$program" "$image" --version
done
