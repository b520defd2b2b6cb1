# Lists the layer's libraries, in the file that its copy of the loader reads.
for folder in "$top"/usr/lib/*-linux-gnu "$top"/usr/lib/*-linux-gnu/blas "$top"/usr/lib/*-linux-gnu/pulseaudio \
    "$top/usr/lib/ncbi-blast+" "$top/usr/lib"; do
    echo "$folder"
done >/tmp/libraries
usr/sbin/ldconfig -i -X -f /tmp/libraries -C "$top/ld"

# Fontconfig's usual rules, which say what stands in for a font that is missing.
mkdir -p etc/fonts/conf.d
for rule in usr/share/fontconfig/conf.avail/[346][059]-*.conf; do
    [ ! -e "$rule" ] || ln -sf "$top/$rule" etc/fonts/conf.d/
done
