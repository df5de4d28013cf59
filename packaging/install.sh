#!/bin/sh
# Adds the menu entry, the icon and the .kwb association for this user on Linux. `--remove` takes them away.
# The entry starts the `workbench` beside this script or, failing that, the one on PATH.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
data=${XDG_DATA_HOME:-$HOME/.local/share}
entry=$data/applications/kernel-workbench.desktop
icon=$data/icons/hicolor/256x256/apps/kernel-workbench.png
type=$data/mime/packages/kernel-workbench.xml

if [ "${1:-}" = --remove ]; then
    rm -f "$entry" "$icon" "$type"
else
    program=$(PATH="$here:$PATH" command -v workbench) ||
        { echo "There is no workbench beside this script or on PATH. Activate its environment first." >&2; exit 1; }
    # The format unescapes twice: once as a string, and once as a quoted argument.
    quoted=$(printf %s "$program" | sed -e 's/["`$\\]/\\&/g' -e 's/\\/\\\\/g' -e 's/%/%%/g')
    mkdir -p "$(dirname "$entry")" "$(dirname "$icon")" "$(dirname "$type")"
    { grep -v '^Exec=' "$here/kernel-workbench.desktop"; printf 'Exec="%s" open %%F\n' "$quoted"; } >"$entry"
    cp "$here/kernel-workbench.png" "$icon"
    cp "$here/kernel-workbench.xml" "$type"
    echo "Sessions now open with $program."
fi
! command -v update-mime-database >/dev/null || update-mime-database "$data/mime"
! command -v update-desktop-database >/dev/null || update-desktop-database "$data/applications"
