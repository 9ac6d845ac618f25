# Sourced. `use_environment FOLDER EXTRAS` makes a virtual environment with this checkout in it,
# again whenever the packaging changes, and puts it on PATH.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

find_python() {
  for candidate in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11 python}; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  echo "Python 3.11 or later is needed. Install it, or name it in PYTHON." >&2
  return 2
}

# `install_into FOLDER ARGUMENTS...` installs with uv, which pip fetches where it is absent.
install_into() {
  local folder=$1 uv
  shift
  if ! uv=$(PATH="$PATH:$folder/bin" command -v uv); then
    uv="$folder/bin/uv"
    "$folder/bin/python" -m pip install --quiet uv || true
  fi
  # uv does not read pip's settings, so behind a private index only pip may get through.
  "$uv" pip install --quiet --python "$folder/bin/python" "$@" || {
    echo "uv could not install that, so pip will try." >&2
    "$folder/bin/python" -m pip install --quiet "$@"
  }
}

use_environment() {
  local folder="$root/$1" python stamp
  stamp="$root $2 $(cat "$root"/{setup.cfg,pyproject.toml,build_backend/backend.py} | cksum)"
  if [ "$(cat "$folder/.stamp" 2>/dev/null)" != "$stamp" ]; then
    python=$(find_python)
    echo "Installing into $folder" >&2
    "$python" -m venv --clear "$folder"
    install_into "$folder" --editable "$root$2"
    echo "$stamp" > "$folder/.stamp"
  fi
  export PATH="$folder/bin:$PATH"
}
