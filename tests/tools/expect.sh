# The shell tests source this. It sets `root` to the checkout and changes to a temporary folder.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# Usage: expect STATUS TEXT COMMAND...
# Ends the test unless the command exits with STATUS and its output contains TEXT.
expect() {
  local output status=0
  output=$("${@:3}" 2>&1) || status=$?
  [[ $status == "$1" && $output == *"$2"* ]] && return
  printf '%s\nLine %s: expected status %s and "%s", got status %s and the output above.\n' \
    "$output" "${BASH_LINENO[0]}" "$1" "$2" "$status" >&2
  exit 1
}
