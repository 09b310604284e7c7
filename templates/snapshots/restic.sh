# shellcheck shell=sh disable=SC2016,SC3040  # jq expands its own variables, and BusyBox has pipefail
set -o pipefail

# restic removes its lock only if the signal reaches it.
start() { "$@" & child=$!; }
trap 'kill "${child:-}" 2>/dev/null || true; wait; exit 143' TERM

# Left to itself, restic tries a store that is down for a quarter of an hour.
probe() {
  began=$(date +%s) code=0
  timeout 20 restic "$@" >/dev/null 2>/tmp/probe || code=$?
  [ "$code" != 0 ] || return 0
  if [ "$(($(date +%s) - began))" -lt 20 ]; then
    cat /tmp/probe >&2
  else
    grep -v 'cleaning up\|context canceled\|Is there a repository' /tmp/probe | head -n 1 >&2 || true
    echo "the repository has not answered for 20s" >&2
  fi
  return "$code"
}

# Makes the repository if there is none, and proves that it can be written.
prepare() {
  probe unlock && status=0 || status=$?
  [ "$status" = 0 ] || [ "$status" = 10 ] || exit "$status"
  # Another plane may be making it at this moment.
  [ "$status" = 0 ] || restic init --quiet || probe unlock
  restic cat config --retry-lock 2m >/dev/null
}

# take PLANE TAGS HOW_LONG_TO_WAIT_FOR_OTHERS [FLAG_OF_FORGET...]
take() {
  plane=$1 tags=$2 patience=$3
  shift 3
  cd /snapshot || exit
  taken=$(date -u -r snapshot.db +%Y-%m-%dT%H:%M:%SZ)
  for file in /keys/*; do jq -n --arg name "${file##*/}" --rawfile text "$file" '{($name): $text}'; done |
    jq -s --slurpfile plane /plane/plane.json --arg taken "$taken" '$plane[0] + {taken: $taken, keys: add}' >plane.json
  start restic backup --quiet --json --retry-lock 10m --host "$plane" --tag "$tags" \
    --time "$(date -r snapshot.db '+%Y-%m-%d %H:%M:%S')" plane.json snapshot.db >/tmp/summary
  # Removes the locks that killed runs left half an hour ago or more.
  probe unlock
  wait "$child"
  saved=$(jq -ce --arg time "$taken" 'select(.snapshot_id) | {time: $time, id: .snapshot_id}' /tmp/summary)
  if [ "$#" != 0 ]; then
    start restic forget --quiet --prune --retry-lock "$patience" --host "$plane" --tag ctl --group-by host,tags "$@"
    # 11 is someone else's lock, and a later run catches up.
    wait "$child" || [ "$?" = 11 ] || { echo "the snapshot is saved, and old ones cannot be removed" >&2; exit 1; }
  fi
  echo "$saved" | tee /dev/termination-log
}

# Reading takes no lock, so a stale one cannot hold up a recovery, and credentials that only read will do.
read_only() {
  start restic --no-lock --quiet "$@"
  probe cat config --no-lock || { kill "$child" 2>/dev/null || true; return 1; }
  wait "$child"
}

# fetch ID FOLDER
fetch() {
  rm -rf "$2"
  mkdir -p "$2"
  read_only dump "$1" /snapshot.db >"$2/snapshot.db"
}

# check ID
check() { read_only dump "$1" /snapshot.db >/dev/null; }

list() {
  read_only snapshots --json --tag ctl | jq -c 'map({id, time, plane: .hostname, sizeBytes: .summary.total_bytes_processed,
    namespace: (.tags | map(select(startswith("namespace=")))[0][10:]), beforeUpgrade: (.tags | any(. == "before-upgrade"))})'
}

# describe ID
describe() {
  restic --no-lock ls --json "$1" /snapshot.db >/tmp/listing &
  restic --no-lock dump "$1" /plane.json >/tmp/plane.json
  wait "$!"
  jq -c --rawfile contents /tmp/plane.json 'select(.path == "/snapshot.db") | {size, contents: $contents}' /tmp/listing
}

# dump ID
dump() { restic --no-lock --quiet dump "$1" /snapshot.db; }

# answer COMMAND...: stays until the caller hangs up, because the host drops what is unread when a command ends.
answer() {
  exec 2>/tmp/error
  "$@"
  read -r _
}

idle() {
  start sleep 86400
  wait "$child"
}

"$@"
