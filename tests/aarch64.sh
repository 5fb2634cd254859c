#!/usr/bin/env bash
# Run Python for aarch64 under qemu, with mpimr and what its tests need: tests/aarch64.sh PYTHON_ARGUMENTS...
# Needs Debian or Ubuntu with qemu-user-static, and uv. It installs only into build/aarch64, and needs no root.
set -euo pipefail
cd "$(dirname "$0")/.."
home=$PWD/build/aarch64
root=$home/root

if [[ ! -e $home/unpacked ]]; then
    # With lists of its own and an empty status file, apt downloads every dependency, and leaves the machine alone.
    mkdir -p "$home"/{lists,archives}/partial "$root"
    touch "$home/status"
    apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
        -o Dir::State::Lists="$home/lists" -o Dir::State::status="$home/status" -o Dir::Cache="$home")
    "${apt[@]}" update
    "${apt[@]}" install --yes --download-only --no-install-recommends python3 libstdc++6
    for package in "$home"/archives/*.deb; do
        dpkg --extract "$package" "$root"
    done
    touch "$home/unpacked"
fi

# The default, "max", spends much of its time on pointer authentication. This is the core of Graviton2 and Altra.
python=(qemu-aarch64-static -cpu neoverse-n1 -L "$root" "$root/usr/bin/python3")
version=$("${python[@]}" -c 'import sysconfig; print(sysconfig.get_python_version())')
"${UV:-uv}" pip install --quiet --target "$home/packages" --only-binary :all: --python-version "$version" \
    --python-platform aarch64-manylinux_2_34 --requirements pyproject.toml --extra test

PYTHONPATH=$PWD/src:$home/packages exec "${python[@]}" "$@"
