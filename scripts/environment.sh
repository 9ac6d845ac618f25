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

use_environment() {
  local folder="$root/$1" python stamp
  stamp="$root $2 $(cat "$root"/{setup.cfg,pyproject.toml,build_backend/backend.py} | cksum)"
  if [ "$(cat "$folder/.stamp" 2>/dev/null)" != "$stamp" ]; then
    python=$(find_python)
    echo "Installing into $folder" >&2
    "$python" -m venv --clear "$folder"
    "$folder/bin/python" -m pip install --quiet --editable "$root$2"
    echo "$stamp" > "$folder/.stamp"
  fi
  export PATH="$folder/bin:$PATH"
}
