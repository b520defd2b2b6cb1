# TeX needs a list of its hyphenation patterns, a map of its fonts, an index of its files and a format for each engine.
PATH=$PATH:$top/usr/bin
ln -sf bibtex.original usr/bin/bibtex
mkdir -p "$TEXMFSYSVAR/tex/generic/config" "$TEXMFSYSVAR/fonts/map/pdftex/updmap" "$TEXMFSYSVAR/fonts/map/dvipdfmx/updmap"
cp "$TEXMFROOT/texmf-dist/tex/generic/config/language.us" "$TEXMFSYSVAR/tex/generic/config/language.dat"
index() { mktexlsr "$TEXMFROOT/texmf-dist" "$TEXMFDEBIAN" "$TEXMFSYSVAR" >/dev/null; }
index
# No package lists the map of Times, Helvetica and the other standard fonts of PostScript.
{ echo ps2pk35.map && sed -n 's/^\(Mixed\)\{0,1\}Map  *//p' var/lib/tex-common/fontmap-cfg/*/*.cfg; } |
    xargs kpsewhich | xargs grep -hv '^ *%' | sort -u -k1,1 >"$TEXMFSYSVAR/fonts/map/pdftex/updmap/pdftex.map"
: >"$TEXMFSYSVAR/fonts/map/dvipdfmx/updmap/kanjix.map"
format() {
    engine=$1 name=$2
    shift 2
    mkdir -p "$TEXMFSYSVAR/web2c/$engine"
    cd "$TEXMFSYSVAR/web2c/$engine"
    "$top/usr/bin/$engine" -ini -etex -interaction=nonstopmode -jobname="$name" -progname="$name" "$@" "$name.ini" >"$name.out" ||
        { tail "$name.out" >&2 && exit 1; }
}
format pdftex pdflatex -translate-file=cp227.tcx
format xetex xelatex
index
