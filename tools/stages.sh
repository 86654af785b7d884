# Runs named stages and records their results, so that an interrupted check can resume. A script
# sources this in the root of a git checkout, declares its stages and calls run_stages.
stages=()
declare -A stage_commands

# Usage: stage NAME COMMAND
# COMMAND is a line of bash. It builds what it needs, so that any stage can run alone.
stage() {
  stages+=("$1")
  stage_commands[$1]=$2
}

# Prints a hash of the names, contents and executable bits of all files that git does not ignore.
tree_hash() {
  local file files=()
  while IFS= read -rd '' file; do
    if [[ -f $file ]]; then files+=("$file"); fi
  done < <(git ls-files -z --cached --others --exclude-standard | LC_ALL=C sort -zu)
  ((${#files[@]} > 0)) || { echo "$PWD is not a git checkout; clone the repository." >&2 && return 1; }
  {
    sha256sum -- "${files[@]}"
    for file in "${files[@]}"; do if [[ -x $file ]]; then echo "$file"; fi; done
  } | sha256sum | cut -c 1-16
}

# Usage: read_record NAME HASH
# Sets `result` and `seconds`. A result counts only for the tree that produced it.
read_record() {
  local hash=
  result=not-run seconds=
  [[ -f $records/$1.result ]] || return 0
  read -r hash result seconds <"$records/$1.result"
  [[ $hash == "$2" ]] || result=outdated
}

# Prints every stage's result. It succeeds if all the named stages have passed on this tree.
summarize() {
  local name hash result seconds passed=0 status=0
  hash=$(tree_hash)
  for name in "${stages[@]}"; do
    read_record "$name" "$hash"
    printf '%-28s %-11s %s\n' "$name" "$result" "${seconds:+$seconds s}"
    if [[ $result == passed ]]; then
      passed=$((passed + 1))
    elif [[ " $* " == *" $name "* ]]; then
      status=1
    fi
  done
  echo "$passed of ${#stages[@]} stages have passed on this tree. The logs are in $records."
  return $status
}

run_stage() {
  local hash result seconds started=$SECONDS log=$records/$1.log
  hash=$(tree_hash)
  read_record "$1" "$hash"
  if [[ $result == passed ]] && ! $again; then
    echo "== $1 has already passed on this tree"
    return
  fi
  echo "== $1 started; its log is $log"
  echo "$hash interrupted" >"$records/$1.result"
  # The stage gets a process group, so that an interrupt ends all of its processes.
  set -m
  bash -euo pipefail -c "${stage_commands[$1]}" </dev/null >"$log" 2>&1 {lock}>&- &
  running=$!
  set +m
  if wait "$running"; then result=passed; else result=failed && tail -n 20 "$log"; fi
  running= seconds=$((SECONDS - started))
  echo "== $1 $result after $seconds s"
  if [[ $(tree_hash) != "$hash" ]]; then
    echo "== The tree changed during $1, so its result does not count."
    hash=changed
  fi
  echo "$hash $result $seconds" >"$records/$1.result"
}

# Usage: run_stages FOLDER [--list] [--again] [PATTERN...]
# FOLDER gets NAME.log and NAME.result for each stage.
run_stages() {
  local records=$1 again=false lists=false chosen=() argument name before lock running=
  shift
  for argument; do
    case $argument in
      --list) lists=true ;;
      --again) again=true ;;
      *)
        before=${#chosen[@]}
        for name in "${stages[@]}"; do
          if [[ $name == $argument ]]; then chosen+=("$name"); fi
        done
        if ((${#chosen[@]} == before)); then
          echo "Got $argument, expected --list, --again or any of: ${stages[*]}." >&2
          exit 2
        fi
        ;;
    esac
  done
  if $lists; then
    summarize
    return
  fi
  ((${#chosen[@]} > 0)) || chosen=("${stages[@]}")

  mkdir -p "$records"
  exec {lock}>"$records/lock"
  flock --nonblock "$lock" || { echo "Another check is using $records; wait for it." >&2 && exit 2; }
  trap 'if [[ -n $running ]]; then kill -- "-$running"; fi; exit 130' INT TERM HUP
  for name in "${chosen[@]}"; do run_stage "$name"; done
  summarize "${chosen[@]}"
}
