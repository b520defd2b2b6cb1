# LibreOffice keeps its settings under /etc, and names its own folders by absolute addresses.
office=usr/lib/libreoffice
mkdir -p etc/libreoffice/registry
cp -R "$office/share/.registry/." etc/libreoffice/registry
ln -sfn "$top/usr/share/liblangtag" "$office/share/liblangtag"
for settings in "$office"/program/*rc; do
    [ -L "$settings" ] || sed -i "s|file:///|file://$top/|g" "$settings"
done
# It warns at each start unless this program, which looks for Java, gives an answer.
printf '#!/bin/sh\necho\n' >"$office/program/javaldx"
chmod +x "$office/program/javaldx"
