# Sourced by the other scripts. Finds the programs that tests need, or installs
# conda-forge's into .tools, or says what is missing.

tools="$PWD/.tools"
for bin in "$tools"/*/bin; do PATH="$bin:$PATH"; done
for bin in /usr/sbin /usr/lib/postgresql/*/bin; do PATH="$PATH:$bin"; done
export PATH

# need WHAT CONDA_PACKAGES CHECK...
need() {
  local what=$1 packages prefix="$tools/${2%%[= ]*}"
  read -ra packages <<<"$2"
  shift 2
  "$@" >/dev/null 2>&1 && return
  if command -v micromamba >/dev/null; then
    echo "Installing ${packages[*]} from conda-forge into .tools" >&2
    micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "${packages[@]}" >&2
    PATH="$prefix/bin:$PATH"
    hash -r
    "$@" >/dev/null 2>&1 && return
  fi
  echo "Missing: $what. Put it on PATH, or install micromamba and it will be fetched." >&2
  exit 1
}

need_node() {
  need "Node.js 22.19 or newer, for wrangler" nodejs=24 \
    node -e 'const [a, b] = process.versions.node.split(".").map(Number); process.exit(a * 1000 + b >= 22019 ? 0 : 1)'
  need_packages . examples
}

need_packages() {
  for folder; do
    [ "$folder/node_modules/.package-lock.json" -nt "$folder/package-lock.json" ] ||
      (cd "$folder" && npm ci --ignore-scripts --no-audit --loglevel=error >&2)
  done
}

# Builds the World, and puts it among each folder's packages as if it were installed there.
need_world() {
  need_packages packages/world "$@"
  node packages/world/build.ts
  for folder in packages/world "$@"; do
    local installed=$folder/node_modules/@hearth-workers/world
    rm -rf "$installed" && mkdir -p "$installed"
    cp -r packages/world/package.json packages/world/dist "$installed"
  done
}

need_nginx() { need "nginx (Debian: apt install nginx-light)" nginx nginx -v; }

need_knot() { need "Knot DNS (Debian: apt install knot)" knot knotd --version; }

need_postgres() { need "PostgreSQL (Debian: apt install postgresql)" postgresql initdb --version; }
