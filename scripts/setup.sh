# Set-up steps that the scripts share. Each does nothing if its work is done. Source this from bash.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv
test_build=$root/build/test
# With relative paths, the build folders share their objects through ccache.
export CCACHE_BASEDIR=$root

# Prints this system's packages for these purposes.
packages_for() {
  local name purpose package homebrew_package
  while read -r name purpose package homebrew_package; do
    if [[ $OSTYPE == darwin* ]]; then package=$homebrew_package; fi
    if grep -qsx VERSION_CODENAME=bookworm /etc/os-release; then package=${package%|*}; else package=${package#*|}; fi
    if [[ $name != '#' && " $* " == *" $purpose "* && $package != - ]]; then echo "$package"; fi
  done <"$root/cmake/packages.txt"
}

build_packages=($(packages_for build scripts))
python_packages=($(packages_for python))
test_packages=($(packages_for test python))
cross_packages=($(packages_for cross))
lint_packages=($(packages_for lint))
clang_format=clang-format-14
clang_tidy=clang-tidy-14

if [[ $OSTYPE == darwin* ]]; then
  homebrew=$(brew --prefix) || { echo "Install Homebrew, then try again" >&2 && exit 1; }
  # The scripts use GNU's nproc, realpath, sed, find and xargs.
  for formula in coreutils gnu-sed findutils; do PATH=$homebrew/opt/$formula/libexec/gnubin:$PATH; done
  clang_format=$homebrew/opt/llvm@14/bin/clang-format
  clang_tidy=$homebrew/opt/llvm@14/bin/clang-tidy
  flock() { python3 -c 'import fcntl, sys; fcntl.flock(int(sys.argv[1]), fcntl.LOCK_EX)' "$1"; }
fi

# Runs a command with its output on stderr, away from the caller's stdin, and never two at once.
set_up() {
  mkdir -p "$root/build"
  (flock 9 && "$@" 9>&-) 9>"$root/build/setup.lock" >&2 </dev/null
}

need_packages() {
  if [[ $OSTYPE == darwin* ]]; then
    for formula; do [[ -d $homebrew/opt/$formula ]] || brew install "$formula"; done
    return
  fi
  if ! command -v dpkg-query >/dev/null; then
    [[ -d $venv ]] || echo "This is not Debian or Ubuntu. Make sure that the equivalents of these are installed: $*"
    return
  fi
  local package installed missing=() as_root=()
  installed=$(dpkg-query --show --showformat '${Package} ${db:Status-Status}\n' "$@" 2>/dev/null || true)
  for package; do
    [[ $'\n'$installed == *$'\n'"$package installed"* ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  echo "Installing system packages: ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  # One unreachable source fails the update, though the others may be enough.
  "${as_root[@]}" apt-get update -qq || true
  if ! "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends -o DPkg::Lock::Timeout=120 "${missing[@]}"; then
    printf 'Could not install them. Run this as root, then try again:\n  %s\n' \
      "apt-get update && apt-get install ${missing[*]}"
    exit 1
  fi
}

# Installs scripts/requirements/NAME.txt into the virtual environment, for each NAME.
need_python_packages() {
  # An environment that has been moved, or whose creation was cut short, has no working pip.
  grep -qsF "$venv/" "$venv/bin/pip" || python3 -m venv --clear "$venv"
  local name
  for name; do
    cmp -s "$root/scripts/requirements/$name.txt" "$venv/$name.installed" && continue
    echo "Installing Python packages ($name) into $venv"
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check -r "$root/scripts/requirements/$name.txt"
    cp "$root/scripts/requirements/$name.txt" "$venv/$name.installed"
  done
}

# [project=SOURCE_FOLDER] configure FOLDER CMAKE_ARGUMENT...
configure() {
  local folder=$1
  shift
  # Warnings are errors only on request, because a newer compiler may know new ones.
  set -- "$@" -DSTROP_WERROR="${STROP_WERROR:-OFF}"
  [[ -f $folder/build.ninja && -f $folder/arguments && $(<"$folder/arguments") == "$root $*" ]] && return
  cmake --fresh --log-level=WARNING -S "${project:-$root}" -B "$folder" "$@" |
    sed '/^Preset CMake variables\|^  [A-Za-z_]*=\|^$/d'
  echo "$root $*" >"$folder/arguments"
}

configure_tests() {
  configure "$test_build" --preset dev -DSTROP_UNITY=ON -DSTROP_BUILD_PYTHON=ON \
    -DPython_EXECUTABLE="$venv/bin/python"
}

# build FOLDER CMAKE_ARGUMENT...
build() {
  cmake --build "$@" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" |
    sed -u '/Re-checking globbed directories\|no work to do/d'
}
