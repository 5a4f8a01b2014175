# Sourced by scripts/run and scripts/test. Makes the virtual environment $venv, with $extras, unless it is current.
root=$(cd "$(dirname "$0")/.." && pwd)
venv=${GRESCHECK_VENV:-$root/.venv}

die() { echo "grescheck: $*" >&2; exit 4; }

# Debian's python3 comes without pip, and installing it takes root; its wheel runs as it is.
debian_pip() (
    cd "$1" && mkdir -p lists/partial cache/archives/partial || exit
    set -- -qq -o "Dir::State::Lists=$1/lists" -o "Dir::Cache=$1/cache" -o Debug::NoLocking=1
    apt-get "$@" update >/dev/null 2>&1
    apt-get "$@" download python3-pip-whl 2>/dev/null && dpkg-deb --extract python3-pip-whl*.deb . &&
        echo "$PWD"/usr/share/python-wheels/pip-*.whl
)

make_venv() {
    python=${PYTHON:-python3}
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 9))' || die "needs Python 3.9 or later; name one in PYTHON"
    "$python" -m venv --clear "$venv" >/dev/null 2>&1 && return
    "$python" -m venv --clear --without-pip "$venv" || die "cannot make $venv; name another place in GRESCHECK_VENV"
    wheel=$(debian_pip "$venv") && "$venv/bin/python" "$wheel/pip" install --quiet --no-index "$wheel" ||
        die "$python has no pip; install python3-venv"
}

is_current() { grep -qsxF -e "$stamp $extras" -e "$stamp [dev]" "$venv/installed" && "$venv/bin/python" -c ''; }

stamp="$(cksum <"$root/pyproject.toml") $root"
if ! is_current 2>/dev/null; then
    (
        # Two first runs at once would install over each other.
        flock 9
        is_current 2>/dev/null && exit
        echo "grescheck: installing into $venv (once)" >&2
        "$venv/bin/python" -m pip --version >/dev/null 2>&1 || make_venv
        "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --editable "$root$extras" >&2 ||
            die "pip could not install the dependencies"
        "$venv/bin/python" -m compileall -q "$root/src" >/dev/null || : # as pip does for a copy that is not editable
        echo "$stamp $extras" >"$venv/installed"
    ) 9<"$root/pyproject.toml" || exit
fi
