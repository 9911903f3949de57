# The arguments are the paths to leave out. $owned is true in a tree that Stoker cloned.
[ -e .git ] && [ -f .gitmodules ] || exit 0
git rev-parse --git-dir > /dev/null
top=$PWD
scratch=$(mktemp -d "${STOKER_WORK:-${TMPDIR:-/tmp}}/submodules.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
printf '%s\n' "$@" > "$scratch/unused"

# Nobody can answer a prompt, and a transfer that has stalled must end so that it can be repeated.
export GIT_TERMINAL_PROMPT=0 GIT_ASKPASS='' GCM_INTERACTIVE=never SSH_ASKPASS_REQUIRE=never
[ -n "$GIT_SSH$GIT_SSH_COMMAND$(git config core.sshCommand)" ] ||
  export GIT_SSH_COMMAND='ssh -o BatchMode=yes -o ConnectTimeout=30 -o ServerAliveInterval=30'
[ -n "$GIT_HTTP_LOW_SPEED_TIME$(git config http.lowSpeedTime)" ] ||
  export GIT_HTTP_LOW_SPEED_LIMIT=1 GIT_HTTP_LOW_SPEED_TIME=120
export GIT_LITERAL_PATHSPECS=1

lines() { tr '\0' '\n'; }
is_empty() { ! ls -A "$1" 2> /dev/null | grep -qvxF .git; }
# Without these options, git would take a broken submodule for a folder of its parent.
inner() { (cd "$folder" && git --git-dir="$gitdir" --work-tree=. "$@"); }
declared() { git config "$1" || git config -f .gitmodules "$1"; }

# Queue the submodules of the repository whose path, with its final slash, is $1.
enqueue() {
  [ -f "$top/$1.gitmodules" ] && cd "$top/$1" || return 0
  parent_gitdir=$(git rev-parse --absolute-git-dir 2> /dev/null) || return 0
  git config -z -f .gitmodules --get-regexp '^submodule\..*\.path$' | lines > "$scratch/declared"
  while IFS= read -r key && IFS= read -r path; do
    name=${key#submodule.} && name=${name%.path} && path=${path%/}
    case /$name/$path/ in */../*) continue ;; esac
    commit=$(git ls-files --stage -- "$path" | sed -n '1s/^160000 \([0-9a-f]*\) 0.*/\1/p')
    if [ -z "$commit" ] || [ -L "$path" ] || grep -qxF -- "$1$path" "$scratch/unused" ||
      [ "$(declared "submodule.$name.update")" = none ]; then continue; fi
    # Registering writes the parent's config, so the workers cannot do it side by side.
    url=$(git config "submodule.$name.url") || url=
    if [ -z "$url" ] || { $owned && [ "$url" != "$(git config -f .gitmodules "${key%path}url")" ]; }; then
      [ ! -e "$parent_gitdir/stoker-registering" ] || rm -f "$parent_gitdir/config.lock"
      touch "$parent_gitdir/stoker-registering" &&
        git submodule --quiet "$([ -z "$url" ] && echo init || echo sync)" -- "$path" < /dev/null || :
      rm -f "$parent_gitdir/stoker-registering"
    fi
    total=$((total + 1))
    printf '%s\n' "$1$path" "$1" "$name" "$commit" "$parent_gitdir/modules/$name" > "$scratch/$total"
  done < "$scratch/declared"
}

remove_locks() {
  [ ! -d "$gitdir" ] || (cd "$gitdir" && find . -path ./modules -prune -o -name '*.lock' -exec rm -f {} +)
}

# Get the recorded commit, and check nothing out.
fetch() {
  for pause in 1 3 ''; do
    # A clone that was cut short has no HEAD. With no index either, it holds nobody's work.
    if [ -d "$gitdir" ] && [ "$gitdir" != "$folder/.git" ] && [ -z "$(find "$gitdir" -name '*index')" ] &&
      ! git --git-dir="$gitdir" --work-tree=. rev-parse -q --verify 'HEAD^{commit}' > /dev/null 2>&1; then
      rm -rf "$gitdir"
    fi
    # git connects an empty folder to its repository again.
    if is_empty "$folder" && [ -f "$folder/.git" ]; then rm "$folder/.git"; fi
    if git -c "submodule.$name.update=!true" -c "submodule.$name.active=true" \
      submodule --quiet update --no-recommend-shallow -- "${shown#"$parent"}" 2> "$job.errors" &&
      inner cat-file -e "$commit^{commit}"; then return; fi
    [ -z "$pause" ] || sleep "$pause"
  done
  sed '/Retry scheduled/,$d' "$job.errors"
  return 1
}

# Write the files that are missing or cut short, and leave the others as they are. The index is
# put in place last, so a submodule that has none is one whose checkout did not finish.
fill() {
  if [ ! -e "$gitdir/stoker-index" ]; then
    inner update-ref --no-deref HEAD "$commit"
    inner update-ref refs/stoker/recorded "$commit"
  fi
  (
    export GIT_INDEX_FILE="$gitdir/stoker-index"
    [ -e "$GIT_INDEX_FILE" ] || inner read-tree HEAD
    inner update-index -q --refresh > /dev/null || :
    inner diff-files -z --name-only --diff-filter=M --ignore-submodules | lines | while IFS= read -r file; do
      if inner cat-file --filters ":0:$file" | head -c "$(wc -c < "$folder/$file")" | cmp -s - "$folder/$file"; then
        rm "$folder/$file"
      fi
    done
    inner ls-files -z --deleted > "$job.missing"
    inner checkout-index --index -z --stdin < "$job.missing"
  )
  mv "$gitdir/stoker-index" "$gitdir/index"
}

# A move from the commit $1 was cut short. Remove the old files that it had yet to replace.
abandon_move() {
  inner diff-tree -r -z --name-only "$1" "$2" | lines | while IFS= read -r file; do
    if [ -L "$folder/$file" ] || { [ -f "$folder/$file" ] &&
      [ "$(inner hash-object -- "$file")" = "$(inner rev-parse -q --verify "$1:$file")" ]; }; then
      rm "$folder/$file"
    fi
  done
  rm -f "$gitdir/index"
}

move() {
  head=$(inner rev-parse HEAD)
  [ "$head" != "$commit" ] || return 0
  kept="$shown is not at the commit that the checkout records, and stays as it is:"
  if inner symbolic-ref -q HEAD > /dev/null; then
    printf '%s\n' "$kept it is on a branch."
  elif [ -n "$(inner rev-list -1 HEAD --not --remotes --glob=refs/stoker $(! $owned || echo --tags))" ]; then
    printf '%s\n' "$kept it holds commits that no remote has."
  # In Stoker's own tree the edits are usually the build's patches, which git carries along.
  elif ! $owned && [ -n "$(GIT_OPTIONAL_LOCKS=0 inner status --porcelain -uno --ignore-submodules)" ]; then
    printf '%s\n' "$kept it has edits."
  else
    touch "$gitdir/stoker-busy"
    inner cat-file -e "$commit^{commit}" 2> /dev/null || fetch || { rm "$gitdir/stoker-busy"; exit 1; }
    echo "$head $commit" > "$gitdir/stoker-moving"
    if inner -c submodule.recurse=false checkout --quiet --detach "$commit"; then
      inner update-ref refs/stoker/recorded "$commit"
      printf '%s was moved from %.10s to %.10s, which the checkout records.\n' "$shown" "$head" "$commit"
    else
      printf '%s\n' "$kept moving it would overwrite the files named above."
    fi
    rm "$gitdir/stoker-moving" "$gitdir/stoker-busy"
  fi
}

update() {
  job=$1
  { IFS= read -r shown; IFS= read -r parent; IFS= read -r name; read -r commit; IFS= read -r gitdir; } < "$job"
  folder=$top/$shown
  cd "$top/$parent"
  if found=$(git rev-parse --resolve-git-dir "$folder/.git" 2> /dev/null); then
    gitdir=$found
  elif ! is_empty "$folder"; then
    # These files were put there by other means than git.
    return
  fi
  if $owned || [ -e "$gitdir/stoker-busy" ] || [ ! -e "$gitdir/index" ] || is_empty "$folder"; then
    remove_locks
  fi
  if [ -s "$gitdir/stoker-moving" ] && read -r from to < "$gitdir/stoker-moving" &&
    [ "$(cat "$gitdir/HEAD")" = "$from" ]; then abandon_move "$from" "$to"; fi
  rm -f "$gitdir/stoker-moving" "$gitdir/stoker-busy"
  if is_empty "$folder" && [ -e "$gitdir/index" ]; then mv "$gitdir/index" "$gitdir/stoker-index"; fi
  if [ ! -e "$gitdir/index" ]; then
    fetch
    fill
  fi
  move
}

total=0 started=0 finished=0 missing=
mkfifo "$scratch/results"
exec 3<> "$scratch/results"
enqueue ''
while [ "$finished" -lt "$total" ]; do
  while [ "$started" -lt "$total" ] && [ $((started - finished)) -lt 6 ]; do
    started=$((started + 1))
    (
      set +e
      (set -e; update "$scratch/$started") < /dev/null > "$scratch/$started.log" 2>&1 3>&-
      echo "$started $?" >&3
    ) &
  done
  read -r number status <&3
  finished=$((finished + 1))
  IFS= read -r shown < "$scratch/$number"
  cat "$scratch/$number.log"
  if [ "$status" = 0 ]; then
    [ ! -e "$top/$shown/.git" ] || enqueue "$shown/"
    printf '[%s/%s] %s\n' "$finished" "$total" "$shown"
  else
    missing="${missing:+$missing, }$shown"
    printf '[%s/%s] %s failed\n' "$finished" "$total" "$shown"
  fi
done
wait
if [ -n "$missing" ]; then
  printf 'error: these submodules could not be fetched: %s\n' "$missing" >&2
  echo 'Run `stoker retry` to fetch only those. If their host is out of reach, build with --git-mirror.' >&2
  exit 1
fi
