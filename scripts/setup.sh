# shellcheck shell=bash
# Sourced by the project's commands, to install what they need and to build.
# Everything here prints to stderr, so that a command's own output stands alone.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)}

# What the tool, the tests and the examples are built with.
# shellcheck disable=SC2034  # for the scripts that source this
libraries=(libasio-dev libsqlite3-dev libpq-dev libmariadb-dev libhiredis-dev librabbitmq-dev libssl-dev
  libcpp-httplib-dev pkgconf nlohmann-json3-dev libcli11-dev libcsv-dev libcctz-dev tzdata
  libpqxx-dev libmysqlcppconn-dev libsoci-dev libsqlitecpp-dev)
# And the benchmarks.
# shellcheck disable=SC2034
peers=(libbenchmark-dev libev-dev libevent-dev libuv1-dev)

installed() {
  dpkg-query --show --showformat='${db:Status-Status}\n' "$1" 2>/dev/null | grep -x installed >/dev/null
}

# need PACKAGE...: the build tools and these Debian packages.
need() {
  local packages=(g++ cmake ninja-build "$@") missing=() package as_root=()

  if [[ -n ${KNELL_NO_INSTALL:-} ]] || ! command -v apt-get || ! command -v dpkg-query; then
    echo "Installing nothing. This needs the following, under their Debian names: ${packages[*]}" >&2
    for package in cmake ninja; do
      command -v "$package" || { echo "$package is not on the PATH. Install it and run this again." >&2; exit 1; }
    done
    return
  fi >/dev/null

  for package in "${packages[@]}"; do
    installed "$package" || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "Packages are missing, and there is no sudo. As root, run: apt-get install ${missing[*]}" >&2
      exit 1
    fi
    as_root=(sudo)
  fi
  echo "Installing: ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq >&2 || echo "Going on with the package lists as they are." >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get -o DPkg::Lock::Timeout=600 install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# from_conda_forge FOLDER PACKAGE...: installs them there, unless that has been done.
from_conda_forge() {
  [[ ! -d $1/conda-meta ]] || return 0
  command -v micromamba >/dev/null || { echo "This needs micromamba on the PATH, to fetch: ${*:2}" >&2; exit 1; }
  micromamba create --quiet --yes --prefix "$1" --override-channels --channel conda-forge "${@:2}" >&2
}

# configure PRESET: silent unless it fails. CI treats warnings as errors.
configure() {
  local log
  log=$(cd "$root" && cmake --preset "$1" --no-warn-unused-cli \
    "-DCMAKE_COMPILE_WARNING_AS_ERROR=${KNELL_WERROR:-OFF}" 2>&1) || { echo "$log" >&2; exit 1; }
}

# build PRESET [TARGET...]
build() {
  local targets=("${@:2}")
  configure "$1"
  cmake --build "$root/build/$1" --parallel "$jobs" --target "${targets[@]:-all}" |
    sed '/^ninja: no work to do/d' >&2
}
