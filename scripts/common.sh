# shellcheck shell=bash
# What the scripts share. They run from the top of the checkout.

say() { echo "==> $*" >&2; }
die() { echo "$*" >&2; exit 1; }
testbed() { scripts/testbed/testbed "$@"; }

# need PROGRAM: installs Debian's package of that name if it is missing.
need() {
  command -v "$1" >/dev/null && return
  if ((EUID != 0)) || ! command -v apt-get >/dev/null; then die "please install $1"; fi
  say "installing $1"
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$1" >/dev/null
}

need_rust() {
  command -v cargo >/dev/null || die "please install Rust 1.95 or later"
  { cargo clippy --version && cargo fmt --version; } >/dev/null 2>&1 || rustup component add clippy rustfmt
}

# stop_at_exit HOST...
stop_at_exit() {
  STARTED=("$@")
  trap stop_hosts EXIT
}

stop_hosts() {
  local host
  # A host that is still starting would come up again after this.
  wait
  for host in "${STARTED[@]}"; do testbed down "$host"; done
}

# use_host NAME: points KUBECONFIG at the disposable cluster that was named, or else at a new testbed.
use_host() {
  if [[ -n ${CTL_TEST_KUBECONFIG:-} ]]; then
    export KUBECONFIG=$CTL_TEST_KUBECONFIG
    return
  fi
  stop_at_exit "$1"
  testbed up "$1" >/dev/null
  eval "$(testbed env "$1")"
}

# build_first_release debug|release: names its binary in CTL_TEST_RELEASED, unless that is set.
build_first_release() {
  [[ -z ${CTL_TEST_RELEASED:-} ]] || return 0
  local commit=c57469d0ee0d61db27d0d56024d253dd07d573c6 target own source status=0
  target=$(realpath "${CARGO_TARGET_DIR:-target}")
  own=$target/released
  # In a shared folder it would replace the binary under test. A copy spares building most dependencies again.
  if [[ ! -d $own/$1 && -d $target/$1 ]]; then
    mkdir -p "$own/$1" && cp -a "$target/$1"/{.fingerprint,build,deps} "$own/$1" || return
  fi
  source=$(mktemp -d)
  local options=(--locked --manifest-path "$source/Cargo.toml" --target-dir "$own" --profile "${1/debug/dev}")
  # Without the clean, cargo could take the copy of today's ctl for a fresh build of these older files.
  git archive "$commit" | tar -C "$source" -x && cargo clean "${options[@]}" --package ctl && cargo build "${options[@]}" &&
    export CTL_TEST_RELEASED=$own/$1/ctl || status=$?
  rm -r "$source"
  return "$status"
}
