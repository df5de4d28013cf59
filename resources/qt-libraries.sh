#!/bin/sh
# Installs the system libraries that Qt needs, where that takes no password. Otherwise prints the command.
# It never fails: the commands work without them.

[ "$(uname -s)" = Linux ] || exit 0

missing=
if command -v dpkg-query >/dev/null && command -v apt-get >/dev/null; then
    # Without a font, Qt silently draws text as boxes.
    for package in libgl1 libegl1 libglib2.0-0 libfontconfig1 libdbus-1-3 libxkbcommon0 fonts-dejavu-core \
        libxcb-cursor0 libxcb-icccm4 libxcb-keysyms1 libxcb-shape0 libxkbcommon-x11-0; do
        # Newer releases add t64 to some names.
        dpkg-query -W -f '${db:Status-Status}\n' "$package" "${package}t64" 2>/dev/null | grep -qx installed ||
            missing="$missing $package"
    done
    install="apt-get update -q && DEBIAN_FRONTEND=noninteractive apt-get install -q -y --no-install-recommends$missing"
elif command -v rpm >/dev/null && command -v dnf >/dev/null; then
    for package in libglvnd-glx libglvnd-egl glib2 fontconfig dbus-libs libxkbcommon dejavu-sans-fonts \
        xcb-util-cursor xcb-util-wm xcb-util-keysyms libxkbcommon-x11; do
        rpm -q --quiet "$package" || missing="$missing $package"
    done
    install="dnf install -y$missing"
else
    echo "The window needs OpenGL, EGL, GLib, Fontconfig, D-Bus, xkbcommon(-x11), xcb-util-{cursor,wm,keysyms}" \
        "and a font. If it does not open, install those with your package manager." >&2
    exit 0
fi
[ -n "$missing" ] || exit 0

if [ "$(id -u)" = 0 ]; then
    sh -c "$install" && exit 0
elif sudo -n true 2>/dev/null; then
    sudo -n sh -c "$install" && exit 0
fi
printf 'The window needs system libraries that could not be installed. To install them, run:\n\n' >&2
printf "    sudo sh -c '%s'\n\n" "$install" >&2
