//! Each layer of Debian's packages, and what it takes to work in another place.

use serde::Serialize;

/// One program with all that it depends on.
#[derive(Serialize)]
pub(in crate::environment) struct Layer {
    /// At most eight letters, since paths in the layer are written over those of the system's loader.
    name: &'static str,
    pub packages: &'static str,
    /// Large packages that those depend on, and that its commands do without.
    pub left_out: &'static str,
    /// What all of its commands start, unless each has a program of its name.
    pub program: Option<&'static str>,
    /// Assignments for a shell, in which `@` stands for the layer's place.
    pub variables: &'static str,
    /// Shell code that finishes it. It starts in the layer, whose place is in `$top`.
    pub set_up: &'static str,
}

const PLAIN: Layer =
    Layer { name: "", packages: "", left_out: "", program: None, variables: "LANG", set_up: "" };

static LAYERS: &[Layer] = &[
    Layer {
        name: "chromium",
        packages: "chromium-headless-shell fonts-liberation",
        program: Some("usr/lib/chromium/chromium-headless-shell"),
        ..PLAIN
    },
    Layer {
        name: "office",
        packages: "libreoffice-writer-nogui libreoffice-calc-nogui libreoffice-impress-nogui libreoffice-draw-nogui \
                   fonts-crosextra-caladea fonts-crosextra-carlito fonts-liberation",
        program: Some("usr/lib/libreoffice/program/soffice"),
        set_up: include_str!("office.sh"),
        ..PLAIN
    },
    Layer {
        name: "latex",
        packages: "texlive-xetex texlive-latex-recommended texlive-fonts-recommended texlive-plain-generic lmodern \
                   texlive-science texlive-lang-chinese texlive-lang-cjk",
        left_out: "texlive-lang-greek fonts-arphic-bkai00mp fonts-arphic-bsmi00lp fonts-arphic-gbsn00lp \
                   fonts-arphic-gkai00mp",
        variables: "TEXMFCNF=@/usr/share/texlive/texmf-dist/web2c TEXMFROOT=@/usr/share/texlive TEXMFDEBIAN=@/usr/share/texmf \
                    TEXMFSYSVAR=@/var/lib/texmf TEXMFSYSCONFIG=@/etc/texmf TEXMFLOCAL=@/usr/local/share/texmf",
        set_up: include_str!("latex.sh"),
        ..PLAIN
    },
    Layer { name: "openscad", packages: "openscad", variables: "QT_QPA_PLATFORM=offscreen", ..PLAIN },
    Layer {
        name: "espeak",
        packages: "espeak-ng",
        program: Some("usr/bin/espeak-ng"),
        variables: "ESPEAK_DATA_PATH=\"$(echo @/usr/lib/*/espeak-ng-data)\"",
        ..PLAIN
    },
    Layer { name: "blast", packages: "ncbi-blast+", ..PLAIN },
    Layer { name: "flac", packages: "flac", ..PLAIN },
    Layer { name: "inkscape", packages: "inkscape", variables: "INKSCAPE_DATADIR=@/usr/share", ..PLAIN },
    Layer { name: "jpegopt", packages: "jpegoptim", ..PLAIN },
    Layer { name: "qrencode", packages: "qrencode", ..PLAIN },
    Layer { name: "samtools", packages: "samtools", ..PLAIN },
    Layer { name: "optipng", packages: "optipng", ..PLAIN },
    Layer { name: "potrace", packages: "potrace", ..PLAIN },
    Layer {
        name: "pdftk",
        packages: "pdftk-java",
        program: Some("pdftk"),
        set_up: include_str!("pdftk.sh"),
        ..PLAIN
    },
    Layer { name: "bcftools", packages: "bcftools", ..PLAIN },
    Layer { name: "bedtools", packages: "bedtools", ..PLAIN },
    Layer { name: "bwa", packages: "bwa", ..PLAIN },
    Layer { name: "fasttree", packages: "fasttree", ..PLAIN },
    Layer { name: "hmmer", packages: "hmmer", ..PLAIN },
    Layer { name: "iqtree", packages: "iqtree", ..PLAIN },
    Layer { name: "minimap2", packages: "minimap2", ..PLAIN },
    Layer { name: "xmlstar", packages: "xmlstarlet", ..PLAIN },
    Layer { name: "unar", packages: "unar", ..PLAIN },
    Layer { name: "yara", packages: "yara", ..PLAIN },
    Layer {
        name: "zbar",
        packages: "zbar-tools",
        variables: "MAGICK_CODER_MODULE_PATH=\"$(echo @/usr/lib/*/ImageMagick-*/modules-*/coders)\" MAGICK_CONFIGURE_PATH=\"$(echo @/etc/ImageMagick-*)\"",
        ..PLAIN
    },
];

impl Layer {
    pub fn named(name: &str) -> Option<&'static Self> {
        LAYERS.iter().find(|layer| layer.name == name)
    }

    /// Where a sandbox sees it.
    pub fn inside(&self) -> String {
        format!("/deb/{}", self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::needs::{KnownProgram, Source};

    #[test]
    fn every_layer_of_the_table_exists_and_has_a_path_that_fits_in_the_loader() {
        for row in KnownProgram::all() {
            if let Some(Source::Debian(name)) = row.source {
                assert!(
                    Layer::named(name).unwrap().inside().len() + "/ld".len() <= "/etc/ld.so.cache".len(),
                    "{name}"
                );
            }
        }
    }
}
